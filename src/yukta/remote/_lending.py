"""Lending the workers that are connected here to the other servers.

Another server's attempt queues for a slot among this server's own, so a worker's capacity and the
order of arrival hold across all of them. Its frames are passed on unchanged.
"""

import logging
from collections.abc import Callable
from contextlib import suppress

import trio

from yukta.model import Unavailable
from yukta.peers import Peers
from yukta.store import Server

from . import _frames as frames
from ._connection import Connection
from ._context import CLEANUP_TIME
from ._frames import AttemptFrame, CancelAttempt, Disconnected, Frame, Offer, Reply, Request
from ._peer_transport import LENDING_TOPIC, PeerTransport
from ._registry import WorkerRegistry
from ._slots import TOO_LATE, ConnectedWorker, Slot, SlotAllocator

_FIRST_DELAY = 0.05
_LONGEST_DELAY = 2.0
_POLL = 0.02

log = logging.getLogger("yukta.remote")


class Lending:
    """Keeps a connection to each other server, from the time that the first worker joins."""

    def __init__(self, registry: WorkerRegistry, peers: Peers, lease: float) -> None:
        self._registry = registry
        self._peers = peers
        self._lease = lease
        self._offer = Offer(frozenset())
        self._has_had_a_worker = trio.Event()
        self._borrowers: set[_Borrower] = set()
        self._is_closing = False
        registry.on_change = self._update_offer

    async def run(self) -> None:
        await self._has_had_a_worker.wait()
        members, known = self._peers.members, set[int]()
        async with trio.open_nursery() as nursery:
            while True:
                ready = {server.epoch: server for server in members.others if server.is_ready}
                for epoch in ready.keys() - known:
                    nursery.start_soon(self._lend_to, ready[epoch], nursery)
                known = set(ready)
                await members.changed().wait()

    async def wind_down(self) -> None:
        """Lend no more, and wait while the other servers have calls in flight through this one."""
        self._is_closing = True
        for borrower in self._borrowers:
            borrower.drain()
        while any(borrower.slots for borrower in self._borrowers):  # noqa: ASYNC110
            await trio.sleep(_POLL)

    def _update_offer(self) -> None:
        offer = Offer(
            frozenset(
                (worker.hello.pools, worker.hello.types)
                for worker in self._registry.allocator.workers
                if not (worker.is_draining or worker.is_dask_task)
            )
        )
        if offer != self._offer:
            self._offer = offer
            self._has_had_a_worker.set()
            for borrower in self._borrowers:
                borrower.connection.send(offer)

    async def _lend_to(self, server: Server, nursery: trio.Nursery) -> None:
        peers, delay = self._peers, _FIRST_DELAY
        while peers.members.find(server.epoch) and not self._is_closing:
            try:
                with suppress(Unavailable):  # It may be booting, or take no workers.
                    async with peers.stream(
                        server, LENDING_TOPIC, peers.members.me.name
                    ) as channel:
                        delay = _FIRST_DELAY
                        await self._serve(PeerTransport(channel), nursery)
            except Exception:
                log.exception("Lending workers to the server %s broke", server.name)
            await trio.sleep(delay)
            delay = min(2 * delay, _LONGEST_DELAY)

    async def _serve(self, transport: PeerTransport, nursery: trio.Nursery) -> None:
        if self._is_closing:
            return
        connection = Connection(transport, self._lease, lambda _: None)
        self._borrowers.add(borrower := _Borrower(connection, self._registry.allocator, nursery))
        try:
            connection.send(self._offer)
            await connection.run(borrower.receive)
        finally:
            self._borrowers.remove(borrower)
            borrower.take_back_all()


