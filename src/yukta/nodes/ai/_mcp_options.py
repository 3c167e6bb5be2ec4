"""How a node reaches an MCP server.

The SDK takes half a second to import, so it stays behind `_open_sessions` until the first call.
"""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cache, partial
from typing import TYPE_CHECKING

import attrs
import trio

from yukta.expressions import Text
from yukta.model import JsonObject, Message
from yukta.plugin import Context, option
from yukta.settings import Settings

from ..http import RETRY_ON_STATUS, check_statuses, check_url, open_client, retrying_on, shown_url
from ._chat import Tool
from ._credentials import bearer, concealed, credential
from ._mcp import Server

if TYPE_CHECKING:
    from httpx2 import AsyncClient

    from ._mcp_client import McpClient

_HOLDS_A_CREDENTIAL = re.compile("auth|cookie|key|password|secret|token", re.IGNORECASE)


@attrs.define(kw_only=True, slots=False)
class ServerOptions:
    url: Text = option(doc="The endpoint, which speaks MCP over streamable HTTP")
    headers: dict[str, Text] = option(factory=dict, doc="More request headers")
    auth_token: Text | None = option(
        None, secret=True, doc="Sent as a bearer token. Best written as `decrypted:<name>`"
    )
    allowed_tools: list[str] | None = option(None, doc="The only tools that the node may use")
    timeout: float = option(60, above=0, doc="Seconds to wait for an answer or a sign of progress")
    retry_on_status: list[int] | None = option(None, doc=RETRY_ON_STATUS)

    def __attrs_post_init__(self) -> None:
        check_url("url", self.url)
        check_statuses("retryOnStatus", self.retry_on_status)

    def idle_timeout(self) -> float:
        return self.timeout + 5

    def allows(self, tool: str) -> bool:
        return self.allowed_tools is None or tool in self.allowed_tools

    async def list_tools(self, message: Message, context: Context) -> list[Tool]:
        server = self._server(message, context)
        with retrying_on(self.retry_on_status):
            tools = await (await _client(context)).list_tools(server, self.timeout)
        return [tool for tool in tools if self.allows(tool.name)]

    async def call_tool(
        self, tool: str, arguments: JsonObject, message: Message, context: Context
    ) -> JsonObject:
        """The result as MCP spells it. Raises `CallFailed` or `CutOff`."""
        meta = {
            "yukta/messageId": message.id,
            "yukta/attempt": context.attempt,
            "yukta/callKey": context.call_key,
        }
        server = self._server(message, context)
        with retrying_on(self.retry_on_status):
            return await (await _client(context)).call_tool(
                server, tool, arguments, meta, self.timeout, context.heartbeat
            )

    def target(self, tool: str, message: Message, context: Context) -> str:
        """Where a call goes, without the path, in which hosted servers often have their key."""
        return f"{tool} at {shown_url(self.url.fill_url(message, context), with_path=False)}"

    def _server(self, message: Message, context: Context) -> Server:
        headers = {}
        for name, text in self.headers.items():
            headers[name.lower()] = value = text.fill_text(message, context).strip()
            if _HOLDS_A_CREDENTIAL.search(name):
                concealed(value.rpartition(" ")[2], context)
        headers |= bearer(credential(self.auth_token, message, context))
        return Server(self.url.fill_url(message, context), tuple(sorted(headers.items())))


async def _client(context: Context) -> "McpClient":
    http = await context.shared(open_client)
    return (await context.shared(_open_sessions))(http.httpx)


@asynccontextmanager
async def _open_sessions(_: Settings) -> AsyncIterator[Callable[["AsyncClient"], "McpClient"]]:
    def load() -> type["McpClient"]:
        from ._mcp_client import McpClient

        return McpClient

    client_type = await trio.to_thread.run_sync(load)
    async with trio.open_nursery() as nursery:
        yield cache(partial(client_type, nursery))
        nursery.cancel_scope.cancel()
