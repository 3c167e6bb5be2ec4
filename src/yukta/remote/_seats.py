"""Who works where: the connected workers, and the attempts that have or want room on them."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection
from itertools import count

import trio

from yukta.model import now

from ._frames import About, Hello
from ._link import Link

SLOT = 256  # Room is counted in parts of a slot, so that brief calls can share one.


class Host:
    """A worker, as the server sees it."""

    link: Link

    def __init__(self, hello: Hello) -> None:
        self.hello = hello
        self.registered_at = now()
        self.is_draining = False
        self.is_gone = False
        self.used = 0
        self.seated = 0  # Ever.
        self.seats: set[Seat] = set()
        self.returning = OrderedDict[Seat, None]()
        # By an attempt's number, what takes its frames, or else the reason that the host was lost.
        self.listeners: dict[int, Callable[[About | str], None]] = {}

    @property
    def used_slots(self) -> int:
        return min(-(-self.used // SLOT), self.hello.capacity)

    @property
    def load(self) -> float:
        return self.used / (self.hello.capacity * SLOT)

    def takes(self, pool: str, type_name: str) -> bool:
        hello = self.hello
        runs_it = type_name in hello.types or not hello.types
        return pool in hello.pools and runs_it and not self.is_draining


class Seating:
    """First come, first served, but for attempts that have begun and want their room back."""

    def __init__(self) -> None:
        self.hosts: list[Host] = []
        self.lines = defaultdict[tuple[str, str], OrderedDict[Seat, int]](OrderedDict)
        self.arrivals = count()
        self.demand = trio.lowlevel.ParkingLot()

    def add(self, host: Host) -> None:
        self.hosts.append(host)
        self.fill(host)

    def remove(self, host: Host) -> None:
        if not host.is_gone:
            host.is_gone = True
            self.hosts.remove(host)
            while host.returning:
                host.returning.popitem()[0].granted.set()

    def fill(self, host: Host) -> None:
        while host.load < 1 and not host.is_gone:
            lines = [line for wish, line in self.lines.items() if host.takes(*wish)]
            if host.returning:
                next(iter(host.returning)).sit(host)
            elif lines:
                next(iter(min(lines, key=lambda line: next(iter(line.values()))))).sit(host)
            else:
                break
        if host.is_draining and not host.seats:
            host.link.drop("it has drained")

    async def wait_for_demand(self, pools: Collection[str]) -> int:
        """How many attempts wait for these pools, once any do."""
        while True:
            if size := sum(len(line) for (pool, _), line in self.lines.items() if pool in pools):
                return size
            await self.demand.park()


class Seat:
    """One attempt's room. It keeps its host while it gives that up for a wait."""

    __slots__ = ("_held", "_seating", "_weigh", "_wish", "granted", "host")

    granted: trio.Event

    def __init__(
        self, seating: Seating, pool: str, type_name: str, weigh: Callable[[], int]
    ) -> None:
        self.host: Host | None = None
        self._seating = seating
        self._wish = (pool, type_name)
        self._weigh = weigh
        self._held = 0

    def ask(self) -> bool:
        """Take room on the least busy host, or else join the line and wait for `granted`."""
        seating = self._seating
        self.leave()
        self.granted = trio.Event()
        free = [host for host in seating.hosts if host.load < 1 and host.takes(*self._wish)]
        if free:
            self.sit(min(free, key=lambda host: host.load))
        else:
            seating.lines[self._wish][self] = next(seating.arrivals)
            seating.demand.unpark_all()
        return bool(free)

    def ask_again(self) -> bool:
        """Like `ask`, on the same host. It is also `granted` if that host goes."""
        host = self.host
        if not (self._held or host is None or host.is_gone):
            self.granted = trio.Event()
            host.returning[self] = None
            self._seating.fill(host)
        return self.granted.is_set()

    def sit(self, host: Host) -> None:
        self._step_out_of_line()
        self.host, self._held = host, self._weigh()
        host.used += self._held
        host.seated += 1
        host.seats.add(self)
        self.granted.set()

    def lend(self) -> None:
        """Without this, a stream that waits for a node in its own pool would wait for ever."""
        if self.host is not None:
            self.host.used -= self._held
            self._held = 0
            self._seating.fill(self.host)

    def leave(self) -> None:
        self._step_out_of_line()
        if self.host is not None:
            self.host.seats.remove(self)
            self.lend()
            self.host = None

    def _step_out_of_line(self) -> None:
        lines = self._seating.lines
        if self.host is not None:
            self.host.returning.pop(self, None)
        elif (line := lines.get(self._wish)) is not None:
            line.pop(self, None)
            if not line:
                del lines[self._wish]
