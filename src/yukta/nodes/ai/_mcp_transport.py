"""Carries the MCP SDK's requests over the shared HTTP client, and notes what became of each.

The SDK reports every HTTP failure alike. Whether a call may be made again depends on the details.
It also rounds long decimals that it reads, and quotes those it writes, so a tool's arguments and
structured result go around it.
"""

from collections.abc import AsyncIterator
from contextlib import suppress
from contextvars import ContextVar

import attrs
import httpx2

from yukta.model import CallFailed, Json, JsonObject, decode_json, encode_json, read_json

from .._common import DEFAULT_MAX_BYTES
from ..http import seconds_to_wait
from ..http.client import ON_SEND, chunks_of
from ._guards import Refused


@attrs.define
class Exchange:
    """The requests made for one call. The SDK makes them in a copy of the caller's context."""

    sent: bool = False
    had_session: bool = False
    status: int = 0
    retry_after: float | None = None
    refusal: CallFailed | None = None  # Set if we refused the host, or a reply that is too big.
    arguments: JsonObject | None = None  # Of the tool that is called.
    reply_type: str = ""
    reply: bytearray = attrs.Factory(bytearray)  # To that call, as far as the SDK has read it.

    def structured_result(self) -> Json:
        """`None` also if the result came on another stream, which the SDK alone has read."""
        documents: list[bytes | str] = [bytes(self.reply)]
        if self.reply_type.lower().startswith("text/event-stream"):
            reply = httpx2.Response(
                200,
                headers={"content-type": self.reply_type},
                content=bytes(self.reply),
                request=httpx2.Request("POST", "/"),
            )
            documents = [event.data for event in httpx2.EventSource(reply, max_event_size=None)]
        for document in documents:
            with suppress(ValueError):
                match read_json(document):
                    case {"result": {"structuredContent": structured}}:
                        return structured
        return None

    def note_sent(self) -> None:
        self.sent = True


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
        exact = _with_arguments(request, exchange.arguments)
        request = exact or request
        request.extensions[ON_SEND] = exchange.note_sent
        try:
            response = await self._shared.send(request, stream=True)
        except CallFailed as error:
            exchange.refusal = error
            raise httpx2.ConnectError(str(error)) from error
        exchange.status = response.status_code
        exchange.retry_after = seconds_to_wait(response.headers.get("retry-after", ""))
        headers = response.headers.copy()
        headers.pop("content-encoding", None)
        if exact:
            exchange.reply_type, exchange.reply = headers.get("content-type", ""), bytearray()
        body = _Body(response, exchange if is_call else None, exchange.reply if exact else None)
        return httpx2.Response(response.status_code, headers=headers, stream=body)


def _with_arguments(request: httpx2.Request, arguments: JsonObject | None) -> httpx2.Request | None:
    """The request with the arguments written by us, if it is the one that calls the tool."""
    if arguments is None or (message := decode_json(request.content)).get("method") != "tools/call":
        return None
    message["params"]["arguments"] = arguments
    headers = request.headers.copy()
    del headers["content-length"]
    content = encode_json(message)
    return httpx2.Request(
        "POST", request.url, headers=headers, content=content, extensions=request.extensions
    )


class _Body(httpx2.AsyncByteStream):
    """A reply, decompressed so that its true size can be bounded."""

    def __init__(
        self, response: httpx2.Response, exchange: Exchange | None, copy: bytearray | None
    ) -> None:
        self._response = response
        self._copy = copy
        self._chunks = chunks_of(response)
        self._exchange = exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._chunks:
            size += len(chunk)
            if self._exchange and size > DEFAULT_MAX_BYTES:
                self._exchange.refusal = Refused(f"The reply exceeds {DEFAULT_MAX_BYTES} bytes")
                raise httpx2.ReadError("the reply is too large")
            if self._copy is not None:
                self._copy += chunk
            yield chunk

    async def aclose(self) -> None:
        await self._chunks.aclose()
        await self._response.aclose()
