"""Work on a thread, counted so that a virtual clock can hold still until it is done."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import trio

Result = TypeVar("Result")

_busy = trio.lowlevel.RunVar[int]("busy_threads", default=0)


async def in_thread(
    work: Callable[[], Result], limiter: trio.CapacityLimiter, *, abandon: bool = False
) -> Result:
    """Like `trio.to_thread.run_sync`, for callers that need a limiter of their own."""
    _busy.set(_busy.get() + 1)
    try:
        return await trio.to_thread.run_sync(work, limiter=limiter, abandon_on_cancel=abandon)
    finally:
        _busy.set(_busy.get() - 1)


async def in_bare_thread(work: Callable[[], Result]) -> Result:
    """At half the cost: with no limiter, no context variables and no way back into Trio."""
    task, token = trio.lowlevel.current_task(), trio.lowlevel.current_trio_token()
    trio.lowlevel.start_thread_soon(
        work, partial(token.run_sync_soon, trio.lowlevel.reschedule, task)
    )
    _busy.set(_busy.get() + 1)
    try:
        result: Result = await trio.lowlevel.wait_task_rescheduled(
            lambda _: trio.lowlevel.Abort.FAILED
        )
    finally:
        _busy.set(_busy.get() - 1)
    return result


def threads_are_busy() -> bool:
    """Whether any task is waiting for a thread."""
    return bool(_busy.get() or trio.to_thread.current_default_thread_limiter().borrowed_tokens)
