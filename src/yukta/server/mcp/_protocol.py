"""The one module that knows the SDK."""

import time
from collections.abc import Mapping, MutableMapping
from importlib.metadata import version
from typing import Any, TypeAlias, TypeVar

import attrs
import mcp_types as types
import msgspec
import trio
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError

from yukta.model import (
    Forbidden,
    Json,
    Refusal,
    decode_json,
    did_you_mean,
    encode_json,
    quoted,
    read_json,
)
from yukta.service import Invocation, Operation

from .._envelope import JSON, Answer
from ._library import LOGS_URI, PAGES, PROMPTS, execution_logs, log_address
from ._texts import GUIDES
from ._tool import Tool, admit, explained
from ._tools import TOOLS

Context: TypeAlias = ServerRequestContext[Any]
Named = TypeVar("Named")


@attrs.define
class _Exchange:
    """One request, as the SDK's ASGI application sees it, and what came of it."""

    call: Invocation
    request: bytes | None
    message: Json  # The request as we read it. The SDK would round its long decimals.
    structured: bytes | None = None  # A tool's result, which the SDK would write them in as text.
    forbidden: Forbidden | None = None
    status: int = 500
    headers: dict[str, str] = attrs.Factory(dict)
    body: bytes = b""

    async def receive(self) -> dict[str, Any]:
        body, self.request = self.request, None
        if body is None:
            await trio.sleep_forever()  # A client that leaves cancels the whole exchange.
        return {"type": "http.request", "body": body}

    async def send(self, message: MutableMapping[str, Any]) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            self.headers = {name.decode(): value.decode() for name, value in message["headers"]}
        else:
            self.body += message.get("body", b"")

    def answer(self) -> Answer:
        if self.structured is None or "result" not in (reply := decode_json(self.body)):
            return Answer(self.body, self.status, self.headers)
        reply["result"]["structuredContent"] = msgspec.Raw(self.structured)
        body = encode_json(reply)
        return Answer(body, self.status, self.headers | {"content-length": str(len(body))})

    def admit(self, rule: Operation[..., Any], session_id: object) -> Invocation:
        """A key that may not do this is refused by HTTP, whatever the SDK answers."""
        try:
            admit(rule, self.call.caller, session_id)
        except Forbidden as refusal:
            self.forbidden = refusal
            raise MCPError(types.INVALID_REQUEST, str(refusal)) from None
        return self.call


class Protocol:
    """Yukta's tools, prompts and resources on the SDK's low-level server."""

    def __init__(self) -> None:
        self._tools = {name: _declared(tool) for name, tool in TOOLS.items()}
        self._server = Server[Any](
            "yukta",
            version=version("yukta"),
            instructions=GUIDES["overview"],
            get_tool_input_schema=lambda name: (
                self._tools[name].input_schema if name in TOOLS else None
            ),
            on_list_tools=self._list_tools,
            on_call_tool=_call_tool,
            on_list_prompts=_list_prompts,
            on_get_prompt=_get_prompt,
            on_list_resources=_list_resources,
            on_list_resource_templates=_list_resource_templates,
            on_read_resource=_read_resource,
        )

    async def answer(self, call: Invocation, scope: Mapping[str, Any], body: bytes) -> Answer:
        """Takes an ASGI scope. Raises `Forbidden` for what the caller's key may not do."""
        try:
            message = read_json(body, unique_keys=True)
        except ValueError as error:
            return _parse_error(error)
        exchange = _Exchange(call, body, message)
        # A manager for each request keeps the SDK's tasks inside that request's own.
        manager = StreamableHTTPSessionManager(
            self._server,
            stateless=True,
            json_response=True,
            max_request_body_size=call.engine.settings.limits.max_body,
        )
        async with manager.run():
            await manager.handle_request(
                {**scope, "yukta": exchange}, exchange.receive, exchange.send
            )
        if exchange.forbidden is not None:
            raise exchange.forbidden
        return exchange.answer()

    async def _list_tools(self, _context: Context, _page: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(self._tools.values()))


