"""A node's output: recorded first, then offered to every child at once."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import trio
from msgspec import Struct

from yukta.engine.journal import BATCH_BYTES, BATCH_SIZE, Batch, Columns, NodeState, Packed
from yukta.graph import Link
from yukta.model import ERROR_PORT, Envelope, encode_json, now
from yukta.store import Feed

from ._inbox import Inbox

# A store in memory keeps only so much of a node's output, since no crash can call for it.
_KEPT_IN_MEMORY = 1000
_FAILURE_PORTS = frozenset({ERROR_PORT, "invalid", "failure", "timeout"})


class Subscriber(Struct, eq=False):
    """One child's share of the output, until the child takes it."""

    link: Link
    inbox: Inbox
    child: NodeState
    unsent: list[Batch] = []

    def load(self, offsets: Sequence[int], columns: Columns, size: int) -> None:
        source = self.link.source
        self.unsent.append(Batch(source, offsets, columns, size))
        self.inbox.offered[source] = offsets[-1] + 1

    def send_nowait(self) -> bool:
        """Hand a batch to a child that is waiting for one, and say if it has now taken all."""
        if self.inbox.is_closed:
            self.unsent.clear()
            return False
        if self.unsent:
            try:
                self.inbox.sender.send_nowait(self._next_batch())
            except trio.WouldBlock:
                return False
            del self.unsent[0]
        return not self.unsent

    @trio.lowlevel.enable_ki_protection
    async def send(self, may_stash: Callable[[str], bool] | None) -> None:
        try:
            while self.unsent:
                is_held = may_stash and may_stash(self.link.target)
                if not (is_held and self.inbox.stash(self.unsent[0])):
                    await self.inbox.sender.send(self._next_batch())
                del self.unsent[0]
        except trio.ClosedResourceError:
            self.unsent.clear()

    def _next_batch(self) -> Batch:
        """All that is ready goes together, as far as it fits one batch."""
        unsent = self.unsent
        if len(unsent) > 1:
            parts, count, size = 0, 0, 0
            for batch in unsent:
                count, size = count + len(batch.offsets), size + batch.size
                if count > BATCH_SIZE or size > BATCH_BYTES:
                    break
                parts += 1
            if parts > 1:
                unsent[:parts] = [Batch.joined(unsent[:parts])]
        return unsent[0]


class Outbox(Struct, eq=False):
    """Routes by port. A message's offset is its place among all that the node has emitted."""

    feed: Feed
    _state: NodeState
    _durable: bool
    subscribers: list[Subscriber] = []
    has_unsent: bool = False

    def record(self, columns: Columns) -> None:
        """Journal the messages, and queue them for each child. It is part of a node's commit."""
        envelopes = columns.distinct_envelopes()
        port = envelopes[0].port
        if len(envelopes) > 1 and len(ports := {envelope.port for envelope in envelopes}) > 1:
            wired = {
                port
                for port in ports
                for subscriber in self.subscribers
                if subscriber.link.carries(port)
            }
            kept = columns if wired == ports else columns.at(_places_of(wired, columns))
            if wired != ports:
                self._drop(columns.at(_places_of(ports - wired, columns)))
            if kept:
                self._emit(kept, None, None)
            return
        for subscriber in self.subscribers:
            if subscriber.link.carries(port):
                self._emit(columns, envelopes, port)
                return
        self._drop(columns)

    def _drop(self, columns: Columns) -> None:
        """No edge carries them. Those that tell of a failure must not vanish uncounted."""
        self._state.dropped += len(columns)
        self._state.failed += sum(
            envelope.port in _FAILURE_PORTS
            or (envelope.failure is not None and envelope.failure.node == envelope.history[-1])
            for envelope in columns.envelopes
        )

    def _emit(self, columns: Columns, envelopes: list[Envelope] | None, port: str | None) -> None:
        """`port` is that of all the messages, if they share one."""
        state, count = self._state, len(columns.payloads)
        is_kept = self._durable or self.feed.end < _KEPT_IN_MEMORY
        line = encode_json(Packed.of(columns, envelopes, round(now() * 1000))) if is_kept else b""
        fitting = min(BATCH_SIZE, BATCH_BYTES * count // (len(line) + 1)) or 1
        if fitting < count:
            for start in range(0, count, fitting):
                self._emit(columns[start : start + fitting], None, port)
            return

        if is_kept:
            self.feed.append(line, count)
        offsets = range(state.emitted, state.emitted + count)
        state.emitted, self.has_unsent = offsets.stop, True
        if port is None:
            self._load_by_port(offsets, columns, len(line))
            return
        state.by_port[port] = state.by_port.get(port, 0) + count
        for subscriber in self.subscribers:
            if subscriber.link.carries(port):
                subscriber.load(offsets, columns, len(line))

    def _load_by_port(self, offsets: range, columns: Columns, size: int) -> None:
        counts, by_port = (
            Counter(envelope.port for envelope in columns.envelopes),
            self._state.by_port,
        )
        by_port |= {port: by_port.get(port, 0) + count for port, count in counts.items()}
        for subscriber in self.subscribers:
            if places := _places_of(set(filter(subscriber.link.carries, counts)), columns):
                subscriber.load([offsets[place] for place in places], columns.at(places), size)

    def send_nowait(self) -> bool:
        """Hand over all that can go at once, and say if every child has thereby taken it all."""
        taken = True
        for subscriber in self.subscribers:
            taken &= subscriber.send_nowait()
        self.has_unsent = not taken
        return taken

    async def send(self, may_stash: Callable[[str], bool] | None = None) -> None:
        """Until every child has taken all that is recorded. The slowest sets the pace."""
        while not self.send_nowait():
            slow = [subscriber for subscriber in self.subscribers if subscriber.unsent]
            if not slow:
                self.has_unsent = False
                return
            if len(slow) == 1:
                await slow[0].send(may_stash)
            else:
                async with trio.open_nursery() as nursery:
                    for subscriber in slow:
                        nursery.start_soon(subscriber.send, may_stash)

    @property
    def is_unheard(self) -> bool:
        """Whether it has children, and every one has stopped listening."""
        for subscriber in self.subscribers:
            if not subscriber.inbox.is_closed:
                return False
        return bool(self.subscribers)

    def needed_from(self) -> float:
        listening = [
            subscriber for subscriber in self.subscribers if not subscriber.child.has_ended
        ]
        firsts = (subscriber.inbox.needed_from(subscriber.link.source) for subscriber in listening)
        return min(firsts, default=math.inf)


def _places_of(ports: set[str], columns: Columns) -> list[int]:
    return [place for place, envelope in enumerate(columns.envelopes) if envelope.port in ports]
