"""MCP_LIST_TOOLS and MCP_TOOL_CALL."""

import attrs

from yukta.expressions import Expression, Fillable, Text
from yukta.model import CallFailed, Json, JsonObject, Message, quoted, to_builtins
from yukta.plugin import Context, Fallback, Output, option, processor

from .._common import as_object
from ._budget import ToolBudget
from ._guards import Refused
from ._mcp import CutOff
from ._mcp_options import ServerOptions
from ._options import IN_FLIGHT, Routing
from ._tools import Approvals, ToolFailed, ToolServerOptions, ToolUser, tool_result


@attrs.define(kw_only=True, slots=False)
class ListToolsOptions(ServerOptions):
    timeout: float = option(30, above=0, doc="Seconds for the whole list")


@processor(
    "MCP_LIST_TOOLS",
    options=ListToolsOptions,
    effect="repeatable",
    idle_timeout=ListToolsOptions.idle_timeout,
    careful=True,
)
async def mcp_list_tools(message: Message, options: ListToolsOptions, context: Context) -> Json:
    """Emits a server's `tools`, each with `name`, `description` and `inputSchema`, and `count`."""
    tools = await options.list_tools(message, context)
    return {"tools": to_builtins(tools), "count": len(tools)}


@attrs.define(kw_only=True, slots=False)
class ToolCallOptions(ToolServerOptions, Approvals, Routing):
    tool: Text = option(doc="The tool's name. If a model picks it, set `allowedTools`")
    arguments: dict[str, Fillable] | Expression | None = option(
        None, doc="An object, or an expression that gives one; by default, the payload"
    )
    budget: ToolBudget = option(ToolBudget(), doc="A limit on all the tool calls of the run")
    result_key: str | None = option(None, doc="A metadata key that also gets the result's text")

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        self.check_routing()


@processor(
    "MCP_TOOL_CALL",
    options=ToolCallOptions,
    effect="none",
    concurrency=IN_FLIGHT,
    ordered=lambda options: not options.require_approval,
    question=lambda options: options.question() if options.require_approval else None,
    ports=ToolCallOptions.ports,
    idle_timeout=ToolCallOptions.idle_timeout,
    careful=True,
)
async def mcp_tool_call(message: Message, options: ToolCallOptions, context: Context) -> Output:
    """Calls one tool, and emits `success`, `tool`, `text`, `content`, `structured` and `error`."""
    tool = options.tool.fill_text(message, context)
    user = ToolUser(message, options, options.budget)
    try:
        arguments = await _arguments(message, options, context)
        result = await user.call(context, options, tool, arguments)
    except (CallFailed, CutOff) as error:
        if options.failure_mode == "ERROR":
            raise
        result = error.result if isinstance(error, ToolFailed) else tool_result(tool, str(error))
        raise Fallback(_output(result, options)) from error
    return _output(result, options)


def _output(result: JsonObject, options: ToolCallOptions) -> Output:
    payload = dict(result)
    metadata = {
        "mcpSuccess": result["success"],
        "mcpTool": result["tool"],
        "mcpLatencyMs": payload.pop("latencyMs"),
    }
    if options.result_key:
        metadata[options.result_key] = result["text"]
    return Output(payload, options.port(result["success"]), metadata)


async def _arguments(message: Message, options: ToolCallOptions, context: Context) -> JsonObject:
    given = options.arguments
    if given is None:
        return as_object(message.payload)
    if isinstance(given, dict):
        return {key: value.fill(message, context) for key, value in given.items()}

    async def evaluate(step: Context) -> Json:
        return given.evaluate(message, step)

    # A random value is recorded, so that what is called after a restart is what was approved.
    is_fixed = given.is_deterministic
    arguments = await (evaluate(context) if is_fixed else context.step("fill", evaluate, "none"))
    if not isinstance(arguments, dict):
        raise Refused(f"A tool's arguments must be an object, not {quoted(arguments)}")
    return arguments