async def _call_tool(context: Context, asked: types.CallToolRequestParams) -> types.CallToolResult:
    tool, exchange = _named(TOOLS, "tool", asked.name), _exchange_of(context)
    given = exchange.message["params"].get("arguments") or {}
    call = exchange.admit(tool.rule, given.get("sessionId"))
    began = time.perf_counter()
    try:
        exchange.structured = encode_json(await tool.run(call, given))
        result = types.CallToolResult(content=[_text(exchange.structured.decode())])
    except Exception as error:
        result = types.CallToolResult(content=[_text(explained(error))], is_error=True)
    outcome = "error" if result.is_error else "success"
    call.service.meters.mcp_calls[tool.name, outcome].add(time.perf_counter() - began)
    return result


def _declared(tool: Tool) -> types.Tool:
    return types.Tool(
        name=tool.name,
        description=tool.description,
        input_schema=tool.input_schema(),
        output_schema=tool.output_schema(),
        annotations=types.ToolAnnotations(
            title=tool.name.replace("_", " ").capitalize(),
            read_only_hint=tool.impact == "reads",
            destructive_hint=tool.impact == "destroys",
            open_world_hint=tool.runs_nodes,
        ),
    )


async def _list_prompts(_context: Context, _page: object) -> types.ListPromptsResult:
    prompts = [
        types.Prompt(
            name=name,
            description=prompt.description,
            arguments=[types.PromptArgument(name=key, required=True) for key in prompt.arguments],
        )
        for name, prompt in PROMPTS.items()
    ]
    return types.ListPromptsResult(prompts=prompts)


async def _get_prompt(_: Context, asked: types.GetPromptRequestParams) -> types.GetPromptResult:
    prompt, given = _named(PROMPTS, "prompt", asked.name), asked.arguments or {}
    if missing := [key for key in prompt.arguments if not given.get(key)]:
        raise MCPError(types.INVALID_PARAMS, f"{asked.name} needs {' and '.join(missing)}.")
    values = {key: encode_json(given[key]).decode() for key in prompt.arguments}
    message = types.PromptMessage(role="user", content=_text(GUIDES[asked.name].format_map(values)))
    return types.GetPromptResult(description=prompt.description, messages=[message])


async def _list_resources(_context: Context, _page: object) -> types.ListResourcesResult:
    resources = [
        types.Resource(
            uri=uri, name=page.name, description=page.description, mime_type="text/markdown"
        )
        for uri, page in PAGES.items()
    ]
    return types.ListResourcesResult(resources=resources)


async def _list_resource_templates(_: Context, _page: object) -> types.ListResourceTemplatesResult:
    logs = types.ResourceTemplate(
        uri_template=LOGS_URI,
        name=execution_logs.name,
        description=execution_logs.description,
        mime_type="text/plain",
    )
    return types.ListResourceTemplatesResult(resource_templates=[logs])


async def _read_resource(
    context: Context, asked: types.ReadResourceRequestParams
) -> types.ReadResourceResult:
    if address := log_address(asked.uri):
        call = _exchange_of(context).admit(execution_logs.rule, address["sessionId"])
        try:
            text, kind = await execution_logs.run(call, address), "text/plain"
        except Exception as error:
            code = types.INVALID_PARAMS if isinstance(error, Refusal) else types.INTERNAL_ERROR
            raise MCPError(code, explained(error)) from None
    else:
        text, kind = GUIDES[_named(PAGES, "resource", asked.uri).name], "text/markdown"
    contents = types.TextResourceContents(uri=asked.uri, mime_type=kind, text=text)
    return types.ReadResourceResult(contents=[contents])


def _exchange_of(context: Context) -> _Exchange:
    request: Any = context.request
    exchange: _Exchange = request.scope["yukta"]
    return exchange


def _named(known: Mapping[str, Named], kind: str, name: str) -> Named:
    if name not in known:
        message = f"Unknown {kind}: {quoted(name)}{did_you_mean(name, known)}"
        raise MCPError(types.INVALID_PARAMS, message)
    return known[name]


def _parse_error(cause: Exception) -> Answer:
    error = {"code": types.PARSE_ERROR, "message": f"Parse error: {cause}"}
    body = encode_json({"jsonrpc": "2.0", "id": None, "error": error})
    return Answer(body, 400, {"content-type": JSON})


def _text(text: str) -> types.TextContent:
    return types.TextContent(type="text", text=text)
