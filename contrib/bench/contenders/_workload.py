"""The work that every contender does, and the one way in which it is timed and checked."""

import itertools
import statistics
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

Payload: TypeAlias = dict[str, Any]
Figures: TypeAlias = dict[str, float]

STEPS = 5
BATCH_SIZE = 1_000
WARM_UP_SECONDS = 0.5
MEASURED_SECONDS = 2.0
WARM_UP_SHARE = 5  # A job of fixed size is first done at a fifth of that size.


class WrongResult(Exception):
    """A contender's answer was wrong, so its time means nothing."""


def payload(n: int) -> Payload:
    return {"n": n, "name": "Ada"}


def bump(before: Payload) -> Payload:
    return {"n": before["n"] + 1, "name": before["name"]}


def batches(count: int) -> Iterator[list[Payload]]:
    for first in range(0, count, BATCH_SIZE):
        yield [payload(n) for n in range(first, min(first + BATCH_SIZE, count))]


def expect(actual: object, expected: object) -> None:
    if actual != expected:
        raise WrongResult(f"Expected {expected!r:.200} but got {actual!r:.200}")


def expect_all(results: Sequence[Payload], count: int, steps: int) -> None:
    """Each of `count` payloads came out once, in any order, after that many steps."""
    expect(len(results), count)
    for n, result in enumerate(sorted(results, key=lambda result: result["n"]), steps):
        expect(result, payload(n))


class Runs:
    """Five-step runs, which any number of workers start back to back until the time is up."""

    def __init__(self, seconds: float) -> None:
        self._numbers = itertools.count()
        self._latencies: list[float] = []
        self._began = time.perf_counter()
        self._deadline = self._began + seconds

    @classmethod
    def warm_up_then_measured(cls) -> Iterable["Runs"]:
        return map(cls, (WARM_UP_SECONDS, MEASURED_SECONDS))

    def work(self, run: Callable[[Payload], Payload]) -> None:
        for n in self.turns():
            expect(run(payload(n)), payload(n + STEPS))

    async def work_async(self, run: Callable[[Payload], Awaitable[Payload]]) -> None:
        for n in self.turns():
            expect(await run(payload(n)), payload(n + STEPS))

    def figures(self) -> Figures:
        return {
            "runs/s": len(self._latencies) / (self._ended - self._began),
            "ms a run": statistics.median(self._latencies) * 1000,
        }

    def turns(self) -> Iterator[int]:
        """The numbers of one worker's runs. A run lasts until the next number is asked for."""
        while (began := time.perf_counter()) < self._deadline:
            yield next(self._numbers)
            self._ended = time.perf_counter()
            self._latencies.append(self._ended - began)


def runs_on_threads(run: Callable[[Payload], Payload], in_flight: int) -> Figures:
    with ThreadPoolExecutor(in_flight) as pool:
        for runs in Runs.warm_up_then_measured():
            list(pool.map(runs.work, [run] * in_flight))
    return runs.figures()


class Job:
    """One run over `count` payloads, timed from now until its results are in hand."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._began = time.perf_counter()

    @classmethod
    def warm_up_then_measured(cls, count: int) -> Iterable["Job"]:
        return map(cls, (count // WARM_UP_SHARE, count))

    def seconds(self) -> float:
        return time.perf_counter() - self._began

    def finish(self, results: Sequence[Payload], steps: int = STEPS) -> Figures:
        seconds = self.seconds()
        expect_all(results, self.count, steps)
        return {"seconds": seconds, "messages/s": self.count / seconds}
