"""Carries the MCP SDK's requests over the shared HTTP client, and notes what became of each.

The SDK reports every HTTP failure alike. Whether a call may be made again depends on the details.
"""

from collections.abc import AsyncIterator
from contextvars import ContextVar

import attrs
import httpx2

from yukta.model import CallFailed

from .._common import DEFAULT_MAX_BYTES
from ..http import seconds_to_wait
from ..http.client import SENDING, chunks_of
from ._guards import Refused


@attrs.define
class Exchange:
    """The requests made for one call. The SDK makes them in a copy of the caller's context."""

    sent: bool = False
    had_session: bool = False
    status: int = 0
    retry_after: float | None = None
    refusal: CallFailed | None = None  # Ours: the host may not be called, or the reply is too big.

    async def trace(self, event: str, _details: object) -> None:
        self.sent |= event == SENDING


current_exchange = ContextVar[Exchange]("current_exchange")


class Transport(httpx2.AsyncBaseTransport):
    """Closing it leaves the shared client open."""

    def __init__(self, shared: httpx2.AsyncClient) -> None:
        self._shared = shared

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        is_call = request.method == "POST"  # A GET is the session's own stream, which has no end.
        exchange = current_exchange.get() if is_call else Exchange()
        exchange.status = 0  # That of a redirect says nothing of the request that follows it.
        exchange.had_session = "mcp-session-id" in request.headers
        request.extensions["trace"] = exchange.trace
        try:
            response = await self._shared.send(request, stream=True)
        except CallFailed as error:
            exchange.refusal = error
            raise httpx2.ConnectError(str(error)) from error
        exchange.status = response.status_code
        exchange.retry_after = seconds_to_wait(response.headers.get("retry-after", ""))
        headers = response.headers.copy()
        headers.pop("content-encoding", None)
        body = _Body(response, exchange if is_call else None)
        return httpx2.Response(response.status_code, headers=headers, stream=body)


class _Body(httpx2.AsyncByteStream):
    """A reply, decompressed so that its true size can be bounded."""

    def __init__(self, response: httpx2.Response, exchange: Exchange | None) -> None:
        self._response = response
        self._chunks = chunks_of(response)
        self._exchange = exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._chunks:
            size += len(chunk)
            if self._exchange and size > DEFAULT_MAX_BYTES:
                self._exchange.refusal = Refused(f"The reply exceeds {DEFAULT_MAX_BYTES} bytes")
                raise httpx2.ReadError("the reply is too large")
            yield chunk

    async def aclose(self) -> None:
        await self._chunks.aclose()
        await self._response.aclose()
