"""Tunes the cycle collector. Only the command line does, since only it owns its process."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLD = 50_000


def collect_rarely() -> None:
    """At the default of 700 objects, short runs take 30% longer. They leave no cycles to find."""
    gc.set_threshold(_THRESHOLD)


@contextmanager
def importing_for_good() -> Iterator[None]:
    """Keep the collector away from modules, which last as long as the process.

    Looking at them takes a seventh of a server's start, and later holds its loop for 50 ms at each
    full collection.
    """
    was_enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules:
            gc.freeze()
        if was_enabled:
            gc.enable()
