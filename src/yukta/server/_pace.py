"""Keeps followers to a small share of the event loop while anything else wants it.

A write to one follower costs about as much as a step of a run, so a thousand would starve the runs.
Their time is metered, and they pay it off by resting. What happens meanwhile goes out in fewer,
larger writes. Their share grows to all of the loop as the load from other tasks falls to nothing.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

import trio
from trio.lowlevel import Task

_LEAST_SHARE = 0.06
_HEAVY_LOAD = 0.15  # Low, since a run that waits for the disk wants the loop as soon as it is done.
_LOAD_MEMORY = 0.1  # Seconds over which the load is averaged.
_BURST = 0.002  # Seconds that followers may be in debt before they rest.
_REST = 0.01


class Pace(trio.abc.Instrument):
    """It is an instrument only while there are followers."""

    def __init__(self) -> None:
        self._followers: set[Task] = set()
        self._line = trio.StrictFIFOLock()
        self._step_began = self._settled = perf_counter()
        self._debt = 0.0
        self._load = 0.0
        self._others_time = 0.0  # Since the last settling.

    @contextmanager
    def metered(self) -> Iterator[None]:
        """Count the current task's time as a follower's."""
        task = trio.lowlevel.current_task()
        trio.lowlevel.add_instrument(self)
        self._step_began = perf_counter()
        self._followers.add(task)
        try:
            yield
        finally:
            self._followers.discard(task)
            if not self._followers:
                trio.lowlevel.remove_instrument(self)

    async def turn(self) -> None:
        """Wait for leave to read and write once. A stalled write keeps no one else waiting."""
        async with self._line:
            while self._settle() > _BURST:  # noqa: ASYNC110 (it waits for time, not for an event)
                await trio.sleep(_REST)

    def before_task_step(self, task: Task) -> None:
        self._step_began = perf_counter()

    def after_task_step(self, task: Task) -> None:
        if task in self._followers:
            self._debt += perf_counter() - self._step_began
        else:
            self._others_time += perf_counter() - self._step_began

    def _settle(self) -> float:
        """Pay off what the time since the last call has earned, and return the debt left."""
        now = perf_counter()
        if elapsed := now - self._settled:
            weight = -math.expm1(-elapsed / _LOAD_MEMORY)
            self._load += weight * (self._others_time / elapsed - self._load)
            share = max(_LEAST_SHARE, 1 - self._load / _HEAVY_LOAD)
            self._debt = max(0.0, self._debt - share * elapsed)
            self._settled, self._others_time = now, 0.0
        return self._debt
