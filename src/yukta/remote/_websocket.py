"""The websocket from a worker to a server.

The stream is opened here because the library would report a bad certificate as a timeout.
"""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from ipaddress import ip_address
from urllib.parse import SplitResult, urlsplit

import trio
from trio_websocket import (
    ConnectionClosed,
    ConnectionRejected,
    WebSocketConnection,
    wrap_client_stream,
)

from yukta.engine import unwrap_group
from yukta.model import Forbidden, Invalid

from ._frames import MAX_MESSAGE_BYTES, WORKER_PATH, Disconnected

_CONNECT_TIMEOUT = 10.0
_READ_SIZE = 2**18


class WebSocketTransport:
    def __init__(self, connection: WebSocketConnection) -> None:
        self._connection = connection

    async def send(self, message: bytes) -> None:
        try:
            await self._connection.send_message(message)
        except ConnectionClosed:
            raise Disconnected("the connection closed") from None

    async def receive(self) -> bytes:
        with suppress(ConnectionClosed):
            if isinstance(message := await self._connection.get_message(), bytes):
                return message
        raise Disconnected("the connection closed")


def server_address(url: str) -> SplitResult:
    """Parse a server's URL. Raises `Invalid` if it is malformed, or is remote and lacks TLS."""
    try:
        address = urlsplit(url)
        if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
            raise ValueError("expected an address such as https://yukta.example.com")
        if address.scheme == "http" and not _is_loopback(address.hostname):
            raise ValueError("a server on another machine needs https, since secrets go this way")
    except ValueError as error:
        raise Invalid(f"Cannot use the server {url}: {error}") from None
    return address


@asynccontextmanager
async def dial(address: SplitResult, token: str) -> AsyncIterator[WebSocketTransport]:
    """Raises `Forbidden` if the token is wrong, and `Disconnected` if a retry may succeed."""
    try:
        async with AsyncExitStack() as closing, trio.open_nursery() as nursery:
            with trio.fail_after(_CONNECT_TIMEOUT):
                connection = await wrap_client_stream(
                    nursery,
                    await _connect(address, closing),
                    address.netloc,
                    address.path.rstrip("/") + WORKER_PATH,
                    extra_headers=[(b"authorization", f"Bearer {token}".encode())],
                    max_message_size=MAX_MESSAGE_BYTES,
                    receive_buffer_size=_READ_SIZE,
                )
            yield WebSocketTransport(connection)
            nursery.cancel_scope.cancel()
    except* ConnectionRejected as group:
        refusal = unwrap_group(group)
        assert isinstance(refusal, ConnectionRejected)
        if refusal.status_code == 401:
            raise Forbidden(f"{address.geturl()} has another workers.token") from None
        said = (refusal.body or b"").decode(errors="replace")[:300]
        raise Disconnected(f"HTTP {refusal.status_code} {said}") from None
    except* (OSError, trio.BrokenResourceError, trio.TooSlowError) as group:
        cause = unwrap_group(group).__cause__ or unwrap_group(group)
        raise Disconnected(str(unwrap_group(cause)) or "it does not answer") from None


async def _connect(
    address: SplitResult, closing: AsyncExitStack
) -> trio.SocketStream | trio.SSLStream[trio.SocketStream]:
    worker = address.hostname or ""
    if address.scheme == "http":
        return await closing.enter_async_context(
            await trio.open_tcp_stream(worker, address.port or 80)
        )
    stream = await trio.open_ssl_over_tcp_stream(worker, address.port or 443, https_compatible=True)
    closing.push_async_callback(trio.aclose_forcefully, stream)
    await stream.do_handshake()
    return stream


def _is_loopback(worker: str) -> bool:
    try:
        return ip_address(worker).is_loopback
    except ValueError:
        return worker == "localhost"
