"""A node's output: recorded first, then offered to every child at once."""

import math
from collections.abc import Sequence

import trio

from yukta.graph import Link
from yukta.model import Message
from yukta.store import Feed

from ._inbox import Batch, Inbox
from ._lines import encode_messages
from ._stamps import BATCH_SIZE
from ._state import NodeState

# A store in memory keeps only so much of a node's output, since no crash can call for it.
_KEPT_IN_MEMORY = 1000


class Wire:
    """One child's share of the output, until the child takes it."""

    __slots__ = ("child", "inbox", "link", "messages", "offsets")

    def __init__(self, link: Link, inbox: Inbox, child: NodeState) -> None:
        self.link = link
        self.inbox = inbox
        self.child = child
        self.offsets: list[int] = []
        self.messages: list[Message] = []

    def load(self, offsets: Sequence[int], messages: list[Message]) -> None:
        self.offsets += offsets
        self.messages += messages
        self.inbox.offered[self.link.source] = offsets[-1] + 1

    def send_nowait(self) -> bool:
        """Hand a batch to a child that is waiting for one, and say if it has now taken all."""
        if self.inbox.is_closed:
            self.abandon()
            return False
        if self.messages:
            batch = self._next_batch()
            try:
                self.inbox.sender.send_nowait(batch)
            except trio.WouldBlock:
                return False
            self._unload(batch)
        return not self.messages

    async def send(self) -> None:
        try:
            while self.messages:
                batch = self._next_batch()
                await self.inbox.sender.send(batch)
                self._unload(batch)
        except trio.ClosedResourceError:
            self.abandon()

    def abandon(self) -> None:
        """What a child will never take counts among what it dropped."""
        self.child.in_hand += len(self.messages)
        self.offsets, self.messages = [], []

    def _next_batch(self) -> Batch:
        return Batch(self.link.source, self.offsets[:BATCH_SIZE], self.messages[:BATCH_SIZE])

    def _unload(self, batch: Batch) -> None:
        del self.offsets[: len(batch.offsets)], self.messages[: len(batch.messages)]


class Outlet:
    """Routes by port. A message's offset is its place among all that the node has emitted."""

    __slots__ = ("_durable", "_state", "feed", "has_unsent", "wires")

    def __init__(self, feed: Feed, state: NodeState, durable: bool) -> None:
        self.feed = feed
        self.wires: list[Wire] = []
        self.has_unsent = False
        self._state = state
        self._durable = durable

    def record(self, messages: list[Message]) -> None:
        """Journal the messages and load the wires. The caller saves the state before it awaits."""
        ports = {message.envelope.port for message in messages}
        if len(ports) > 1:
            self._record_mixed(messages, ports)
            return
        port = ports.pop()
        wires = [wire for wire in self.wires if wire.link.carries(port)]
        if not wires:
            self._state.dropped += len(messages)
            return
        offsets = self._append(messages)
        for wire in wires:
            wire.load(offsets, messages)

    def _record_mixed(self, messages: list[Message], ports: set[str]) -> None:
        shares = [set(filter(wire.link.carries, ports)) for wire in self.wires]
        wired = set[str]().union(*shares)
        kept = [message for message in messages if message.envelope.port in wired]
        self._state.dropped += len(messages) - len(kept)
        if not kept:
            return
        offsets = self._append(kept)
        for wire, share in zip(self.wires, shares, strict=True):
            if share:
                places = [at for at, message in enumerate(kept) if message.envelope.port in share]
                wire.load([offsets[at] for at in places], [kept[at] for at in places])

    def _append(self, messages: list[Message]) -> range:
        if self._durable or self.feed.end < _KEPT_IN_MEMORY:
            self.feed.append(encode_messages(messages), len(messages))
        offsets = range(self._state.emitted, self._state.emitted + len(messages))
        self._state.emitted = offsets.stop
        self.has_unsent = True
        return offsets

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
            slow = [wire for wire in self.wires if wire.messages]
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
        return bool(self.wires) and all(wire.inbox.is_closed for wire in self.wires)

    def needed_from(self) -> float:
        listening = [wire for wire in self.wires if not wire.child.has_ended]
        return min(
            (wire.inbox.needed_from(wire.link.source) for wire in listening), default=math.inf
        )
