"""What happens in all runs, for readers who may be slow.

A run only appends to a list, and only while someone subscribes. The feed's own task waits for the
disk, words each event and hands it out, so no reader learns of something that a crash could undo.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn, Self, TypeAlias

import trio
from cachetools import LRUCache

from yukta.engine import Engine, Event, Logged, RunChanged
from yukta.model import Refusal
from yukta.store import AuditEntry, RunRow

from ._events import FeedEvent, control_outcome, log_lines, node_changed, run_changed

BUFFER = 10_000
_TURN = 64  # A reader is given a turn whenever this many more events are unread.
_BACKLOG = 2**16  # Events that may wait for the disk.
_TIME_SLICE = 0.002
_NODES_CACHED = 50_000

Wanted: TypeAlias = Callable[[FeedEvent], bool]
_Happening: TypeAlias = tuple[RunRow, Event] | AuditEntry


class Subscription:
    """An endless iterator of events. Past `BUFFER` unread ones, more are only counted."""

    def __init__(self, wanted: Wanted | None, on_drop: Callable[[], None] | None) -> None:
        self.dropped = 0
        self._on_drop = on_drop
        self._wanted = wanted
        self._buffer = deque[FeedEvent]()
        self._reader = trio.lowlevel.ParkingLot()

    @property
    def unread(self) -> int:
        return len(self._buffer)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> FeedEvent:
        # It yields only when empty, so that a reader keeps up however busy the loop is.
        await trio.lowlevel.checkpoint_if_cancelled()
        while not self._buffer:
            await self._reader.park()
        return self._buffer.popleft()

    def drop(self) -> None:
        self.dropped += 1
        if self._on_drop is not None:
            self._on_drop()

    def offer(self, event: FeedEvent) -> bool:
        """Returns whether the reader should now be given a turn."""
        if self._wanted is not None and not self._wanted(event):
            return False
        if len(self._buffer) == BUFFER:
            self.drop()
            return False
        self._buffer.append(event)
        self._reader.unpark()
        return len(self._buffer) % _TURN == 0


class EventFeed:
    """The events of one engine, in order. They flow while `run` does."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._subscriptions: tuple[Subscription, ...] = ()
        self._dropped_earlier = 0
        self._backlog = deque[_Happening]()
        self._pump = trio.lowlevel.ParkingLot()
        self._flushing = trio.lowlevel.ParkingLot()
        self._modules = LRUCache[str, dict[str, str]](_NODES_CACHED, len)

    @property
    def depth(self) -> int:
        """How many events are yet to be handed out."""
        return len(self._backlog)

    @property
    def dropped(self) -> int:
        """How many events all readers, past and present, have missed."""
        return self._dropped_earlier + sum(each.dropped for each in self._subscriptions)

    @contextmanager
    def subscribe(
        self, wanted: Wanted | None = None, on_drop: Callable[[], None] | None = None
    ) -> Iterator[Subscription]:
        """Events from now on. Those that are not `wanted` take no room in the buffer."""
        subscription = Subscription(wanted, on_drop)
        if not self._subscriptions:
            self._listen()
        self._subscriptions += (subscription,)
        try:
            yield subscription
        finally:
            self._dropped_earlier += subscription.dropped
            self._subscriptions = tuple(s for s in self._subscriptions if s is not subscription)
            if not self._subscriptions:
                self._stop_listening()

    async def flush(self) -> None:
        """Wait until no event is left to hand out."""
        if not self._pump:
            await self._flushing.park()

    async def run(self) -> NoReturn:
        while True:
            if not self._backlog:
                self._flushing.unpark_all()
                await self._pump.park()
            durable = len(self._backlog)
            await self._engine.store.barrier()
            await self._hand_out(durable)

    def _listen(self) -> None:
        self._engine.observers.append(self._observe)
        self._engine.control.observers.append(self._keep)

    def _stop_listening(self) -> None:
        self._engine.observers.remove(self._observe)
        self._engine.control.observers.remove(self._keep)

    def _observe(self, row: RunRow, event: Event) -> None:
        self._keep((row, event))

    def _keep(self, happening: _Happening) -> None:
        if len(self._backlog) == _BACKLOG:
            self._drop_for_all()
            return
        self._backlog.append(happening)
        if self._pump:
            self._pump.unpark()

    def _drop_for_all(self) -> None:
        """It was never worded, so there is no telling who wanted it."""
        for subscription in self._subscriptions:
            subscription.drop()

    async def _hand_out(self, count: int) -> None:
        slice_ends = time.perf_counter() + _TIME_SLICE
        for _ in range(count):
            for event in await self._worded(self._backlog.popleft()):
                filling = [subscription.offer(event) for subscription in self._subscriptions]
                if any(filling) or time.perf_counter() > slice_ends:
                    await trio.lowlevel.checkpoint()
                    slice_ends = time.perf_counter() + _TIME_SLICE

    async def _worded(self, happening: _Happening) -> Iterable[FeedEvent]:
        if isinstance(happening, AuditEntry):
            return [control_outcome(happening)]
        row, event = happening
        if isinstance(event, Logged):
            return log_lines(row, event)
        if isinstance(event, RunChanged):
            return [run_changed(row, event)]
        try:
            modules = await self._modules_of(row.content_hash)
        except Refusal:
            self._drop_for_all()
            return []
        return [node_changed(row, event, modules[event.node_id])]

    async def _modules_of(self, content_hash: str) -> dict[str, str]:
        if modules := self._modules.get(content_hash):
            return modules
        workflow = await self._engine.catalogue.workflow(content_hash)
        modules = self._modules[content_hash] = {node.node_id: node.type for node in workflow.nodes}
        return modules
