"""A pure function on a thread, which a cancellation really stops."""

import ctypes
import threading
from collections.abc import Callable

import trio

from yukta.model import Json


class _Stop(BaseException):
    """Raised in the function between two bytecodes, as Ctrl-C would be."""


async def compute_on_thread(compute: Callable[[], Json], threads: trio.CapacityLimiter) -> Json:
    """Having no effect, it can leave nothing half done. A call into C must return first."""
    guard = threading.Lock()
    thread: int | None = None
    is_wanted = True

    def run() -> Json:
        nonlocal thread
        try:
            with guard:
                thread = threading.get_ident() if is_wanted else None
            return compute() if thread else None
        finally:
            with guard:  # After this the thread may be someone else's.
                thread = None

    try:
        return await trio.to_thread.run_sync(run, limiter=threads, abandon_on_cancel=True)
    finally:
        with guard:
            is_wanted = False
            if thread is not None:
                raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
                raise_in(ctypes.c_ulong(thread), ctypes.py_object(_Stop))
