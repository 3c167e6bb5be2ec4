"""Using the workers that are connected to other servers.

An attempt that finds no free slot here also queues at each server whose workers could run it. It
takes the first slot that it is granted, and leaves the other queues.
"""

from collections.abc import Callable, Iterator
from itertools import count

import trio

from yukta.model import Json, quoted
from yukta.peers import Channel, Peers

from . import _frames as frames
from ._connection import Connection
from ._frames import AttemptFrame, Disconnected, Frame, Offer
from ._peer_transport import LENDING_TOPIC, PeerTransport
from ._slots import ConnectedWorker, Host, Slot, SlotAllocator

_NUMBERS_PER_SERVER = 2**48
_POLL = 0.02


class Borrowing:
    """The servers that lend to this one."""

    _numbers: Iterator[int]

    def __init__(self, allocator: SlotAllocator, lease: float) -> None:
        self.allocator = allocator
        self.lenders: list[Lender] = []
        self._lease = lease

    def accept_lenders(self, peers: Peers) -> None:
        # Each server has its own range, so a worker never sees one number for two attempts.
        self._numbers = count(peers.members.me.epoch * _NUMBERS_PER_SERVER)
        peers.stream_handlers[LENDING_TOPIC] = self._borrow_from

    async def _borrow_from(self, name: Json, channel: Channel) -> None:
        lender = Lender(name, PeerTransport(channel), self._lease, self.allocator, self._numbers)
        self.lenders.append(lender)
        try:
            await lender.run()
        finally:
            self.lenders.remove(lender)


class Lender:
    """Another server, with the slots that it has granted or been asked for, by attempt number."""

    def __init__(
        self,
        name: str,
        transport: PeerTransport,
        lease: float,
        allocator: SlotAllocator,
        numbers: Iterator[int],
    ) -> None:
        self.connection = Connection(transport, lease, self._lose_all)
        self.loans: dict[int, Loan] = {}
        self._name = name
        self._allocator = allocator
        self._numbers = numbers
        self._offer = Offer(frozenset())
        self._draining = trio.Event()
        self._draining_since = 0.0

    def can_run(self, pool: str, type_name: str) -> bool:
        return not self._draining.is_set() and any(
            pool in pools and (type_name in types or not types)
            for pools, types in self._offer.workers
        )

    def ask(self, slot: "AttemptSlot") -> None:
        if self not in slot.asked and self.can_run(*slot.key):
            number = next(self._numbers)
            slot.asked[self] = self.loans[number] = Loan(self, slot, number)
            self.connection.send(frames.AcquireSlot(number, *slot.key, slot.units_needed()))

    async def run(self) -> None:
        """A cancellation is no loss: at a shutdown, whoever takes the runs over recovers them."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._leave_once_draining)
            try:
                await self.connection.run(self._receive)
            except Exception:
                self._lose_all("the connection broke")
                raise
            nursery.cancel_scope.cancel()

    def _receive(self, received: list[Frame]) -> None:
        for frame in received:
            if isinstance(frame, Offer):
                self._offer = frame
                for queue in self._allocator.queues.values():
                    for slot in queue:
                        if isinstance(slot, AttemptSlot):  # What is lent is not borrowed in turn.
                            self.ask(slot)
            elif isinstance(frame, frames.Draining):
                self._draining.set()
                self._draining_since = trio.current_time()
            elif not isinstance(frame, AttemptFrame | frames.SlotGranted | frames.SlotLost):
                raise Disconnected(f"it sent a {type(frame).__name__} out of turn")
            elif loan := self.loans.get(frame.number):
                if self._draining.is_set() and _begins_a_step(frame):
                    self._leave_if_due(loan, is_between_steps=True)
                if not loan.is_gone:
                    loan.receive(frame)

    async def _leave_once_draining(self) -> None:
        await self._draining.wait()
        while self.loans:
            for loan in list(self.loans.values()):
                self._leave_if_due(loan, is_between_steps=False)
            await trio.sleep(_POLL)

    def _leave_if_due(self, loan: "Loan", is_between_steps: bool) -> None:
        """At a lender that shuts down, a call gets as long to land as it would get here."""
        grace = 0 if loan.worker_id is None else loan.slot.grace(is_between_steps)
        if trio.current_time() >= self._draining_since + grace:
            loan.lose(self._describe(loan, "it is shutting down"))

    def _lose_all(self, why: str) -> None:
        self._offer = Offer(frozenset())
        for loan in list(self.loans.values()):
            loan.lose(self._describe(loan, why))

    def _describe(self, loan: "Loan", why: str) -> str:
        return (
            f"Worker {quoted(loan.worker_id or '')} was lost with its server, {self._name}: {why}"
        )


class Loan(Host):
    """A slot on another server's worker, or a place in its queue. It serves one attempt."""

    def __init__(self, lender: Lender, slot: "AttemptSlot", number: int) -> None:
        super().__init__()
        self.connection = lender.connection
        self.slot = slot
        self.worker_id: str | None = None  # `None` until the slot is granted.
        self.is_suspended = False
        self._lender = lender
        self._number = number

    def number_for_attempt(self) -> int:
        return self._number

    def receive(self, frame: AttemptFrame | frames.SlotGranted | frames.SlotLost) -> None:
        if isinstance(frame, frames.SlotGranted):
            self.worker_id = frame.worker_id
            self.slot.take(self)
        elif isinstance(frame, frames.SlotLost):
            self.lose(frame.why)
        else:
            try:
                self.deliver(frame)
            except Disconnected as error:  # The lender's other workers are not to blame.
                self.lose(f"Worker {quoted(self.worker_id or '')} was given up: {error}")

    def suspend(self) -> None:
        if not (self.is_suspended or self.is_gone):
            self.is_suspended = True
            self.connection.send(frames.SuspendSlot(self._number))

    def resume(self) -> None:
        self.is_suspended = False
        self.connection.send(frames.ResumeSlot(self._number))

    def release(self) -> None:
        if not self.is_gone:
            self.is_gone = True
            del self._lender.loans[self._number], self.slot.asked[self._lender]
            self.connection.send(frames.ReleaseSlot(self._number))

    def lose(self, why: str) -> None:
        self.release()
        if self.worker_id is not None:
            self.slot.granted.set()  # It may be waiting to resume.
        if listener := self.listeners.pop(self._number, None):
            listener(why)


