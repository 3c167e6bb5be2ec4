"""Yukta through its public Python interface, with the default settings."""

import functools
import itertools
import json
import statistics
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import psutil
import trio

import yukta

from ._workload import (
    STEPS,
    Figures,
    Job,
    Payload,
    Runs,
    batches,
    bump,
    expect,
    expect_all,
    payload,
)

SESSION = "bench"
STARTERS = 32
SETTLE_SECONDS = 1.0
IDLE_SECONDS = 2.0


@yukta.trigger("PAYLOADS", effect="none", careful=True)
def payloads(options: None, context: Any) -> Iterator[yukta.Many]:
    yield from map(yukta.Many, batches(context.start["count"]))


@yukta.processor("BUMP", effect="once")
async def bump_once(message: Any, options: None, context: yukta.Context) -> Payload:
    return bump(message.payload)


MAPPING = {"mode": "PROJECTION", "mapping": {"n": "payload.n + 1", "name": "payload.name"}}
WORKFLOWS: dict[str, list[tuple[str, Payload]]] = {
    "effects": [("API_TRIGGER", {}), *[("BUMP", {})] * STEPS],
    "mappers": [("API_TRIGGER", {}), *[("MAPPER", MAPPING)] * STEPS],
    "stream": [("PAYLOADS", {}), *[("MAPPER", MAPPING)] * STEPS],
    "approval": [("API_TRIGGER", {}), ("WAIT_FOR_SIGNAL", {"signal": "go"})],
}


def on_trio(workload: Callable[..., Awaitable[Figures]]) -> Callable[..., Figures]:
    return lambda **arguments: trio.run(functools.partial(workload, **arguments))


@on_trio
async def runs(durable: bool, in_flight: int) -> Figures:
    async with _engine(durable) as engine:
        return await _runs(engine, "effects" if durable else "mappers", in_flight)


@on_trio
async def stream(durable: bool, count: int) -> Figures:
    async with _engine(durable) as engine:
        return await _job(engine, "stream", count, STEPS)


@on_trio
async def fan_out(durable: bool, count: int, at_once: int, sleep: float) -> Figures:
    @yukta.processor("NAP", effect="repeatable", concurrency=at_once)
    async def nap(message: Any, options: None, context: yukta.Context) -> Payload:
        await trio.sleep(sleep)
        return bump(message.payload)

    async with _open(durable, nap) as engine:
        await engine.apply(_session({"naps": [("PAYLOADS", {}), ("NAP", {})]}))
        return await _job(engine, "naps", count, steps=1)


@on_trio
async def waiting(durable: bool, count: int) -> Figures:
    process = psutil.Process()
    numbers = iter(range(count))

    async def start_runs() -> None:
        for n in numbers:
            await engine.start(SESSION, "approval", payload(n))

    async with _engine(durable) as engine:
        await _results(engine, "mappers", payload(0))
        memory_before = process.memory_info().rss
        await _together(STARTERS, start_runs)
        await trio.sleep(SETTLE_SECONDS)
        cpu_before = time.process_time()
        await trio.sleep(IDLE_SECONDS)
        idle_cpu = (time.process_time() - cpu_before) / IDLE_SECONDS
        memory = process.memory_info().rss - memory_before
        expect(len(await engine.approvals(SESSION)), count)

    arguments = json.dumps({"count": count, "launched": time.time()})
    command = [sys.executable, "-m", str(__package__), "yukta", "come_back", arguments]
    restarted = await trio.run_process(command, capture_stdout=True)
    return {
        "KB a run": memory / count / 1000,
        "% of a core when idle": idle_cpu * 100,
        **json.loads(restarted.stdout)["figures"],
    }


@on_trio
async def come_back(count: int, launched: float) -> Figures:
    """In a new process: back means that all waits are listed, and an approved run has ended."""
    async with _open(durable=True) as engine:
        approvals = await engine.approvals(SESSION)
        last = approvals[-1]
        approve = yukta.commands.SignalNode(last.node_id, last.name, "approve")
        outcome = await (await engine.command(last.execution_id, approve)).wait()
        seconds = time.time() - launched
    expect(_results_of(outcome), [last.payload])
    listed: list[Any] = [approval.payload for approval in approvals]
    expect_all(listed, count, steps=0)
    return {"seconds to be back": seconds}


@on_trio
async def starts_beside_stream(durable: bool, count: int, starts_per_second: int) -> Figures:
    """A start's time counts from when it was due, so that a stalled loop shows."""
    latencies: list[float] = []
    stream_ended = float("inf")

    async def start(n: int, due: float) -> None:
        run = await engine.start(SESSION, "effects", payload(n))
        latencies.append((trio.current_time() - due) * 1000)
        expect(_results_of(await run.wait()), [payload(n + STEPS)])

    async def start_on_schedule() -> None:
        for n, due in enumerate(itertools.count(trio.current_time(), 1 / starts_per_second)):
            if due > stream_ended:
                return
            await trio.sleep_until(due)
            nursery.start_soon(start, n, due)

    async with _engine(durable) as engine:
        await _results(engine, "effects", payload(0))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(start_on_schedule)
            busy = await engine.start(SESSION, "stream", {"count": count})
            await busy.wait(limit=0)
            stream_ended = trio.current_time()
        expect_all(_results_of(await busy.wait()), count, STEPS)
    percentiles = statistics.quantiles(latencies, n=100, method="inclusive")
    return {
        "ms at the 99th percentile": percentiles[98],
        "ms at the median": percentiles[49],
        "ms at worst": max(latencies),
        "starts": len(latencies),
    }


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


def _open(durable: bool, *plugins: yukta.NodeType) -> AbstractAsyncContextManager[yukta.Engine]:
    data_dir = "data" if durable else None
    return yukta.open_engine(data_dir=data_dir, plugins=[payloads, bump_once, *plugins])


@asynccontextmanager
async def _engine(durable: bool) -> AsyncIterator[yukta.Engine]:
    async with _open(durable) as engine:
        await engine.apply(_session(WORKFLOWS))
        yield engine


def _session(chains: dict[str, list[tuple[str, Payload]]]) -> Payload:
    workflows = {name: _workflow(chain) for name, chain in chains.items()}
    return {"sessionId": SESSION, "workflows": workflows}


def _workflow(chain: Sequence[tuple[str, Payload]]) -> Payload:
    """These types and configs in a line, with a terminal at its end."""
    nodes = [
        {"nodeId": f"n{place}", "type": node_type, "config": config}
        for place, (node_type, config) in enumerate([*chain, ("CONSOLE_TERMINAL", {})])
    ]
    edges = [{"source": f"n{place}", "target": f"n{place + 1}"} for place in range(len(chain))]
    return {"nodes": nodes, "edges": edges}
