"""Yukta as `yukta serve`, called over REST, with the default settings."""

import asyncio
import functools
import json
import resource
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from contrib.postgres import free_port

from . import _yukta_session
from ._http import Connection, connected, runs_over_http
from ._processes import Launch, megabytes_of, running, start_and_idle
from ._workload import STEPS, Figures, Job, Payload, batches, expect, expect_all, payload
from ._yukta_copies import copy_id, count_waits, multiply_runs
from ._yukta_session import SESSION, session, settings_for

YUKTA = [sys.executable, "-m", "yukta"]
LISTENING = "Yukta is listening"
START_AND_WAIT = "/api/workflow/start?wait=60"
HISTORY = f"/api/workflow/{SESSION}/history"
APPROVALS = f"/api/sessions/{SESSION}/approvals"
POLL_SECONDS = 0.01
PARKED_SECONDS = 4  # By then a waiting run has left memory.
IDLE_SECONDS = 5
MOST_CALLS = 1_000
READS = 100
FEW_RUNS = 100
CHECKED_RUNS = 200


class Server(NamedTuple):
    port: int
    process: subprocess.Popen[str]


def on_asyncio(workload: Callable[..., Coroutine[Any, Any, Figures]]) -> Callable[..., Figures]:
    def measure(store: str, **arguments: object) -> Figures:
        with _serving(store) as server:
            return asyncio.run(workload(server, **arguments))

    return measure


def start_up(store: str) -> Figures:
    with settings_for(store) as settings:
        figures = start_and_idle(_serve(settings, "--port=0"))
    ask_for_help = functools.partial(subprocess.check_output, [*YUKTA, "--help"])
    seconds = statistics.median(timeit.repeat(ask_for_help, number=1, repeat=5))
    return {**figures, "seconds for --help": seconds}


def rest(store: str, connections: int) -> Figures:
    with _serving(store) as server:
        return _start_and_wait(server, connections)


def durable_runs(store: str, processes: int | str, connections: int) -> Figures:
    flags = [] if processes == 1 else [f"--processes={processes}"]
    with _serving(store, *flags) as server:
        return _start_and_wait(server, connections, "effects")


def parked_runs(store: str, count: int, started: int) -> Figures:
    """`started` of the runs are really started, and the rest are copies of those."""
    if store != "sqlite" or count % started:
        raise ValueError("The store must be sqlite, and count a multiple of started")
    few = _beside_parked_runs(Path("few"), FEW_RUNS, FEW_RUNS)
    many = _beside_parked_runs(Path("many"), count, started)
    calls = ("a page of approvals", "an answer", "a start")
    return many | {
        f"times as long for {call}": many[f"ms for {call}"] / few[f"ms for {call}"]
        for call in calls
    }


@on_asyncio
async def many_runs(server: Server, count: int) -> Figures:
    """In batches. The time is up when the last run has ended."""
    async with connected(server.port) as api:
        for job in Job.warm_up_then_measured(count):
            started = await _run_in_batches(api, "mappers", job.count)
            seconds = job.seconds()
        await _check(api, started, STEPS)
    return {"runs/s": count / seconds}


