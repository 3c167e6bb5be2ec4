"""Takes runs that only wait out of memory. `control/_waker.py` brings them back."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

import trio

from yukta.engine.node import Services
from yukta.model import now, reach

from ._admission import Admission
from ._idleness import idle_until
from ._run import Run

_TICK = 0.02
_MOST_WATCHED = 500  # Past this many, each is parked at once, which bounds their memory.
_LONGEST_INTERVAL = 3600.0


class _Check(NamedTuple):
    time: float
    interval: float


class Parker:
    """A tree is checked a while after it begins a wait, and less and less often if it is busy."""

    def __init__(self, services: Services, admission: Admission) -> None:
        self._services, self._admission = services, admission
        self._park_after = services.settings.execution.park_after
        self._checks: dict[Run, _Check] = {}
        self._pins = Counter[str]()
        self._sleep = trio.CancelScope()

    def watch(self, root: Run) -> None:
        interval = self._park_after
        is_in_the_way = root.has_slot.is_set() and self._admission.is_limited
        if is_in_the_way or len(self._checks) > _MOST_WATCHED:
            # A run with many waits is slow to replay, and likely to be answered again soon.
            interval = min(interval, _TICK * max(1, root.open_waits))
        check = self._checks[root] = _Check(trio.current_time() + interval, interval)
        if check.time < self._sleep.deadline:
            self._sleep.deadline = check.time

    def forget(self, root: Run) -> None:
        self._checks.pop(root, None)

    @contextmanager
    def pinned(self, root_id: str) -> Iterator[None]:
        """Keep a tree in memory, once it is there."""
        self._pins[root_id] += 1
        try:
            yield
        finally:
            self._pins[root_id] -= 1
            if not self._pins[root_id]:
                del self._pins[root_id]

    def may_leave(self, root: Run) -> bool:
        return not (root.is_leaving or root.id in self._pins or root.is_starting)

    @trio.lowlevel.enable_ki_protection
    async def park_forever(self) -> NoReturn:
        while True:
            first = min((check.time for check in self._checks.values()), default=math.inf)
            earliest = trio.current_time() + min(_TICK, self._park_after)
            with trio.CancelScope(deadline=max(first, earliest)) as self._sleep:
                await trio.sleep_forever()
            time = trio.current_time()
            for root, check in [each for each in self._checks.items() if each[1].time <= time]:
                if not self._park(root, time + self._park_after):
                    interval = min(max(2 * check.interval, _TICK), _LONGEST_INTERVAL)
                    self._checks[root] = _Check(time + interval, interval)

    def park_all_idle(self) -> None:
        for root in list(self._checks):
            self._park(root, trio.current_time())

    def _park(self, root: Run, earliest_wake: float) -> bool:
        if self._services.is_closing or not self.may_leave(root):
            return False
        until = idle_until(root)
        if until is None or until <= earliest_wake:
            return False
        del self._checks[root]
        root.park(None if until == math.inf else now() + (until - trio.current_time()))
        reach("run.parking")
        return True