class _Borrower:
    """Another server, with the slots that it holds or waits for, by attempt number."""

    def __init__(
        self, connection: Connection, allocator: SlotAllocator, nursery: trio.Nursery
    ) -> None:
        self.connection = connection
        self.slots: dict[int, _LentSlot] = {}
        self._allocator = allocator
        self._nursery = nursery
        self._is_draining = False

    def receive(self, received: list[Frame]) -> None:
        for frame in received:
            if not isinstance(frame, AttemptFrame | frames.SlotFrame):
                raise Disconnected(f"it sent a {type(frame).__name__} out of turn")
            if isinstance(frame, frames.AcquireSlot):
                if not self._is_draining:
                    slot = _LentSlot(self._allocator, frame, self.connection.send)
                    self.slots[frame.number] = slot
                    slot.acquire_nowait()
            elif frame.number in self.slots:
                self._apply(frame)

    def drain(self) -> None:
        self._is_draining = True
        self.connection.send(frames.Draining())
        for number in [number for number, slot in self.slots.items() if slot.worker is None]:
            self._take_back(number)

    def take_back_all(self) -> None:
        # Those that wait go first, or they would be granted what the others free.
        for number in sorted(self.slots, key=lambda number: self.slots[number].worker is not None):
            self._take_back(number)

    def _apply(self, frame: AttemptFrame | frames.SlotFrame) -> None:
        match frame:
            case AttemptFrame():
                self.slots[frame.number].to_worker(frame)
            case frames.SuspendSlot():
                self.slots[frame.number].suspend()
            case frames.ResumeSlot():
                self.slots[frame.number].reacquire_nowait()
            case frames.ReleaseSlot():
                self._take_back(frame.number)

    def _take_back(self, number: int) -> None:
        self.slots.pop(number).take_back(self._nursery)


class _LentSlot(Slot):
    """It follows the attempt just enough to end it on the worker, should its server go."""

    def __init__(
        self,
        allocator: SlotAllocator,
        asked: frames.AcquireSlot,
        send: Callable[[Frame | AttemptFrame], None],
    ) -> None:
        super().__init__(allocator, asked.pool, asked.type_name, lambda: asked.units)
        self._number = asked.number
        self._to_borrower: Callable[[Frame | AttemptFrame], None] | None = send
        self._ended: trio.Event | None = None  # `None` until the attempt begins.
        self._cancellations = 0
        self._queries: set[int] = set()  # A thread of the worker is blocked on each.

    def grant(self, worker: ConnectedWorker) -> None:
        super().grant(worker)
        worker.listeners[self._number] = self._from_worker
        if self._to_borrower is not None:
            self._to_borrower(frames.SlotGranted(self._number, worker.hello.worker_id))

    def release(self) -> None:
        if self.worker is not None:
            self.worker.listeners.pop(self._number, None)
        super().release()

    def to_worker(self, frame: AttemptFrame) -> None:
        if self.worker is None or self.worker.is_gone:
            return
        if isinstance(frame, frames.BeginAttempt):
            self._ended = trio.Event()
        elif isinstance(frame, Reply):
            self._queries.discard(frame.id)
        elif isinstance(frame, CancelAttempt):
            self._cancellations += 1
        self.worker.connection.send(frame)

    def take_back(self, nursery: trio.Nursery) -> None:
        """An attempt that still runs is cancelled, and keeps the slot while it cleans up."""
        self._to_borrower = None
        for request_id in list(self._queries):
            self.to_worker(Reply(self._number, request_id, fault=TOO_LATE))
        if self._ended is None or self._ended.is_set() or self._cancellations > 1:
            self.release()
        else:
            if not self._cancellations:
                self.to_worker(CancelAttempt(self._number))
            nursery.start_soon(self._release_when, self._ended)

    async def _release_when(self, ended: trio.Event) -> None:
        with trio.move_on_after(CLEANUP_TIME):
            await ended.wait()
        if not ended.is_set():
            self.to_worker(CancelAttempt(self._number))
        self.release()

    def _from_worker(self, received: AttemptFrame | str) -> None:
        if self._ended is not None and isinstance(received, frames.AttemptEnded | str):
            self._ended.set()
        if self._to_borrower is None:
            if isinstance(received, Request):
                self.to_worker(Reply(self._number, received.id, fault=TOO_LATE))
        elif isinstance(received, str):
            self._to_borrower(frames.SlotLost(self._number, received))
        else:
            if isinstance(received, Request) and isinstance(received.what, frames.Query):
                self._queries.add(received.id)
            self._to_borrower(received)