@on_asyncio
async def stored_runs(server: Server, count: int) -> Figures:
    async def store_more(runs: int) -> float:
        job = Job(runs)
        started = await _run_in_batches(api, "empty", runs)
        seconds = job.seconds()
        await _check(api, started, steps=0)
        stored.extend(started)
        return seconds

    async def time_reads() -> tuple[float, float]:
        status = page = 0.0
        for _ in range(2):  # The first time warms up.
            runs = iter(stored[:: len(stored) // READS])
            status = await _median_ms(functools.partial(read_status, runs))
            page = await _median_ms(read_page)
        return status, page

    async def read_status(runs: Iterator[str]) -> None:
        expect((await api.call(f"/api/executions/{next(runs)}"))["data"]["status"], "SUCCESS")

    async def read_page() -> None:
        expect(len((await api.call(f"{HISTORY}?limit={FEW_RUNS}"))["data"]), FEW_RUNS)

    stored: list[str] = []
    async with connected(server.port) as api:
        tenth = await store_more(FEW_RUNS)
        early_status, early_page = await time_reads()
        tenth += await store_more(count // 10 - FEW_RUNS)
        whole = tenth + await store_more(count - count // 10)
        status, page = await time_reads()
    return {
        "times as long to store as a tenth": whole / tenth,
        "times as long for a status": status / early_status,
        "times as long for a page of history": page / early_page,
        "ms for a status": status,
        "ms for a page of history": page,
    }


@on_asyncio
async def calls_beside_stream(server: Server, count: int, calls_per_second: int) -> Figures:
    """A call's time counts from when it was due, so that a stalled server shows."""
    ended = asyncio.Event()

    async def ask_status(connection: Connection, n: int) -> None:
        if (await connection.call(f"/api/executions/{busy}"))["data"]["status"] != "RUNNING":
            ended.set()

    async def start(connection: Connection, n: int) -> None:
        started[n] = await _start(connection, "effects", payload(n))

    async def worst_ms(ask: Callable[[Connection, int], Awaitable[None]]) -> float:
        async def ask_once(n: int, due: float) -> float:
            async with connected(server.port) as connection:
                await ask(connection, n)
            return (time.perf_counter() - due) * 1000

        asked = []
        began = time.perf_counter()
        for n in range(MOST_CALLS):
            due = began + n / calls_per_second
            await asyncio.sleep(due - time.perf_counter())
            if ended.is_set():
                break
            asked.append(asyncio.create_task(ask_once(n, due)))
        return statistics.quantiles(await asyncio.gather(*asked), n=100, method="inclusive")[98]

    started: dict[int, str] = {}
    async with connected(server.port) as api:
        _only_result(await api.call(START_AND_WAIT, _order("effects", payload(0))))
        busy = await _start(api, "stream", {"count": count})
        status, durable_start = await asyncio.gather(worst_ms(ask_status), worst_ms(start))
        expect_all(await _results(api, busy), count, STEPS)
        await _check(api, [started[n] for n in sorted(started)], STEPS)
    return {
        "ms for a status, 99th percentile": status,
        "ms for a start, 99th percentile": durable_start,
    }


@on_asyncio
async def open_streams(server: Server, count: int, connections: int) -> Figures:
    """Each stream follows a waiting run of its own, whose result it must deliver in the end."""

    def rate() -> Awaitable[Figures]:
        return asyncio.to_thread(_start_and_wait, server, connections)

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * count + 1024, most_files), most_files))
    async with connected(server.port) as api, AsyncExitStack() as stack:
        runs = [await _start(api, "approval", payload(n)) for n in range(count)]
        alone, memory_before = await rate(), megabytes_of(server.process)
        streams = [await stack.enter_async_context(connected(server.port)) for _ in runs]
        for stream, run in zip(streams, runs, strict=True):
            await stream.follow(_results_path(run))
        memory, followed = megabytes_of(server.process) - memory_before, await rate()
        for n, (stream, run) in enumerate(zip(streams, runs, strict=True)):
            await _approve(api, run)
            lines = (await stream.rest_of_stream()).splitlines()
            events = [json.loads(line[5:]) for line in lines if line.startswith(b"data:")]
            expect(_payloads(events), [payload(n)])
    return {
        "of the rate with none open": followed["runs/s"] / alone["runs/s"],
        "KB a stream": memory * 1000 / count,
    }


def _serve(settings: dict[str, str], *flags: str) -> Launch:
    chosen = [f"--{key}={value}" for key, value in settings.items()]
    return Launch([*YUKTA, "serve", *chosen, *flags], LISTENING)


@contextmanager
def _launched(settings: dict[str, str], *flags: str) -> Iterator[Server]:
    port = free_port()
    plugin = f"--plugin={_yukta_session.__name__}"
    with running(_serve(settings, f"--port={port}", plugin, *flags)) as process:
        yield Server(port, process)


@contextmanager
def _serving(store: str, *flags: str) -> Iterator[Server]:
    with settings_for(store) as settings, _launched(settings, *flags) as server:
        asyncio.run(_call(server, "/api/sessions", session()))
        yield server


def _seconds_to_stop(server: Server) -> float:
    job = Job(1)
    server.process.terminate()
    expect(server.process.wait(), 0)
    return job.seconds()


def _start_and_wait(server: Server, connections: int, workflow_id: str = "mappers") -> Figures:
    request = functools.partial(_order, workflow_id)
    return runs_over_http(server.port, connections, [START_AND_WAIT], request, _only_result)


def _beside_parked_runs(folder: Path, count: int, started: int) -> Figures:
    """One server starts the runs and stops. A second, on the same store, is measured."""
    settings, times = {"data-dir": str(folder)}, count // started
    with _launched(settings) as server:
        originals = asyncio.run(_start_waiting(server, started))
        figures = {
            "MB after starting them": megabytes_of(server.process),
            "seconds to stop after starting them": _seconds_to_stop(server),
        }
    file = folder / "yukta.db"
    if times > 1:
        multiply_runs(file, times)
    expect(count_waits(file), count)
    answered = {
        copy_id(originals[n], 1 + n % (times - 1)) if times > 1 else originals[n]: payload(n)
        for n in range(0, started, max(1, started // READS))
    }
    boot = Job(1)
    with _launched(settings) as server:
        expect(len(asyncio.run(_call(server, f"{APPROVALS}?limit=1"))["data"]), 1)
        figures["seconds to ready"] = boot.seconds()
        figures |= asyncio.run(_time_calls(server, answered))
        figures["% of a core when idle"] = _idle_percent(server)
        figures["MB"] = megabytes_of(server.process)
        figures["seconds to stop"] = _seconds_to_stop(server)
    return figures


async def _start_waiting(server: Server, count: int) -> list[str]:
    """Each batch is sent once the last run of the one before has reached its wait."""
    started: list[str] = []
    async with connected(server.port) as api:
        await api.call("/api/sessions", session())
        for batch in batches(count):
            started += await _start_batch(api, "approval", batch)
            last = f"/api/executions/{started[-1]}"
            while not (await api.call(last))["data"]["tasks"][1]["startTime"]:  # noqa: ASYNC110
                await asyncio.sleep(POLL_SECONDS)
    await asyncio.sleep(PARKED_SECONDS)
    return started


async def _time_calls(server: Server, answered: dict[str, Payload]) -> Figures:
    """A start follows each answer, so that as many runs wait at the end as at the beginning."""

    async def read_page() -> None:
        expect(len((await api.call(f"{APPROVALS}?limit={FEW_RUNS}"))["data"]), FEW_RUNS)

    answers, starts = [], []
    async with connected(server.port) as api:
        page = await _median_ms(read_page)
        for run, waiting in answered.items():
            answers.append(await _ms(_approve(api, run)))
            expect(await _results(api, run), [waiting])
            starts.append(await _ms(_start(api, "approval", waiting)))
    return {
        "ms for a page of approvals": page,
        "ms for an answer": statistics.median(answers),
        "ms for a start": statistics.median(starts),
    }


def _idle_percent(server: Server) -> float:
    process = psutil.Process(server.process.pid)
    time.sleep(PARKED_SECONDS)
    return process.cpu_percent(IDLE_SECONDS)


async def _call(server: Server, path: str, body: object = None) -> Any:
    async with connected(server.port) as api:
        return await api.call(path, body)


async def _approve(api: Connection, run: str) -> None:
    await api.call(f"/api/executions/{run}/nodes/n1/signal?name=go&decision=approve", {})


def _order(workflow_id: str, start: Payload) -> Payload:
    return {"sessionId": SESSION, "workflowId": workflow_id, "payload": start}


async def _start(api: Connection, workflow_id: str, start: Payload) -> str:
    answer = await api.call("/api/workflow/start", _order(workflow_id, start))
    return str(answer["data"]["executionId"])


async def _start_batch(api: Connection, workflow_id: str, batch: list[Payload]) -> list[str]:
    order = {"sessionId": SESSION, "workflowId": workflow_id, "payloads": batch}
    return list((await api.call("/api/workflow/start/batch", order))["data"]["executionIds"])


async def _run_in_batches(api: Connection, workflow_id: str, count: int) -> list[str]:
    """Each batch is sent once the one before has ended."""
    started = []
    for batch in batches(count):
        started += await _start_batch(api, workflow_id, batch)
        while (await api.call(f"{HISTORY}?status=RUNNING&limit=1"))["data"]:  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
    return started


async def _check(api: Connection, runs: list[str], steps: int) -> None:
    """Of very many runs, an even sample. The nth was started with the nth payload."""
    for n in range(0, len(runs), max(1, len(runs) // CHECKED_RUNS)):
        expect(await _results(api, runs[n]), [payload(n + steps)])


async def _results(api: Connection, run: str) -> list[Payload]:
    found: list[Payload] = []
    page = {"nextCursor": 0, "complete": False, "status": None}
    while not page["complete"]:
        page = await api.call(f"{_results_path(run)}?afterCursor={page['nextCursor']}")
        found += _payloads(page["events"])
    expect(page["status"], "SUCCESS")
    return found


def _results_path(run: str) -> str:
    return f"/api/sessions/{SESSION}/executions/{run}/results"


def _payloads(events: Any) -> list[Payload]:
    return [event["payload"] for event in events if event["kind"] == "RESULT"]


def _only_result(answer: Payload) -> Payload:
    expect(answer["data"].get("status"), "SUCCESS")
    (result,) = answer["data"]["results"]
    return dict(result)


async def _median_ms(read: Callable[[], Awaitable[None]]) -> float:
    return statistics.median([await _ms(read()) for _ in range(READS)])


async def _ms(call: Awaitable[object]) -> float:
    job = Job(1)
    await call
    return job.seconds() * 1000
