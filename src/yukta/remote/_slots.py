"""Sharing the capacity of the connected workers among the attempts that need it."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection
from itertools import count

import trio

from yukta.model import CallFailed, now

from ._connection import Connection
from ._frames import AttemptFrame, Fault, Hello, Reply, Request

UNITS_PER_SLOT = 256  # Capacity is counted in fractions of a slot, so short calls can share one.
TOO_LATE = Fault.of(CallFailed("The attempt is over", retryable=False))

_numbers = count(1)


class Host:
    """Where an attempt runs: a worker that is connected here, or one that another server lends."""

    connection: Connection

    def __init__(self) -> None:
        self.is_gone = False
        # By attempt number. Each gets that attempt's frames, or the reason if the worker is lost.
        self.listeners: dict[int, Callable[[AttemptFrame | str], None]] = {}

    def number_for_attempt(self) -> int:
        return next(_numbers)

    def deliver(self, frame: AttemptFrame) -> None:
        if listener := self.listeners.get(frame.number):
            listener(frame)
        elif isinstance(frame, Request):  # A thread of the worker may be blocked on the reply.
            self.connection.send(Reply(frame.number, frame.id, fault=TOO_LATE))


class ConnectedWorker(Host):
    """A worker, as the server that it is connected to sees it."""

    def __init__(self, hello: Hello, is_dask_task: bool) -> None:
        super().__init__()
        self.hello = hello
        self.is_dask_task = is_dask_task  # It is not lent, since each server submits its own.
        self.registered_at = now()
        self.is_draining = False
        self.used_units = 0
        self.slots_granted = 0  # Since it connected; a figure that stands still means it is idle.
        self.slots: set[Slot] = set()
        self.resuming = OrderedDict[Slot, None]()  # Suspended slots that are wanted back.

    @property
    def used_slots(self) -> int:
        return min(-(-self.used_units // UNITS_PER_SLOT), self.hello.capacity)

    @property
    def load(self) -> float:
        return self.used_units / (self.hello.capacity * UNITS_PER_SLOT)

    def can_run(self, pool: str, type_name: str) -> bool:
        hello = self.hello
        runs_it = type_name in hello.types or not hello.types
        return pool in hello.pools and runs_it and not self.is_draining


class SlotAllocator:
    """Grants slots in order of arrival, except that a suspended attempt resumes first."""

    def __init__(self) -> None:
        self.workers: list[ConnectedWorker] = []
        # By pool and node type, the slots that wait, each with its number in order of arrival.
        self.queues = defaultdict[tuple[str, str], OrderedDict[Slot, int]](OrderedDict)
        self.arrivals = count()
        self.demand = trio.lowlevel.ParkingLot()

    def add(self, worker: ConnectedWorker) -> None:
        self.workers.append(worker)
        self.grant_slots(worker)

    def remove(self, worker: ConnectedWorker) -> None:
        if not worker.is_gone:
            worker.is_gone = True
            self.workers.remove(worker)
            while worker.resuming:
                worker.resuming.popitem()[0].granted.set()

    def grant_slots(self, worker: ConnectedWorker) -> None:
        """Give the worker's free capacity to waiting attempts, or disconnect it once drained."""
        while worker.load < 1 and not worker.is_gone:
            queues = [queue for key, queue in self.queues.items() if worker.can_run(*key)]
            if worker.resuming:
                next(iter(worker.resuming)).grant(worker)
            elif queues:
                next(iter(min(queues, key=lambda queue: next(iter(queue.values()))))).grant(worker)
            else:
                break
        if worker.is_draining and not worker.slots:
            worker.connection.drop("it has drained")

    async def wait_for_demand(self, pools: Collection[str]) -> int:
        """How many attempts wait for these pools, once any do."""
        while True:
            if size := sum(len(queue) for (pool, _), queue in self.queues.items() if pool in pools):
                return size
            await self.demand.park()


class Slot:
    """One attempt's share of a worker's capacity. While suspended it stays with that worker."""

    __slots__ = ("_allocator", "_units", "granted", "key", "units_needed", "worker")

    granted: trio.Event

    def __init__(
        self, allocator: SlotAllocator, pool: str, type_name: str, units_needed: Callable[[], int]
    ) -> None:
        self.worker: ConnectedWorker | None = None
        self._allocator = allocator
        self.key = (pool, type_name)
        self.units_needed = units_needed
        self._units = 0

    def acquire_nowait(self) -> bool:
        """Take a slot on the least busy worker. If none is free, queue up for `granted`."""
        allocator = self._allocator
        self.release()
        self.granted = trio.Event()
        free = [
            worker for worker in allocator.workers if worker.load < 1 and worker.can_run(*self.key)
        ]
        if free:
            self.grant(min(free, key=lambda worker: worker.load))
        else:
            allocator.queues[self.key][self] = next(allocator.arrivals)
            allocator.demand.unpark_all()
        return bool(free)

    def reacquire_nowait(self) -> bool:
        """Undo `suspend`, or queue up for `granted`, which is also set if the worker is lost."""
        worker = self.worker
        if not (self._units or worker is None or worker.is_gone):
            self.granted = trio.Event()
            worker.resuming[self] = None
            self._allocator.grant_slots(worker)
        return self.granted.is_set()

    def grant(self, worker: ConnectedWorker) -> None:
        self._dequeue()
        self.worker, self._units = worker, self.units_needed()
        worker.used_units += self._units
        worker.slots_granted += 1
        worker.slots.add(self)
        self.granted.set()

    def suspend(self) -> None:
        """Free the capacity during a wait, which may be for another node in the same pool."""
        if self.worker is not None:
            self.worker.used_units -= self._units
            self._units = 0
            self._allocator.grant_slots(self.worker)

    def release(self) -> None:
        self._dequeue()
        if self.worker is not None:
            self.worker.slots.remove(self)
            self.suspend()
            self.worker = None

    def _dequeue(self) -> None:
        queues = self._allocator.queues
        if self.worker is not None:
            self.worker.resuming.pop(self, None)
        elif (queue := queues.get(self.key)) is not None:
            queue.pop(self, None)
            if not queue:
                del queues[self.key]
