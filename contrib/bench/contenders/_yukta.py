"""Yukta through its public Python interface, with the default settings."""

import functools
import gc
import json
import resource
import statistics
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeAlias

import trio

import yukta

from ._http import HOST
from ._processes import slow_mock
from ._workload import STEPS, Figures, Job, Payload, Runs, batches, bump, expect, payload
from ._yukta_session import (
    MAPPER,
    SESSION,
    SOURCE,
    START,
    bump_once,
    payloads,
    session,
    settings_for,
)

Settings: TypeAlias = dict[str, str]

LONG_RUNS = 5
STARTERS = 32


def on_trio(workload: Callable[..., Awaitable[Figures]]) -> Callable[..., Figures]:
    def measure(store: str, **arguments: object) -> Figures:
        gc.set_threshold(50_000)  # As docs/performance.md tells a program that embeds the engine.
        with settings_for(store) as settings:
            return trio.run(functools.partial(workload, settings, **arguments))

    return measure


@on_trio
async def runs(settings: Settings, in_flight: int, effects: bool = True) -> Figures:
    async with _engine(settings) as engine:
        return await _runs(engine, "effects" if effects else "mappers", in_flight)


@on_trio
async def many_runs(settings: Settings, count: int) -> Figures:
    """What a batch start is compared with: the rate of the same runs, 32 in flight."""
    async with _engine(settings) as engine:
        return await _runs(engine, "mappers", STARTERS)


@on_trio
async def stream(settings: Settings, count: int) -> Figures:
    async with _engine(settings) as engine:
        return await _job(engine, "stream", count, STEPS)


@on_trio
async def fan_out(settings: Settings, count: int, at_once: int, sleep: float) -> Figures:
    @yukta.processor("NAP", effect="repeatable", concurrency=at_once)
    async def nap(message: Any, options: None, context: yukta.Context) -> Payload:
        await trio.sleep(sleep)
        return bump(message.payload)

    async with _open(settings, nap) as engine:
        await engine.apply(session({"naps": [SOURCE, ("NAP", {})]}))
        return await _job(engine, "naps", count, steps=1)


@on_trio
async def calls(
    settings: Settings, to_model: bool, count: int, at_once: int, delay: float
) -> Figures:
    with slow_mock(delay) as port:
        url = f"http://{HOST}:{port}"
        request = {"url": url, "method": "POST", "body": "${payload}", "concurrency": at_once}
        chat = {  # Its concurrency is 256, and no option.
            "provider": "openai-compatible",
            "baseUrl": f"{url}/v1",
            "model": "mock",
            "prompt": "${payload}",
        }
        call = ("LLM_CALL", chat) if to_model else ("HTTP_REQUEST", request)
        async with _open(settings) as engine:
            await engine.apply(session({"calls": [SOURCE, call]}))
            for job in Job.warm_up_then_measured(count):
                answers = await _results(engine, "calls", {"count": job.count})
                results = [json.loads(a["content"]) if to_model else a["body"] for a in answers]
                figures = job.finish(results, steps=1)
    return figures


@on_trio
async def keyed_queue(settings: Settings, count: int, slots: int) -> Figures:
    """The first runs keep their slots until all the others are queued behind them."""
    all_queued = trio.Event()

    @yukta.processor("HOLD", effect="repeatable")
    async def hold(message: Any, options: None, context: yukta.Context) -> Payload:
        await all_queued.wait()
        return bump(message.payload)

    async def seconds_for(workflow_id: str, count: int) -> float:
        nonlocal all_queued
        all_queued, job, runs = trio.Event(), Job(count), []
        for batch in batches(count):
            runs += await engine.start_batch(SESSION, workflow_id, batch)
        expect((await engine.snapshot(runs[-1].id)).status, "QUEUED")
        all_queued.set()
        results = [result for run in runs for result in _results_of(await run.wait())]
        return job.finish(results, steps=1)["seconds"]

    document = session(dict.fromkeys(["unkeyed", "keyed"], (START, ("HOLD", {}))))
    document["workflows"]["keyed"]["concurrency"] = {"key": "payload.n", "limit": 1}
    limits = {"execution.max-concurrent": str(slots), "execution.queue-capacity": str(count)}
    async with _open(settings | limits, hold) as engine:
        await engine.apply(document)
        for job in Job.warm_up_then_measured(count):
            unkeyed = await seconds_for("unkeyed", job.count)
            keyed = await seconds_for("keyed", job.count)
    return {"times as long as with no keys": keyed / unkeyed, "seconds with no keys": unkeyed}


