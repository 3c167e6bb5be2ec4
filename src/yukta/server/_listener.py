"""The sockets, with Hypercorn speaking HTTP on each connection.

Its `serve` is not used, for two reasons. It shields every write, so a reader that has stalled would
keep the process from ever exiting. And an error on one connection would end the whole server.
"""

import logging
import resource
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ASGIFramework, ConnectionState

from yukta.model import Invalid
from yukta.settings import ServerSettings

from ._connection import Connection
from ._sockets import listen
from .processes import Child, SharedListener

_LAST_ANSWERS = 2.0
_LARGEST_WORKER_MESSAGE = 32 * 2**20
_OPEN_FILES = 65_536
_UNREAD_FOR_MS = 600_000

log = logging.getLogger("yukta.server")


class Listener:
    """Connections wait in the backlog until `serve` is running."""

    def __init__(
        self,
        sockets: list[socket.socket],
        config: Config,
        tls: ssl.SSLContext | None,
        child: Child | None,
    ) -> None:
        host, port, *_ = sockets[0].getsockname()
        self.url = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
        self._sockets = sockets
        self._child = child
        self._config = config
        self._tls = tls
        self._context = WorkerContext(max_requests=None)
        self._accepting = trio.CancelScope()
        self._streams: set[trio.SocketStream] = set()
        self._drained = trio.Event()

    async def serve(self, app: ASGIFramework) -> None:
        async with trio.open_nursery() as connections:
            connections.start_soon(self._hang_up_when_cancelled)
            with self._accepting:
                await trio.serve_listeners(
                    partial(self._converse, ASGIWrapper(app)),
                    self._listeners(),
                    handler_nursery=connections,
                )

    async def drain(self) -> None:
        """Accept no more, close idle connections, and give the others a moment to be answered."""
        self._accepting.cancel()
        await self._context.terminated.set()
        if self._streams:
            with trio.move_on_after(_LAST_ANSWERS):
                await self._drained.wait()

    def _listeners(self) -> list[trio.abc.Listener[trio.SocketStream]]:
        if (child := self._child) is None:
            return [trio.SocketListener(trio.socket.from_stdlib_socket(s)) for s in self._sockets]
        child.connections.enter(child.index)
        return [SharedListener(each, child.connections, child.index) for each in self._sockets]

    async def _converse(self, app: ASGIWrapper, stream: trio.SocketStream) -> None:
        self._streams.add(stream)
        try:
            _notice_vanished_peer(stream)
            wire: Any = stream
            if self._tls is not None:
                wire = trio.SSLStream(stream, self._tls, server_side=True, https_compatible=True)
            await Connection(app, self._config, self._context, ConnectionState({}), wire)
        except Exception:
            log.debug("A connection ended in an error", exc_info=True)
        finally:
            self._streams.discard(stream)
            if self._child is not None:
                self._child.connections.add(self._child.index, -1)
            if not self._streams and self._accepting.cancel_called:
                self._drained.set()

    async def _hang_up_when_cancelled(self) -> None:
        try:
            await trio.sleep_forever()
        finally:
            for stream in self._streams:
                stream.socket.close()


@asynccontextmanager
async def open_listener(
    settings: ServerSettings, has_a_key: bool, child: Child | None = None
) -> AsyncIterator[Listener]:
    config = _config(settings)
    try:
        tls = config.create_ssl_context()
    except OSError as error:
        raise Invalid(
            f"Cannot use {settings.certfile} and {settings.keyfile} for TLS: {error}"
        ) from error
    sockets = child.sockets if child else await trio.to_thread.run_sync(listen, settings, has_a_key)
    _allow_many_connections()
    try:
        yield Listener(sockets, config, tls, child)
    finally:
        for each in sockets:
            each.close()


def _config(settings: ServerSettings) -> Config:
    config = Config()
    config.errorlog = log
    config.include_server_header = False
    config.websocket_max_message_size = _LARGEST_WORKER_MESSAGE
    config.keep_alive_max_requests = 2**30
    if settings.certfile:
        config.certfile, config.keyfile = str(settings.certfile), str(settings.keyfile)
    return config


def _allow_many_connections() -> None:
    """The usual soft limit of 1024 open files is less than the streams that a server may hold."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _notice_vanished_peer(stream: trio.SocketStream) -> None:
    if option := getattr(trio.socket, "TCP_USER_TIMEOUT", None):
        stream.setsockopt(trio.socket.IPPROTO_TCP, option, _UNREAD_FOR_MS)
