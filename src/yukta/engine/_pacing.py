"""Rate limits, which space attempts evenly across all the runs that share one."""

import math
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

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

    @asynccontextmanager
    async def turn(self, key: Hashable, per_second: float) -> AsyncIterator[None]:
        """The next turn counts from the block's end, so calls do not bunch up behind a stall in it.

        Turns that are closer than a commit takes must overlap, or the rate could not be reached.
        """
        interval = 1 / per_second
        async with self._turns.take(key):
            due = self._next.get(key, -math.inf)
            if due > trio.current_time():
                await trio.sleep_until(due)
            if interval >= _CATCH_UP:
                yield
            time = trio.current_time()
            self._next[key] = (due if time - due < _CATCH_UP else time) + interval
        if interval < _CATCH_UP:
            yield
