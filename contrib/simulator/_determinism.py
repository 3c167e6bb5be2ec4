"""Takes every source of chance from a seed: the order of tasks, time, ids and threads."""

import math
import random
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from contextvars import ContextVar, copy_context
from itertools import count
from typing import Any, TypeVar
from unittest.mock import patch

import outcome
import trio

from yukta.model import follow_trio_clock, now

Result = TypeVar("Result")

# A server's threads wait for this before and after their work, which is how it freezes.
thaw = ContextVar[Callable[[], Awaitable[None]] | None]("thaw", default=None)

_EPOCH = 1_800_000_000.0


class _Clock(trio.abc.Clock):
    """Leaps to the next deadline whenever nothing can run."""

    def __init__(self) -> None:
        self._time = 0.0

    def start_clock(self) -> None:
        follow_trio_clock(_EPOCH)

    def current_time(self) -> float:
        return self._time

    def deadline_to_sleep_time(self, deadline: float) -> float:
        if not trio.lowlevel.current_statistics().run_sync_soon_queue_size:
            if deadline == math.inf:
                raise RuntimeError("Deadlock: every task waits, and not even a cancellation helps")
            self._time = max(self._time, deadline)
        return 0


def run_seeded(seed: int, main: Callable[[], Awaitable[Result]]) -> Result:
    dice, readings, real_counter = random.Random(seed), count(), time.perf_counter
    thread_delays = dice.choice([[0], [0, 0, 0.001], [0.001, 0.02]])

    async def as_if_on_a_thread(work: Callable[[], Any]) -> Any:
        async def delay() -> None:
            if seconds := dice.choice(thread_delays):
                await trio.sleep(seconds)
            if wait := thaw.get():
                await wait()

        with trio.CancelScope(shield=True):
            await trio.lowlevel.checkpoint()
            await delay()
            result = outcome.capture(work)
            await delay()
        return result

    def start_thread_soon(work: Callable[[], Any], deliver: Callable[[Any], None]) -> None:
        async def thread() -> None:
            deliver(await as_if_on_a_thread(work))

        trio.lowlevel.spawn_system_task(thread, context=copy_context())

    async def run_sync(work: Callable[..., Any], *arguments: Any, **_: Any) -> Any:
        await trio.lowlevel.checkpoint_if_cancelled()
        return (await as_if_on_a_thread(lambda: work(*arguments))).unwrap()

    def perf_counter() -> float:
        return next(readings) * 1e-4

    replacements = {
        # Trio offers these two for exactly this purpose, and pytest-trio uses them too.
        "trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING": True,
        "trio._core._run._r": random.Random(seed),
        "trio.lowlevel.start_thread_soon": start_thread_soon,
        "trio.to_thread.run_sync": run_sync,
        "time.perf_counter": perf_counter,
        "time.sleep": lambda seconds: None,
        "time.time_ns": lambda: int(now() * 1e9) + 1000 * next(readings),
        "os.urandom": dice.randbytes,
        "random.uniform": dice.uniform,
    }
    with ExitStack() as patches:
        for name, replacement in replacements.items():
            patches.enter_context(patch(name, replacement))
        for name, module in list(sys.modules.items()):
            if name.startswith("yukta.") and vars(module).get("perf_counter") is real_counter:
                patches.enter_context(patch.object(module, "perf_counter", perf_counter))
        return trio.run(main, clock=_Clock())
