"""Keeps a busy event loop from starving the store's threads of the GIL.

A thread needs the GIL back after every call into the database. The loop lets go of it on each
tick, but for too short a time to be overtaken, and each release resets the timer that would force
a switch: beside one busy stream, a 0.6 ms commit takes seconds. So while a store call is under
way, the loop sleeps briefly once in a while.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import trio

from yukta.plugin import awaiting_thread

Result = TypeVar("Result")

_SLEEP = 50e-6
_BETWEEN_SLEEPS = 1e-3


class GilYielder(trio.abc.Instrument):
    """A Trio instrument that makes the loop sleep while a call of `in_thread` is under way."""

    def __init__(self) -> None:
        self._calls: set[object] = set()
        self._next_sleep = 0.0

    async def in_thread(self, work: Callable[[], Result], limiter: trio.CapacityLimiter) -> Result:
        token = object()

        def call() -> Result:
            try:
                return work()
            finally:
                self._calls.discard(token)  # Now, or the loop would sleep with the result ready.

        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            limiter.acquire_nowait()  # `acquire` would put the thread off by a tick.
        except trio.WouldBlock:
            await limiter.acquire()
        try:
            self._calls.add(token)
            with awaiting_thread():
                return await _in_bare_thread(call)
        finally:
            self._calls.discard(token)
            limiter.release()

    def before_io_wait(self, timeout: float) -> None:
        if self._calls and timeout == 0 and time.perf_counter() > self._next_sleep:
            time.sleep(_SLEEP)
            self._next_sleep = time.perf_counter() + _BETWEEN_SLEEPS


async def _in_bare_thread(work: Callable[[], Result]) -> Result:
    """At half the cost of `to_thread`: with no context variables and no way back into Trio."""
    task, token = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token()
    trio.lowlevel.start_thread_soon(
        work, partial(token.run_sync_soon, trio.lowlevel.reschedule, task)
    )
    result: Result = await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)
    return result
