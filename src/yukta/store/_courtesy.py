"""Keeps a busy event loop from starving the store's threads of the GIL.

A thread needs the GIL back after every call into the database. The loop lets go of it on each
tick, but for too short a time to be overtaken, and each release resets the timer that would force
a switch: beside one busy stream, a 0.6 ms commit takes seconds. So while a store call is under
way, the loop takes a short nap once in a while.
"""

import time

import trio

_NAP = 50e-6
_BETWEEN_NAPS = 1e-3


class Courtesy(trio.abc.Instrument):
    """Enter it around each store call."""

    def __init__(self) -> None:
        self._calls = 0
        self._next_nap = 0.0

    def __enter__(self) -> None:
        self._calls += 1

    def __exit__(self, *_: object) -> None:
        self._calls -= 1

    def before_io_wait(self, timeout: float) -> None:
        if self._calls and timeout == 0 and time.perf_counter() > self._next_nap:
            time.sleep(_NAP)
            self._next_nap = time.perf_counter() + _BETWEEN_NAPS
