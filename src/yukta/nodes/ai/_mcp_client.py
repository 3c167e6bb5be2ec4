"""The two requests that nodes make of an MCP server, and what their failures mean."""

from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

import httpx2
import trio
from mcp import Client, MCPError
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types import (
    CONNECTION_CLOSED,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    PARSE_ERROR,
    REQUEST_TIMEOUT,
    RequestParamsMeta,
)

from yukta.model import BadInput, CallFailed, JsonObject, quoted

from .._library_logs import library_logs_muted
from ..http import failure_for
from ._chat import Tool
from ._guards import Refused
from ._mcp import CutOff, Server
from ._mcp_sessions import Sessions
from ._mcp_transport import Exchange, current_exchange

Result = TypeVar("Result")

_MOST_PAGES = 50
_MAYBE = "It may or may not have had its effect"
# The SDK's own codes for a 2xx reply that it cannot use. A server that means them answers 400.
_UNUSABLE = (PARSE_ERROR, INVALID_REQUEST)
# Also how a proxy says that the server behind it went silent.
_UNANSWERED = (CONNECTION_CLOSED, REQUEST_TIMEOUT)


class McpClient:
    """Shared by all runs."""

    def __init__(self, nursery: trio.Nursery, http: httpx2.AsyncClient) -> None:
        self._sessions = Sessions(nursery, http)

    async def list_tools(self, server: Server, timeout: float) -> list[Tool]:
        async def list_pages(client: Client) -> list[Tool]:
            tools, cursor = list[Tool](), None
            for _ in range(_MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += (Tool(t.name, t.description or "", t.input_schema) for t in page.tools)
                if not (cursor := page.next_cursor):
                    return tools
            raise Refused(f"The list of tools did not end within {_MOST_PAGES} pages")

        timeout_scope = trio.move_on_after(timeout)
        return await self._request(
            server, "Listing the tools", list_pages, timeout_scope, has_effect=False
        )

    async def call_tool(
        self,
        server: Server,
        tool: str,
        arguments: JsonObject,
        meta: JsonObject,
        timeout: float,
        heartbeat: Callable[[], None],
    ) -> JsonObject:
        timeout_scope = trio.move_on_after(timeout)

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            timeout_scope.relative_deadline = timeout
            heartbeat()

        async def call(client: Client) -> JsonObject:
            exchange = current_exchange.get()
            exchange.arguments = arguments
            result = await client.call_tool(
                tool, arguments, progress_callback=on_progress, meta=cast(RequestParamsMeta, meta)
            )
            fields = result.model_dump(mode="json", by_alias=True, exclude_unset=True)
            if (structured := exchange.structured_result()) is not None:
                fields["structuredContent"] = structured
            return fields

        return await self._request(
            server, f"Calling {quoted(tool)}", call, timeout_scope, has_effect=True
        )

    async def _request(
        self,
        server: Server,
        what: str,
        request: Callable[[Client], Awaitable[Result]],
        timeout_scope: trio.CancelScope,
        has_effect: bool,
    ) -> Result:
        what = f"{what} at {_origin(server)}"
        current_exchange.set(exchange := Exchange())
        limit = timeout_scope.relative_deadline
        try:
            with timeout_scope, library_logs_muted():
                try:
                    return await self._in_session(server, request, exchange)
                except MCPError:
                    if not (exchange.had_session and exchange.status in (400, 404)):
                        raise
                # The server has restarted and turned the session away, so nothing was done.
                exchange.sent, exchange.status = False, 0
                return await self._in_session(server, request, exchange)
            raise TimeoutError(f"the timeout of {limit:g} s ran out")
        except (CallFailed, BadInput):
            raise
        except Exception as error:  # The SDK lets through those of pydantic, httpx2 and anyio.
            raise _failure(what, error, exchange, has_effect) from error

    async def _in_session(
        self, server: Server, request: Callable[[Client], Awaitable[Result]], exchange: Exchange
    ) -> Result:
        async with self._sessions.borrow(server) as session:
            if session.client is None:
                what = f"Opening an MCP session at {_origin(server)}"
                raise _failure(what, session.error, session.handshake, has_effect=False)
            try:
                return await request(session.client)
            except MCPError as error:
                if isinstance(error, ConnectionClosedError) or exchange.status >= 400:
                    self._sessions.retire(server, session)
                raise


def _origin(server: Server) -> str:
    """For errors, since the rest of a URL may hold a credential."""
    try:
        url = httpx2.URL(server.url)
    except (httpx2.InvalidURL, UnicodeError) as error:
        raise BadInput(f"The url is malformed: {error}") from error
    if url.scheme not in ("http", "https") or not url.host:
        raise BadInput("The url must start with http:// or https:// and a host")
    return f"{url.scheme}://{url.netloc.decode()}"


def _failure(what: str, error: Exception, exchange: Exchange, has_effect: bool) -> Exception:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    # After a timeout, the latest status may be that of the SDK's notice of cancellation.
    status = 0 if isinstance(error, TimeoutError) else exchange.status
    code = error.code if isinstance(error, MCPError) else PARSE_ERROR
    # Pydantic goes on to quote scraps of the reply, and half a credential cannot be masked.
    text = str(error).partition("\n")[0] if code == PARSE_ERROR else str(error)

    if status >= 300:
        message = f"{what} failed with status {status}: {exchange.refusal or text}"
        return failure_for(status, message, is_write=has_effect, retry_after=exchange.retry_after)
    if exchange.refusal and not status:
        return Refused(f"{what} failed: {exchange.refusal}")
    if not exchange.refusal and (isinstance(error, TimeoutError) or code in _UNANSWERED):
        reason = str(error.__cause__ or "") if isinstance(error, ConnectionClosedError) else text
        reason = reason or "the connection was lost"
        if has_effect and exchange.sent:
            return CutOff(f"{what} got no answer: {reason}. {_MAYBE}")
        return CallFailed(f"{what} failed: {reason}")
    if has_effect and status and (exchange.refusal or code in _UNUSABLE):
        message = f"{what} got an unusable answer: {exchange.refusal or text}. {_MAYBE}"
        return failure_for(status, message, is_write=True)
    is_final = bool(exchange.refusal) or code in (INVALID_PARAMS, METHOD_NOT_FOUND)
    return CallFailed(f"{what} failed: {exchange.refusal or text}", retryable=not is_final)
