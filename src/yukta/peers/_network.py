"""Connections between servers: TCP, with TLS in both directions."""

import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Protocol, TypeAlias
from urllib.parse import urlsplit

import trio

from yukta.model import Unavailable
from yukta.settings import Settings
from yukta.store import Endpoint, Store

from ._certificate import Contexts, load_contexts

Handler: TypeAlias = Callable[[trio.abc.Stream], Awaitable[None]]

_ANY_ADDRESS = ("0.0.0.0", "::", "")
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
    server = settings.server
    host = server.peer_address or server.address
    listened_on = server.address if server.address in _ANY_ADDRESS else host
    try:
        if host in _ANY_ADDRESS:
            host = listened_on = await _address_toward_database(settings)
        host = host.strip("[]")
        found = await trio.socket.getaddrinfo(listened_on or None, 0, flags=socket.AI_PASSIVE)
        numeric = str(found[0][4][0])
        listeners = await trio.open_tcp_listeners(server.peer_port, host=numeric)
    except (OSError, UnicodeError) as error:
        raise Unavailable(
            f"Cannot listen for other servers on {listened_on}:{server.peer_port}: {error}"
        ) from error
    try:
        yield _Tcp(listeners, numeric if host == listened_on else host)
    finally:
        for listener in listeners:
            listener.socket.close()


async def _address_toward_database(settings: Settings) -> str:
    host = urlsplit((settings.database_url or "").removeprefix("jdbc:")).hostname or "localhost"
    with suppress(OSError):  # The database may not be there yet.
        family, *_, place = (await trio.socket.getaddrinfo(host, 5432))[0]
        with trio.socket.socket(family, socket.SOCK_DGRAM) as unused:
            await unused.connect(place)  # It picks a route, and sends nothing.
            return str(unused.getsockname()[0])
    return socket.gethostname()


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