class AttemptSlot(Slot):
    """The slot of one of this server's attempts, on a worker here or at another server."""

    __slots__ = ("_lenders", "_loan", "asked", "grace")

    grace: Callable[[bool], float]  # See `ServerAttempt`, which sets it.

    def __init__(
        self, borrowing: Borrowing, pool: str, type_name: str, units_needed: Callable[[], int]
    ) -> None:
        super().__init__(borrowing.allocator, pool, type_name, units_needed)
        self.asked: dict[Lender, Loan] = {}
        self._lenders = borrowing.lenders
        self._loan: Loan | None = None

    @property
    def host(self) -> Host | None:
        return self._loan or self.worker

    @property
    def is_suspended(self) -> bool:
        return self._loan.is_suspended if self._loan else not self._units

    def acquire_nowait(self) -> bool:
        if super().acquire_nowait():
            return True
        for lender in self._lenders:
            lender.ask(self)
        return False

    def reacquire_nowait(self) -> bool:
        if (loan := self._loan) and loan.is_suspended and not loan.is_gone:
            self.granted = trio.Event()
            loan.resume()
        return super().reacquire_nowait()

    def grant(self, worker: ConnectedWorker) -> None:
        if self.asked:
            self._keep_only(None)
        super().grant(worker)

    def take(self, loan: Loan) -> None:
        self._dequeue()
        self._keep_only(loan)
        self.granted.set()

    def suspend(self) -> None:
        if self._loan:
            self._loan.suspend()
        else:
            super().suspend()

    def release(self) -> None:
        if self.asked or self._loan:
            self._keep_only(None)
        super().release()

    def _keep_only(self, kept: Loan | None) -> None:
        self._loan = kept
        for loan in list(self.asked.values()):
            if loan is not kept:
                loan.release()


def _begins_a_step(frame: Frame | AttemptFrame) -> bool:
    return isinstance(frame, frames.Request) and isinstance(frame.what, frames.Step)
