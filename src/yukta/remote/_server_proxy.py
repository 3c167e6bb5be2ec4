"""The server as a worker's attempts see it: what they send it, and what they fetch from it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from itertools import count
from typing import TypeAlias

import msgspec
import trio
from cachetools import LRUCache

from yukta.graph import Registry, configure_alone
from yukta.model import BadInput, Json, JsonObject
from yukta.plugin import Configured, KeyedLock
from yukta.settings import Settings

from . import _frames as frames
from ._connection import Connection
from ._frames import BeginAttempt, Definition, Disconnected, Frame, Reply, Request

_NODES_KEPT = 1024
_START_PAYLOADS_KEPT = 64

Types: TypeAlias = Callable[[Definition], Registry]


class ServerProxy:
    """Any thread may use it, but `plugin_for` only the event loop of the attempts."""

    def __init__(self, connection: Connection, settings: Settings, types: Types) -> None:
        self.settings = settings
        self.request_ids = count(1)
        self._connection = connection
        self._types = types
        self._nodes = LRUCache[str, Configured](_NODES_KEPT)
        self._node_locks = KeyedLock()
        self._lock = threading.Lock()  # Guards the next three fields.
        self._blocked: dict[int, Future[Reply]] = {}
        self._start_payloads = LRUCache[str, JsonObject](_START_PAYLOADS_KEPT)
        self._has_stopped = False

    def send(self, frame: Frame) -> None:
        """Check the frame first, so a plugin's bad value fails its call and not the connection."""
        line = frames.encode_frame(frame)
        try:
            frames.decode_frames(line)
        except Disconnected as error:
            raise BadInput(f"The node gave a value of the wrong type: {error.__cause__}") from None
        self._connection.send_line(line)

    def query(self, number: int, query: frames.Query) -> Json:
        """Block this thread until the server answers."""
        request, answer = Request(number, 0, next(self.request_ids), query), Future[Reply]()
        with self._lock:
            if self._has_stopped:
                raise Disconnected("The server is gone")
            self._blocked[request.id] = answer
        try:
            self.send(request)
            return answer.result().unwrap()
        finally:
            with self._lock:
                self._blocked.pop(request.id, None)

    def start_payload(self, begin: BeginAttempt) -> JsonObject:
        """Fetched once for a run, and only if it is read: it may be far larger than a message."""
        with self._lock:
            payload = self._start_payloads.get(begin.execution_id)
        if payload is None:
            payload = self.query(begin.number, frames.GetStartPayload())
            with self._lock:
                self._start_payloads[begin.execution_id] = payload
        return payload

    async def plugin_for(self, begin: BeginAttempt) -> Configured:
        if plugin := self._nodes.get(begin.definition):
            return plugin
        async with self._node_locks.take(begin.definition):
            if begin.definition not in self._nodes:
                configure = partial(self._configure, begin.number)
                self._nodes[begin.definition] = await trio.to_thread.run_sync(configure)
            return self._nodes[begin.definition]

    def _configure(self, number: int) -> Configured:
        definition = msgspec.convert(self.query(number, frames.GetDefinition()), Definition)
        types = self._types(definition)
        return configure_alone(definition.node, definition.wired, types, self.settings)

    def resolve_query(self, reply: Reply) -> bool:
        """Wake the thread that is blocked on this reply, and say whether there was one."""
        with self._lock:
            if blocked := self._blocked.pop(reply.id, None):
                blocked.set_result(reply)
        return blocked is not None

    def close(self) -> None:
        with self._lock:
            self._has_stopped = True
            while self._blocked:
                self._blocked.popitem()[1].set_exception(Disconnected("The server is gone"))
