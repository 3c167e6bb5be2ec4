"""Work on a thread, counted so that a virtual clock can hold still until it is done."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import trio

Result = TypeVar("Result")

_busy = trio.lowlevel.RunVar[int]("busy_threads", default=0)


@contextmanager
def awaiting_thread() -> Iterator[None]:
    """Around a task's wait for a thread."""
    _busy.set(_busy.get() + 1)
    try:
        yield
    finally:
        _busy.set(_busy.get() - 1)


async def in_thread(
    work: Callable[[], Result], limiter: trio.CapacityLimiter, *, abandon: bool = False
) -> Result:
    """Like `trio.to_thread.run_sync`, for callers that need a limiter of their own."""
    with awaiting_thread():
        return await trio.to_thread.run_sync(work, limiter=limiter, abandon_on_cancel=abandon)


def threads_are_busy() -> bool:
    """Whether any task is waiting for a thread."""
    return bool(_busy.get() or trio.to_thread.current_default_thread_limiter().borrowed_tokens)