@on_trio
async def more_messages(settings: Settings, count: int) -> Figures:
    """Results are checked a page at a time, so that the memory is Yukta's own."""

    async def seconds_and_peak(count: int) -> tuple[float, int]:
        job = Job(count)
        run = await engine.start(SESSION, "stream", {"count": count})
        _results_of(await run.wait(limit=0))
        measured = job.seconds(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        runs.append((run.id, count))
        return measured

    runs: list[tuple[str, int]] = []
    async with _engine(settings) as engine:
        await seconds_and_peak(count // 100)
        few_seconds, few_peak = await seconds_and_peak(count // 10)
        seconds, peak = await seconds_and_peak(count)
        for execution_id, expected in runs:
            await _check_pages(engine, execution_id, expected)
    return {
        "times as long as a tenth": seconds / few_seconds,
        "times the peak memory": peak / few_peak,
    }


@on_trio
async def more_nodes(settings: Settings, count: int) -> Figures:
    async def seconds_for(nodes: int) -> float:
        steps = nodes - 2
        times = []
        for n in range(LONG_RUNS):
            job = Job(1)
            await engine.apply(session({f"line{n}": [START, *[MAPPER] * steps]}))
            times.append(job.finish(await _results(engine, f"line{n}", payload(0)), steps))
        return statistics.median(figures["seconds"] for figures in times)

    async with _open(settings) as engine:
        few, many = await seconds_for(count // 10), await seconds_for(count)
    return {"times as long as a tenth": many / few, "seconds": many}


async def _check_pages(engine: yukta.Engine, execution_id: str, count: int) -> None:
    seen = cursor = 0
    while events := (page := await engine.history.results(execution_id, cursor)).events:
        found = [event.payload for event in events if event.kind == "RESULT"]
        expect(found, [payload(n + STEPS) for n in range(seen, seen + len(found))])
        seen, cursor = seen + len(found), page.next_cursor
    expect(seen, count)


async def _runs(engine: yukta.Engine, workflow_id: str, in_flight: int) -> Figures:
    async def run(start: Payload) -> Payload:
        (result,) = await _results(engine, workflow_id, start)
        return result

    for runs in Runs.warm_up_then_measured():
        await _together(in_flight, functools.partial(runs.work_async, run))
    return runs.figures()


async def _job(engine: yukta.Engine, workflow_id: str, count: int, steps: int) -> Figures:
    for job in Job.warm_up_then_measured(count):
        figures = job.finish(await _results(engine, workflow_id, {"count": job.count}), steps)
    return figures


async def _results(engine: yukta.Engine, workflow_id: str, start: Payload) -> list[Payload]:
    run = await engine.start(SESSION, workflow_id, start)
    return _results_of(await run.wait())


def _results_of(outcome: yukta.Outcome) -> list[Any]:
    expect((outcome.status, outcome.error), ("SUCCESS", None))
    return outcome.results


async def _together(count: int, work: Callable[[], Awaitable[None]]) -> None:
    async with trio.open_nursery() as nursery:
        for _ in range(count):
            nursery.start_soon(work)


def _open(settings: Settings, *extra: yukta.NodeType) -> AbstractAsyncContextManager[yukta.Engine]:
    return yukta.open_engine(
        settings.get("data-dir"), plugins=[payloads, bump_once, *extra], settings=settings
    )


@asynccontextmanager
async def _engine(settings: Settings) -> AsyncIterator[yukta.Engine]:
    async with _open(settings) as engine:
        await engine.apply(session())
        yield engine
