"""Rate limits, which space calls evenly across all the tasks that share one."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager

import trio
from cachetools import LRUCache

from yukta.settings import Settings

from ._keyed_lock import KeyedLock

_LIMITS_REMEMBERED = 100_000
_CATCH_UP = 0.01  # Timers fire late, and making up for this much keeps high rates reachable.


class RateLimiter:
    """A limit for each key, first come first served.

    `wait_for_others` is given a key and its interval, if the limits hold beyond this process.
    """

    def __init__(
        self, wait_for_others: Callable[[Hashable, float], Awaitable[None]] | None = None
    ) -> None:
        self._wait_for_others = wait_for_others
        self._locks = KeyedLock()
        self._next = LRUCache[Hashable, float](_LIMITS_REMEMBERED)

    @asynccontextmanager
    async def turn(self, key: Hashable, per_second: float) -> AsyncIterator[None]:
        """The next turn counts from the block's end, so calls do not bunch up behind a stall in it.

        Turns that are closer than a commit takes must overlap, or the rate could not be reached.
        """
        interval = 1 / per_second
        async with self._locks.take(key):
            due = self._next.get(key, -math.inf)
            if due > trio.current_time():
                await trio.sleep_until(due)
            if interval >= _CATCH_UP:
                if self._wait_for_others:
                    await self._wait_for_others(key, interval)
                yield
            time = trio.current_time()
            self._next[key] = (due if time - due < _CATCH_UP else time) + interval
        if interval < _CATCH_UP:
            if self._wait_for_others:
                await self._wait_for_others(key, interval)
            yield

    def expected_wait(self, key: Hashable, per_second: float) -> float:
        """Seconds for which `turn` would now wait, if those ahead leave their blocks at once."""
        until_next = max(0.0, self._next.get(key, -math.inf) - trio.current_time())
        return until_next + self._locks.queue_length(key) / per_second


@asynccontextmanager
async def open_rate_limiter(_: Settings) -> AsyncIterator[RateLimiter]:
    """For `context.shared`. On a server it gives the engine's own, which spans all servers."""
    yield RateLimiter()
