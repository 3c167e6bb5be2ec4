"""Fewer runs of the cycle collector while an engine is open.

By default it runs each time 700 more objects are alive, which two runs in flight exceed, and it
then spends a third of the loop's time looking at them. Runs leave no cycles behind, so it finds
nothing. A program that has chosen a higher threshold, or turned collection off, is left alone.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLD = 50_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    before = gc.get_threshold()
    if 0 < before[0] < _THRESHOLD:
        gc.set_threshold(_THRESHOLD, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
