"""Keeps a busy event loop from starving the store's threads of the GIL.

A thread needs the GIL back after every call into the database. The loop lets go of it on each
tick, but for too short a time to be overtaken, and each release resets the timer that would force
a switch: beside one busy stream, a 0.6 ms commit takes seconds. So while a store call is under
way, the loop takes a short nap once in a while.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import trio

from yukta.plugin import awaiting_thread

Result = TypeVar("Result")

_NAP = 50e-6
_BETWEEN_NAPS = 1e-3


class Courtesy(trio.abc.Instrument):
    """Make each store call through it."""

    def __init__(self) -> None:
        self._calls: set[object] = set()
        self._next_nap = 0.0

    async def in_thread(self, work: Callable[[], Result], turns: trio.CapacityLimiter) -> Result:
        token = object()

        def call() -> Result:
            try:
                return work()
            finally:
                self._calls.discard(token)  # At once, or the loop would nap on the answer.

        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            turns.acquire_nowait()  # `acquire` would put the thread off by a tick.
        except trio.WouldBlock:
            await turns.acquire()
        try:
            self._calls.add(token)
            with awaiting_thread():
                return await _in_bare_thread(call)
        finally:
            self._calls.discard(token)
            turns.release()

    def before_io_wait(self, timeout: float) -> None:
        if self._calls and timeout == 0 and time.perf_counter() > self._next_nap:
            time.sleep(_NAP)
            self._next_nap = time.perf_counter() + _BETWEEN_NAPS


async def _in_bare_thread(work: Callable[[], Result]) -> Result:
    """At half the cost of `to_thread`: with no context variables and no way back into Trio."""
    task, token = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token()
    trio.lowlevel.start_thread_soon(
        work, partial(token.run_sync_soon, trio.lowlevel.reschedule, task)
    )
    result: Result = await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)
    return result
