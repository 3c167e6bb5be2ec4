"""The transport under the shared client: it applies `_hosts`, and tells when a request is sent.

Both checks sit under the client, so every redirect and every library that borrows the client meets
them. The address that was checked is the one dialled: a name cannot change its answer in between.
That takes a network backend of our own, which httpx2's transport does not accept.
"""

import random
import ssl
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Iterator
from contextlib import aclosing, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import httpcore2
import httpx2
import trio

from .._hosts import require_allowed, require_safe

# A request's extension: a function to call just before any of the request is written.
ON_SEND = "yukta.on_send"

_POOLS = 16
_POOL_SIZE = 16
_SECONDS_PER_ADDRESS = 2.0
# Many servers hang up after 5 idle seconds, and a POST that crosses with that is left in doubt.
_KEEP_ALIVE_SECONDS = 4.0
_HTTPX_ERRORS: dict[type[Exception], type[httpx2.TransportError]] = {
    httpcore2.ConnectError: httpx2.ConnectError,
    httpcore2.ReadError: httpx2.ReadError,
    httpcore2.WriteError: httpx2.WriteError,
    httpcore2.LocalProtocolError: httpx2.LocalProtocolError,
    httpcore2.RemoteProtocolError: httpx2.RemoteProtocolError,
    httpcore2.UnsupportedProtocol: httpx2.UnsupportedProtocol,
    httpcore2.TimeoutException: httpx2.TimeoutException,
}

# httpcore2 writes a request in the task that made it, so a connection finds its callback here.
_on_send = ContextVar[Callable[[], None] | None]("on_send", default=None)


class GuardedTransport(httpx2.AsyncBaseTransport):
    """Refuses hosts that are not allowed. Nodes bound their own calls, so it sets no cap.

    A pool looks over all its connections twice for each request, which with 256 of them is half
    the cost of the call. So there are many small pools, filled in turn.
    """

    def __init__(self, allowed_hosts: Collection[str]) -> None:
        self._allowed_hosts = allowed_hosts
        ssl_context = httpx2.create_ssl_context()
        self._pools = [
            httpcore2.AsyncConnectionPool(
                ssl_context=ssl_context,
                max_connections=None,
                max_keepalive_connections=2 * _POOL_SIZE,
                keepalive_expiry=_KEEP_ALIVE_SECONDS,
                network_backend=_GuardedNetwork(),
            )
            for _ in range(_POOLS)
        ]

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        require_allowed(request.url.host, self._allowed_hosts)
        pool = next(filter(_has_room, self._pools), None) or random.choice(self._pools)
        token = _on_send.set(request.extensions.get(ON_SEND))
        try:
            with _as_httpx_errors():
                response = await pool.handle_async_request(_for_httpcore(request))
        finally:
            _on_send.reset(token)
        return httpx2.Response(
            response.status,
            headers=response.headers,
            stream=_Body(response),
            extensions=response.extensions,
        )

    async def aclose(self) -> None:
        for pool in self._pools:
            await pool.aclose()


def _has_room(pool: httpcore2.AsyncConnectionPool) -> bool:
    return sum(not connection.is_idle() for connection in pool.connections) < _POOL_SIZE


def _for_httpcore(request: httpx2.Request) -> httpcore2.Request:
    url = request.url
    return httpcore2.Request(
        request.method,
        httpcore2.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path),
        headers=request.headers.raw,
        content=request.stream,
        extensions=request.extensions,
    )


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except tuple(_HTTPX_ERRORS) as error:
        kind = next(new for old, new in _HTTPX_ERRORS.items() if isinstance(error, old))
        raise kind(str(error)) from error


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: httpcore2.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncGenerator[bytes]:
        with _as_httpx_errors():
            async with aclosing(self._response.aiter_stream()) as chunks:
                async for chunk in chunks:
                    yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()


class _GuardedNetwork(httpcore2.TrioBackend):
    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[httpcore2.SOCKET_OPTION] | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        *others, last = await _safe_addresses(host, port)
        dial = partial(
            super().connect_tcp, local_address=local_address, socket_options=socket_options
        )
        for address in others:
            with suppress(httpcore2.ConnectError, httpcore2.ConnectTimeout):
                return _WatchedStream(await dial(address, port, _SECONDS_PER_ADDRESS))
        return _WatchedStream(await dial(last, port, timeout))


class _WatchedStream(httpcore2.AsyncNetworkStream):
    """Reports each write to the request's `ON_SEND`. A TLS handshake is not such a write."""

    def __init__(self, stream: httpcore2.AsyncNetworkStream) -> None:
        self._stream = stream

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if on_send := _on_send.get():
            on_send()
        await self._stream.write(buffer, timeout)

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return await self._stream.read(max_bytes, timeout)

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        return _WatchedStream(await self._stream.start_tls(ssl_context, server_hostname, timeout))

    async def aclose(self) -> None:
        await self._stream.aclose()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)


async def _safe_addresses(host: str, port: int) -> list[str]:
    try:
        found = await trio.socket.getaddrinfo(host.encode(), port, type=trio.socket.SOCK_STREAM)
    except OSError as error:
        raise httpcore2.ConnectError(f"the name did not resolve ({error.strerror})") from error
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    require_safe(host, addresses)
    return addresses
