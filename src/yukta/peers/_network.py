"""Connections between servers: TCP, with TLS in both directions."""

import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from ipaddress import ip_address
from typing import Protocol, TypeAlias
from urllib.parse import urlsplit

import trio

from yukta.model import Unavailable
from yukta.settings import Settings
from yukta.store import Endpoint, Store

from ._certificate import Contexts, load_contexts

Handler: TypeAlias = Callable[[trio.abc.Stream], Awaitable[None]]

_ANY_ADDRESS = ("0.0.0.0", "::")
_LOOPBACK = "127.0.0.1"
_PROBE_TIMEOUT = 0.25
_CONNECT_TIMEOUT = 3.0


class NotReached(Unavailable):
    """The other server has not acted on the request, so it is safe to send again."""


class Network(Endpoint, Protocol):
    """It gives only connections whose other end has the same store."""

    async def serve(self, store: Store, handler: Handler) -> None: ...

    async def connect(self, store: Store, address: str) -> trio.abc.Stream:
        """Raises `NotReached`."""


class _Tcp:
    def __init__(self, listeners: list[trio.SocketListener], host: str) -> None:
        self.address = f"{host}:{listeners[0].socket.getsockname()[1]}"
        self._listeners = listeners
        self._contexts: Contexts | None = None

    async def probe(self, address: str) -> bool | None:
        with trio.move_on_after(_PROBE_TIMEOUT):
            try:
                await trio.aclose_forcefully(await _open_stream(address))
            except OSError as error:
                return False if _was_refused(error) else None
            return True
        return None

    async def serve(self, store: Store, handler: Handler) -> None:
        # The listeners outlive this, since a refused connection says that the server has exited.
        async with trio.open_nursery() as nursery:
            for listener in self._listeners:
                nursery.start_soon(_accept, listener, nursery, partial(self._greet, store, handler))

    async def connect(self, store: Store, address: str) -> trio.abc.Stream:
        context = (await self._contexts_of(store)).client
        try:
            with trio.fail_after(_CONNECT_TIMEOUT):
                stream = trio.SSLStream(await _open_stream(address), context)
                try:
                    await stream.do_handshake()
                except BaseException:
                    await trio.aclose_forcefully(stream)
                    raise
        except (OSError, trio.BrokenResourceError, trio.TooSlowError) as error:
            raise NotReached(
                f"The server at {address} cannot be reached from this one; see server.peer-address"
            ) from error
        return stream

    async def _greet(self, store: Store, handler: Handler, plain: trio.SocketStream) -> None:
        try:
            with suppress(trio.BrokenResourceError, trio.TooSlowError, Unavailable):
                context = (await self._contexts_of(store)).server
                stream = trio.SSLStream(plain, context, server_side=True)
                with trio.fail_after(_CONNECT_TIMEOUT):
                    await stream.do_handshake()
                await handler(stream)
        finally:
            plain.socket.close()

    async def _contexts_of(self, store: Store) -> Contexts:
        """On first use, since most servers are alone."""
        self._contexts = self._contexts or await load_contexts(store)
        return self._contexts


@asynccontextmanager
async def open_network(settings: Settings) -> AsyncIterator[Network]:
    host, port = settings.server.peer_address or settings.server.address, settings.server.peer_port
    try:
        if host in _ANY_ADDRESS:
            host = await _own_address(settings.database_url)
        [(*_, (numeric, *_)), *_] = await trio.socket.getaddrinfo(host.strip("[]"), 0)
        # Behind an address translation, the address that the others dial is not this machine's.
        is_translated = settings.server.peer_address and settings.server.address in _ANY_ADDRESS
        listened_on = settings.server.address if is_translated else str(numeric)
        listeners = await trio.open_tcp_listeners(port, host=listened_on)
    except (OSError, UnicodeError) as error:
        raise Unavailable(f"Cannot listen for other servers on {host}:{port}: {error}") from error
    try:
        yield _Tcp(listeners, str(numeric))
    finally:
        for listener in listeners:
            listener.socket.close()


async def _own_address(database_url: str | None) -> str:
    """The one on the way to the database or, if that is here, the first but for loopback."""
    if database_url is None:
        return _LOOPBACK
    host = urlsplit(database_url.removeprefix("jdbc:")).hostname or _LOOPBACK
    with suppress(OSError):  # The database's name may not be known yet.
        family, *_, place = (await trio.socket.getaddrinfo(host, 5432))[0]
        with trio.socket.socket(family, socket.SOCK_DGRAM) as unused:
            await unused.connect(place)  # It picks a route, and sends nothing.
            if not ip_address(own := unused.getsockname()[0]).is_loopback:
                return str(own)
    import psutil

    found = (each for interface in psutil.net_if_addrs().values() for each in interface)
    addresses = (each.address for each in found if each.family is socket.AF_INET)
    return next(
        (address for address in addresses if not ip_address(address).is_loopback), _LOOPBACK
    )


async def _accept(
    listener: trio.SocketListener,
    nursery: trio.Nursery,
    greet: Callable[[trio.SocketStream], Awaitable[None]],
) -> None:
    while True:
        try:
            nursery.start_soon(greet, await listener.accept())
        except OSError:  # Out of files or memory, which a closing connection will mend.
            await trio.sleep(_PROBE_TIMEOUT)


async def _open_stream(address: str) -> trio.SocketStream:
    host, _, port = address.rpartition(":")
    return await trio.open_tcp_stream(host, int(port))


def _was_refused(error: OSError) -> bool:
    causes = error.__cause__
    return isinstance(causes, ExceptionGroup) and not causes.split(ConnectionRefusedError)[1]
