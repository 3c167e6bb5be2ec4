"""A worker's end of a connection: it makes the attempts that the server sends.

They have an event loop of their own, on a second thread. So a handler that computes for minutes
does not cost the worker its lease, and `context.secret` can wait for its answer with no `await`.
"""

import threading
from collections.abc import Callable
from typing import TypeAlias

import trio

from yukta.engine import SharedResources
from yukta.settings import Settings

from . import _frames as frames
from ._channel import AttemptChannel
from ._connection import Connection, Transport, receive_handshake
from ._context import CLEANUP_TIME, WorkerResources
from ._frames import BeginAttempt, BeginStep, CancelAttempt, Disconnected, Frame, Hello, Reply
from ._server_proxy import ServerProxy, Types
from ._shared_settings import with_shared_settings
from ._worker_attempt import WorkerAttempt

_THREADS = 512

_FromServer: TypeAlias = BeginAttempt | BeginStep | Reply | CancelAttempt


async def work(
    transport: Transport,
    hello: Hello,
    settings: Settings,
    types: Types,
    on_connect: Callable[[Connection], None] | None = None,
) -> str:
    """Work until the connection ends, and say why it did. Attempts in hand are then cancelled."""
    await transport.send(frames.encode_frame(hello))
    welcome = await receive_handshake(transport, frames.Welcome)
    endings: list[str] = []
    connection = Connection(transport, welcome.lease, endings.append)
    executor = Executor(
        ServerProxy(connection, with_shared_settings(settings, welcome.settings), types)
    )
    thread = threading.Thread(target=trio.run, args=[executor.run], name="attempts", daemon=True)
    thread.start()
    await trio.to_thread.run_sync(executor.is_ready.wait)
    try:
        if on_connect is not None:
            on_connect(connection)
        await connection.run(executor.receive)
    finally:
        executor.stop()
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(thread.join, CLEANUP_TIME + 1)
    return endings[0]


class Executor:
    """`run` is the attempts' event loop. The connection's thread calls `receive` and `stop`."""

    _loop: trio.lowlevel.TrioToken
    _nursery: trio.Nursery
    _resources: WorkerResources

    def __init__(self, server: ServerProxy) -> None:
        self.is_ready = threading.Event()
        self._server = server
        self._channels: dict[int, AttemptChannel] = {}

    async def run(self) -> None:
        self._loop = trio.lowlevel.current_trio_token()
        async with trio.open_nursery() as resource_tasks:
            shared = SharedResources(self._server.settings, resource_tasks)
            self._resources = WorkerResources(shared, trio.CapacityLimiter(_THREADS))
            async with trio.open_nursery() as self._nursery:
                self.is_ready.set()
                await trio.sleep_forever()
            await shared.close()

    def receive(self, received: list[Frame]) -> None:
        """Replies to queries are delivered from here, as the loop may be what is blocked on one."""
        rest = []
        for frame in received:
            if not isinstance(frame, _FromServer):
                raise Disconnected(f"the server sent a {type(frame).__name__} out of turn")
            if not (isinstance(frame, Reply) and self._server.resolve_query(frame)):
                rest.append(frame)
        if rest:
            self._loop.run_sync_soon(self._dispatch, rest)

    def stop(self) -> None:
        self._server.close()
        self._loop.run_sync_soon(self._nursery.cancel_scope.cancel)

    def _dispatch(self, received: list[_FromServer]) -> None:
        for frame in received:
            if isinstance(frame, BeginAttempt):
                self._channels[frame.number] = AttemptChannel(self._server, frame)
                self._nursery.start_soon(self._run_attempt, frame.number)
            elif channel := self._channels.get(frame.number):
                channel.receive(frame)

    async def _run_attempt(self, number: int) -> None:
        try:
            await WorkerAttempt(self._channels[number], self._resources).run()
        finally:
            del self._channels[number]
