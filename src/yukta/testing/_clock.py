"""Virtual time for code that uses threads.

Trio's own autojump clock leaps ahead whenever every task is blocked, and a task that waits for
the disk counts as blocked: a 2 ms commit would expire a 30 s timeout. This clock leaps only while
no thread is at work, and wall time leaps with it. It does not wait for sockets or processes.
"""

import math
import time

import trio

from yukta.model import follow_trio_clock
from yukta.plugin import threads_are_busy


class VirtualClock(trio.abc.Clock):
    """Use as `trio.run(main, clock=VirtualClock())`. Wall time starts at `epoch`, or now."""

    def __init__(self, epoch: float | None = None) -> None:
        self._epoch = time.time() if epoch is None else epoch
        self._elapsed = 0.0

    def start_clock(self) -> None:
        follow_trio_clock(self._epoch)

    def current_time(self) -> float:
        return self._elapsed

    def deadline_to_sleep_time(self, deadline: float) -> float:
        # Trio asks only when no task can run.
        if deadline > self._elapsed and (deadline == math.inf or threads_are_busy()):
            return math.inf
        self._elapsed = max(self._elapsed, deadline)
        return 0
