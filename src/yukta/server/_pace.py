"""Keeps followers to a small share of the event loop while anything else wants it.

A write to one follower costs about as much as a step of a run, so a thousand would starve the runs.
Their time is metered, and they pay it off by resting. What happens meanwhile goes out in fewer,
larger writes. A rest during which the process had nothing else to do pays off all of it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter, process_time

import trio
from trio.lowlevel import Task

_SHARE = 0.07
_BURST = 0.004  # Seconds that followers may be in debt before they rest.
_REST = 0.002
_BUSY = 0.2  # The part of a rest that others must use, for it to count as wanted.


class Pace(trio.abc.Instrument):
    """It is an instrument only while there are followers."""

    def __init__(self) -> None:
        self._followers: set[Task] = set()
        self._line = trio.StrictFIFOLock()
        self._step_began: float | None = None
        self._debt = 0.0
        self._paid_until = perf_counter()

    @contextmanager
    def metered(self) -> Iterator[None]:
        """Count the current task's time as a follower's."""
        task = trio.lowlevel.current_task()
        trio.lowlevel.add_instrument(self)
        self._followers.add(task)
        try:
            yield
        finally:
            self._followers.discard(task)
            if not self._followers:
                self._step_began = None
                trio.lowlevel.remove_instrument(self)

    async def turn(self) -> None:
        """Wait for leave to read and write once. A stalled write keeps no one else waiting."""
        async with self._line:
            while self._pay() > _BURST:
                began, used, debt = perf_counter(), process_time(), self._debt
                await trio.sleep(_REST)
                by_others = process_time() - used - (self._debt - debt)
                if by_others < _BUSY * (perf_counter() - began):
                    self._debt = 0.0

    def before_task_step(self, task: Task) -> None:
        if task in self._followers:
            self._step_began = perf_counter()

    def after_task_step(self, task: Task) -> None:
        if self._step_began is not None:
            self._debt += perf_counter() - self._step_began
            self._step_began = None

    def _pay(self) -> float:
        earlier, self._paid_until = self._paid_until, perf_counter()
        self._debt = max(0.0, self._debt - _SHARE * (self._paid_until - earlier))
        return self._debt
