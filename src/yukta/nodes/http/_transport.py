"""The checks of `_hosts`, for HTTP.

Both checks sit under the client, so every redirect and every library that borrows the client meets
them. The address that was checked is the one dialled: a name cannot change its answer in between.
"""

import random
import ssl
from collections.abc import Collection, Iterable

import httpcore2
import httpx2
import trio

from .._hosts import require_allowed, require_safe

_POOLS = 16
_POOL_SIZE = 16
_SECONDS_PER_ADDRESS = 2.0
# Many servers hang up after 5 idle seconds, and a POST that crosses with that is left in doubt.
_KEEP_ALIVE_SECONDS = 4.0


class GuardedTransport(httpx2.AsyncBaseTransport):
    """Refuses hosts that are not allowed. Nodes bound their own calls, so it sets no cap.

    A pool looks over all its connections twice for each request, which with 256 of them is half
    the cost of the call. So there are many small pools, filled in turn.
    """

    def __init__(self, allowed_hosts: Collection[str]) -> None:
        self._allowed_hosts = allowed_hosts
        ssl_context = httpx2.create_ssl_context()
        self._pools = [_Pool(ssl_context) for _ in range(_POOLS)]

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        require_allowed(request.url.host, self._allowed_hosts)
        with_room = (pool for pool in self._pools if pool.in_use() < _POOL_SIZE)
        pool = next(with_room, None) or random.choice(self._pools)
        return await pool.handle_async_request(request)

    async def aclose(self) -> None:
        for pool in self._pools:
            await pool.aclose()


class _Pool(httpx2.AsyncHTTPTransport):
    def __init__(self, ssl_context: ssl.SSLContext) -> None:
        # The base class has no argument for a network backend, and this is all that it sets up.
        self._pool = httpcore2.AsyncConnectionPool(
            ssl_context=ssl_context,
            max_connections=None,
            max_keepalive_connections=2 * _POOL_SIZE,
            keepalive_expiry=_KEEP_ALIVE_SECONDS,
            network_backend=_GuardedNetwork(),
        )

    def in_use(self) -> int:
        return sum(not connection.is_idle() for connection in self._pool.connections)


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
        dial = super().connect_tcp
        for address in others:
            try:
                return await dial(
                    address, port, _SECONDS_PER_ADDRESS, local_address, socket_options
                )
            except (httpcore2.ConnectError, httpcore2.ConnectTimeout):
                continue
        return await dial(last, port, timeout, local_address, socket_options)


async def _safe_addresses(host: str, port: int) -> list[str]:
    try:
        found = await trio.socket.getaddrinfo(host.encode(), port, type=trio.socket.SOCK_STREAM)
    except OSError as error:
        raise httpcore2.ConnectError(f"the name did not resolve ({error.strerror})") from error
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    require_safe(host, addresses)
    return addresses
