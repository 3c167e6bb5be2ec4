"""A node's input: first what its parents recorded and it never settled, then what they send.

All parents share one zero-buffer channel, so a join takes whichever is ready.
"""

import math
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import trio
from msgspec import Struct

from yukta.engine.journal import Batch, InputId, NodeState, decode_columns, in_batches
from yukta.graph import Link, Vertex
from yukta.model import COMPLETED, FAILED, Status
from yukta.store import Feed

# `None` wakes a node whose last parent has ended.
Channel: TypeAlias = tuple[
    trio.MemorySendChannel[Batch | None], trio.MemoryReceiveChannel[Batch | None]
]

_MOST_STASHED = 1024
_NO_CHANNEL: Channel = trio.open_memory_channel(0)  # A trigger's, which is never used.


class _Range(NamedTuple):
    link: Link
    feed: Feed
    start: int
    end: int


class Inbox(Struct, eq=False):
    """Merges a node's parents under its join rule."""

    _vertex: Vertex
    _state: NodeState
    sender: trio.MemorySendChannel[Batch | None]
    _receiver: trio.MemoryReceiveChannel[Batch | None]
    _live: int  # Parents that have not ended.
    is_closed: bool = False
    is_broken: bool = False  # The join rule has failed the node.
    may_have_missed_some: bool = False  # A parent ended early, perhaps with output unsent.
    offered: dict[str, int] = {}  # One past the last offset meant for this node.
    _is_channel_closed: bool = False
    _failed: int = 0
    _backlog: list[_Range] = []  # Last first.
    _ready: list[Batch] = []  # Last first.
    _stashed: deque[Batch] | None = None  # From a parent that was stepped while this one was held.

    @classmethod
    def of(cls, vertex: Vertex, state: NodeState, spares: deque[Channel]) -> "Inbox":
        if not vertex.inbound:
            return cls(vertex, state, *_NO_CHANNEL, 0, is_closed=True, _is_channel_closed=True)
        sender, receiver = spares.pop() if spares else trio.open_memory_channel(0)
        return cls(vertex, state, sender, receiver, len(vertex.inbound))

    def release(self, spares: deque[Channel]) -> None:
        """Once the run's tasks are gone. Using a channel again saves a short run 8% of its time."""
        if not self._is_channel_closed:
            self._is_channel_closed = True
            spares.append((self.sender, self._receiver))

    def preload(self, batch: Batch) -> None:
        self._ready.append(batch)

    def stash(self, batch: Batch) -> bool:
        """Keep a batch for later, if there is room."""
        if self._stashed is None:
            self._stashed = deque()
        has_room = len(self._stashed) < _MOST_STASHED and not self.is_closed
        if has_room:
            self._stashed.append(batch)
        return has_room

    def take_waiting_batches(self) -> None:
        """Release the parents that wait in a send."""
        while len(self._stashed or ()) < _MOST_STASHED and not self.is_closed:
            try:
                batch = self._receiver.receive_nowait()
            except trio.WouldBlock:
                return
            assert batch is not None
            self.stash(batch)

    def catch_up(
        self,
        outputs: Iterable[tuple[Link, Feed]],
        noted: Iterable[InputId],
        cut_at: dict[str, int] | None,
    ) -> None:
        """Plan to replay the parents' output, starting with messages whose calls had begun."""
        begun = {source: offset + 1 for source, offset in sorted(noted)}
        first, then = [], []
        for link, feed in outputs:
            start = self._state.first_unsettled(link.source)
            middle = max(start, begun.get(link.source, 0))
            first.append(_Range(link, feed, start, middle))
            then.append(_Range(link, feed, middle, cut_at[link.source] if cut_at else feed.end))
        self._backlog = [part for part in reversed(first + then) if part.start < part.end]

    @property
    def is_replaying(self) -> bool:
        return bool(self._backlog or self._ready or self._stashed)

    @property
    def is_exhausted(self) -> bool:
        """Whether `receive` would give `None` at once."""
        return self.is_closed and not self.is_replaying

    @property
    def blocked_tasks(self) -> int:
        """The node's own, waiting for input, or its parents', waiting for it to take some."""
        statistics = self.sender.statistics()
        return statistics.tasks_waiting_receive + statistics.tasks_waiting_send

    async def receive(self) -> Batch | None:
        """The next batch, or `None` at the end."""
        while self._backlog and not self._ready:
            await self._read_backlog()
        if self._ready:
            # Others get a turn amid a long replay, and a trigger's children begin to listen.
            await trio.lowlevel.checkpoint()
            return self._ready.pop()
        if self._stashed:
            return self._stashed.popleft()
        if self.is_closed:
            return None
        try:
            return await self._receiver.receive()
        except trio.EndOfChannel:
            return None

    def parent_ended(self, status: Status) -> None:
        self._live -= 1
        self.may_have_missed_some |= status not in COMPLETED
        if status in FAILED:
            self._failed += 1
            vertex = self._vertex
            self.is_broken = vertex.policy.trigger.is_broken_by(self._failed, len(vertex.inbound))
        if self.is_broken:
            self.close()
        elif not (self._live or self.is_closed):
            self.is_closed = True
            try:  # noqa: SIM105 (`suppress` is slow)
                self.sender.send_nowait(None)
            except trio.WouldBlock:
                pass  # The node is at work, and will see that it is closed.

    def close(self) -> None:
        """Take nothing more from the parents."""
        if not self.is_closed:
            self.is_closed = self._is_channel_closed = True
            self.sender.close()

    def needed_from(self, source: str) -> float:
        """The first offset of a parent's output that a replay of this node would want."""
        first = self._state.first_unsettled(source)
        behind = any(part.link.source == source for part in self._backlog)
        return first if behind or first < self.offered.get(source, 0) else math.inf

    async def _read_backlog(self) -> None:
        link, feed, start, end = part = self._backlog[-1]
        pages = [page for page in await feed.read(start) if page.position < end]
        batches: deque[Batch] = deque()
        for page in pages:
            await trio.lowlevel.checkpoint()
            columns = decode_columns(page)
            offsets = [
                offset
                for offset, envelope in enumerate(columns.envelopes, page.position)
                if start <= offset < end
                and link.carries(envelope.port)
                and not self._state.is_settled((link.source, offset))
            ]
            wanted = columns.at([offset - page.position for offset in offsets])
            batches.extendleft(in_batches(link.source, offsets, wanted))
        # Nothing changes before this point, so a receive that is cancelled loses nothing.
        self._ready.extend(batches)
        if batches:
            last = batches[0].offsets[-1] + 1
            self.offered[link.source] = max(last, self.offered.get(link.source, 0))
        reached = pages[-1].position + pages[-1].length if pages else end
        self._backlog[-1:] = [part._replace(start=reached)] if reached < end else []
