"""A worker's end of a connection: it makes the attempts that the server sends.

They have an event loop of their own, on a second thread. So a handler that computes for minutes
does not cost the worker its lease, and `context.secret` can wait for its answer with no `await`.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from itertools import count
from typing import TypeAlias

import msgspec
import trio
from cachetools import LRUCache

from yukta.engine import SharedResources, Turns
from yukta.graph import Registry, configure_alone
from yukta.model import BadInput, Json, JsonObject
from yukta.plugin import Configured
from yukta.settings import Settings

from . import _frames as frames
from ._context import CLEANUP_TIME
from ._frames import Begin, Cancel, Definition, Disconnected, Enter, Frame, Hello, Reply, Request
from ._link import Link, Wire, receive_greeting
from ._rules import under_rules
from ._task import Task

_NODES_KEPT = 1024
_START_PAYLOADS_KEPT = 64
_THREADS = 512

Types: TypeAlias = Callable[[Definition], Registry]


async def work(
    wire: Wire,
    hello: Hello,
    settings: Settings,
    types: Types,
    on_joining: Callable[[Link], None] | None = None,
) -> str:
    """Work until the connection ends, and say why it did. Attempts in hand are then cancelled."""
    await wire.send(frames.encode_frame(hello))
    welcome = await receive_greeting(wire, frames.Welcome)
    endings: list[str] = []
    link = Link(wire, welcome.lease, endings.append)
    executor = Executor(link, under_rules(settings, welcome.rules), types)
    thread = threading.Thread(target=trio.run, args=[executor.run], name="attempts", daemon=True)
    thread.start()
    await trio.to_thread.run_sync(executor.is_ready.wait)
    try:
        if on_joining is not None:
            on_joining(link)
        await link.run(executor.hear)
    finally:
        executor.stop()
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(thread.join, CLEANUP_TIME + 1)
    return endings[0]


class Executor:
    """`hear` and `stop` are called on the link's thread, and `post` and `ask_now` on any."""

    _loop: trio.lowlevel.TrioToken
    _nursery: trio.Nursery
    shared: SharedResources

    def __init__(self, link: Link, settings: Settings, types: Types) -> None:
        self.settings = settings
        self.is_ready = threading.Event()
        self.threads = trio.CapacityLimiter(_THREADS)
        self.request_ids = count(1)
        self._link = link
        self._types = types
        self._tasks: dict[int, Task] = {}
        self._nodes = LRUCache[str, Configured](_NODES_KEPT)
        self._node_turns = Turns()
        self._guard = threading.Lock()  # Of the next three.
        self._blocked: dict[int, Future[Reply]] = {}
        self._start_payloads = LRUCache[str, JsonObject](_START_PAYLOADS_KEPT)
        self._has_stopped = False

    async def run(self) -> None:
        self._loop = trio.lowlevel.current_trio_token()
        async with trio.open_nursery() as resources:
            self.shared = SharedResources(self.settings, resources)
            async with trio.open_nursery() as self._nursery:
                self.is_ready.set()
                await trio.sleep_forever()
            await self.shared.close()

    def hear(self, heard: list[Frame]) -> None:
        rest = []
        with self._guard:
            for frame in heard:
                if isinstance(frame, Reply) and (blocked := self._blocked.pop(frame.id, None)):
                    blocked.set_result(frame)
                elif isinstance(frame, Begin | Enter | Reply | Cancel):
                    rest.append(frame)
                else:
                    raise Disconnected(f"the server sent a {type(frame).__name__} out of turn")
        if rest:
            self._loop.run_sync_soon(self._obey, rest)

    def stop(self) -> None:
        with self._guard:
            self._has_stopped = True
            while self._blocked:
                self._blocked.popitem()[1].set_exception(Disconnected("The server is gone"))
        self._loop.run_sync_soon(self._nursery.cancel_scope.cancel)

    def post(self, frame: Frame) -> None:
        """A plugin's mistake must fail its own call here, and not the connection over there."""
        line = frames.encode_frame(frame)
        try:
            frames.decode_frames(line)
        except Disconnected as error:
            raise BadInput(f"The node gave a value of the wrong type: {error.__cause__}") from None
        self._link.post_line(line)

    def ask_now(self, number: int, query: frames.Query) -> Json:
        request, answer = Request(number, 0, next(self.request_ids), query), Future[Reply]()
        with self._guard:
            if self._has_stopped:
                raise Disconnected("The server is gone")
            self._blocked[request.id] = answer
        try:
            self.post(request)
            return answer.result().unwrap()
        finally:
            with self._guard:
                self._blocked.pop(request.id, None)

    def start_payload(self, begin: Begin) -> JsonObject:
        """Fetched once for a run, and only if it is read: it may be far larger than a message."""
        with self._guard:
            payload = self._start_payloads.get(begin.execution_id)
        if payload is None:
            payload = self.ask_now(begin.number, frames.StartPayload())
            with self._guard:
                self._start_payloads[begin.execution_id] = payload
        return payload

    async def plugin_for(self, begin: Begin) -> Configured:
        if plugin := self._nodes.get(begin.definition):
            return plugin
        async with self._node_turns.take(begin.definition):
            if begin.definition not in self._nodes:
                configure = partial(self._configure, begin.number)
                self._nodes[begin.definition] = await trio.to_thread.run_sync(configure)
            return self._nodes[begin.definition]

    def _configure(self, number: int) -> Configured:
        definition = msgspec.convert(self.ask_now(number, frames.Describe()), Definition)
        types = self._types(definition)
        return configure_alone(definition.node, definition.wired, types, self.settings)

    def _obey(self, heard: list[Begin | Enter | Reply | Cancel]) -> None:
        for frame in heard:
            if isinstance(frame, Begin):
                self._tasks[frame.number] = Task(self, frame)
                self._nursery.start_soon(self._run, frame.number)
            elif task := self._tasks.get(frame.number):
                task.hear(frame)

    async def _run(self, number: int) -> None:
        try:
            await self._tasks[number].run()
        finally:
            del self._tasks[number]
