"""A node's output: recorded first, then offered to every child at once."""

import math
from collections.abc import Sequence

import trio

from yukta.graph import Link
from yukta.model import Envelope, encode_json
from yukta.store import Feed

from ._batches import BATCH_SIZE, Batch, Columns, Packed, in_batches
from ._inbox import Inbox
from ._state import NodeState

# A store in memory keeps only so much of a node's output, since no crash can call for it.
_KEPT_IN_MEMORY = 1000


class Wire:
    """One child's share of the output, until the child takes it."""

    __slots__ = ("child", "inbox", "link", "unsent")

    def __init__(self, link: Link, inbox: Inbox, child: NodeState) -> None:
        self.link = link
        self.inbox = inbox
        self.child = child
        self.unsent: list[Batch] = []

    def load(self, offsets: Sequence[int], columns: Columns) -> None:
        source = self.link.source
        if len(offsets) > BATCH_SIZE:
            self.unsent += in_batches(source, offsets, columns)
        else:
            self.unsent.append(Batch(source, offsets, columns))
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

    async def send(self) -> None:
        try:
            while self.unsent:
                await self.inbox.sender.send(self._next_batch())
                del self.unsent[0]
        except trio.ClosedResourceError:
            self.unsent.clear()

    def _next_batch(self) -> Batch:
        """All that is ready goes together, up to the size of a batch."""
        unsent = self.unsent
        if len(unsent) > 1 and len(unsent[0].offsets) < BATCH_SIZE:
            offsets = [offset for batch in unsent for offset in batch.offsets]
            columns = Columns.joined([batch.columns for batch in unsent])
            unsent[:] = in_batches(self.link.source, offsets, columns)
        return unsent[0]


class Outlet:
    """Routes by port. A message's offset is its place among all that the node has emitted."""

    __slots__ = ("_durable", "_state", "feed", "has_unsent", "wires")

    def __init__(self, feed: Feed, state: NodeState, durable: bool) -> None:
        self.feed = feed
        self.wires: list[Wire] = []
        self.has_unsent = False
        self._state = state
        self._durable = durable

    def record(self, columns: Columns) -> None:
        """Journal the messages and load the wires. The caller saves the state before it awaits."""
        envelopes = columns.distinct_envelopes()
        if len(envelopes) > 1 and len(ports := {envelope.port for envelope in envelopes}) > 1:
            self._record_mixed(columns, ports)
            return
        offsets, port, state = None, envelopes[0].port, self._state
        for wire in self.wires:
            if wire.link.carries(port):
                offsets = offsets or self._append(columns, envelopes)
                wire.load(offsets, columns)
        if offsets is None:
            state.dropped += len(columns)
        else:
            state.by_port[port] = state.by_port.get(port, 0) + len(offsets)

    def _record_mixed(self, columns: Columns, ports: set[str]) -> None:
        shares = [set(filter(wire.link.carries, ports)) for wire in self.wires]
        kept = columns.at(_places_of(set[str]().union(*shares), columns))
        self._state.dropped += len(columns) - len(kept)
        if not kept:
            return
        offsets, by_port = self._append(kept, None), self._state.by_port
        for envelope in kept.envelopes:
            by_port[envelope.port] = by_port.get(envelope.port, 0) + 1
        for wire, share in zip(self.wires, shares, strict=True):
            if share:
                places = _places_of(share, kept)
                wire.load([offsets[place] for place in places], kept.at(places))

    def _append(self, columns: Columns, envelopes: list[Envelope] | None) -> range:
        state, count = self._state, len(columns.payloads)
        if self._durable or self.feed.end < _KEPT_IN_MEMORY:
            self.feed.append(encode_json(Packed.of(columns, envelopes)), count)
        state.emitted += count
        self.has_unsent = True
        return range(state.emitted - count, state.emitted)

    def send_nowait(self) -> bool:
        """Hand over all that can go at once, and say if every child has thereby taken it all."""
        taken = True
        for wire in self.wires:
            taken &= wire.send_nowait()
        self.has_unsent = not taken
        return taken

    async def send(self) -> None:
        """Until every child has taken all that is recorded. The slowest sets the pace."""
        while not self.send_nowait():
            slow = [wire for wire in self.wires if wire.unsent]
            if not slow:
                self.has_unsent = False
                return
            if len(slow) == 1:
                await slow[0].send()
            else:
                async with trio.open_nursery() as nursery:
                    for wire in slow:
                        nursery.start_soon(wire.send)

    @property
    def is_unheard(self) -> bool:
        """Whether it has children, and every one has stopped listening."""
        for wire in self.wires:
            if not wire.inbox.is_closed:
                return False
        return bool(self.wires)

    def needed_from(self) -> float:
        listening = [wire for wire in self.wires if not wire.child.has_ended]
        firsts = (wire.inbox.needed_from(wire.link.source) for wire in listening)
        return min(firsts, default=math.inf)


def _places_of(ports: set[str], columns: Columns) -> list[int]:
    return [place for place, envelope in enumerate(columns.envelopes) if envelope.port in ports]
