"""Rate limits, which space attempts evenly across all the runs that share one."""

import math
from collections.abc import Hashable

import trio
from cachetools import LRUCache

from ._turns import Turns

_LIMITS_REMEMBERED = 100_000
_CATCH_UP = 0.01  # Timers fire late, and making up for this much keeps high rates reachable.


class Pacer:
    """First come, first served."""

    def __init__(self) -> None:
        self._turns = Turns()
        self._next = LRUCache[Hashable, float](_LIMITS_REMEMBERED)

    async def wait(self, key: Hashable, per_second: float) -> None:
        async with self._turns.take(key):
            due = self._next.get(key, -math.inf)
            if due > trio.current_time():
                await trio.sleep_until(due)
            time = trio.current_time()
            self._next[key] = (due if time - due < _CATCH_UP else time) + 1 / per_second
