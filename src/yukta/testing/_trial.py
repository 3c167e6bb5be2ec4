"""Runs one case on an engine of its own, in memory and on virtual time."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from unittest.mock import patch

import attrs
import trio

from yukta import commands
from yukta.engine import Engine, Execution, running_engine
from yukta.graph import Registry
from yukta.model import UNFINISHED, Conflict, Invalid, Json, JsonObject, Problem, Status

from ._clock import VirtualClock
from ._plan import Address, Plan
from ._sandbox import Sandbox

_HORIZON = timedelta(days=400)


@attrs.frozen(kw_only=True)
class Trial:
    """What happened in one case. Nodes go by the names that a test file gives them."""

    status: Status
    error: str | None
    results: list[Json]  # Terminal by terminal, in the order of the workflow's nodes.
    statuses: Mapping[str, Status]
    inputs: Mapping[str, list[Json]]  # The payload of each call.
    options: Mapping[str, list[JsonObject]]  # For each call, those that the case asks about.
    elapsed: timedelta  # On the virtual clock.
    problems: list[Problem]


def try_out(plan: Plan) -> Trial:
    """Raises `Invalid` if the run could not be seen to its end."""
    with _environment(plan.case.env):
        return trio.run(_try_out, plan, clock=VirtualClock(plan.case.epoch))


async def _try_out(plan: Plan) -> Trial:
    case, subject, sandbox = plan.case, plan.subject, Sandbox(plan)
    settings = attrs.evolve(subject.settings, var={**subject.settings.var, **case.variables})
    async with running_engine(settings, Registry(subject.registry, sandbox.stand_in)) as engine:
        await engine.apply(subject.session)
        run = await engine.start(
            subject.session["sessionId"], plan.workflow_id, case.payload, metadata=case.metadata
        )
        await _see_through(engine, run, sandbox)
        if sandbox.spoiled_by is not None:
            raise Invalid(sandbox.spoiled_by)
        return await _observe(engine, run, sandbox)


async def _see_through(engine: Engine, run: Execution, sandbox: Sandbox) -> None:
    case = sandbox.plan.case
    limit = (_HORIZON + (case.stop_after or timedelta())).total_seconds()
    with sandbox.scope, trio.move_on_after(limit) as horizon, _cut_off(horizon, case.real_seconds):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(sandbox.signaller.serve, engine)
            if case.stop_after is not None:
                nursery.start_soon(_stop, engine, run, case.stop_after)
            await run.wait(limit=0)
            nursery.cancel_scope.cancel()
    if horizon.cancelled_caught:
        spent = f"{timedelta(seconds=round(trio.current_time()))} of virtual time"
        if trio.current_time() < limit:
            spent += f" and {case.real_seconds:g} `realSeconds`"
        tasks = (await engine.snapshot(run.id)).tasks
        busy = ", ".join(task.node_id for task in tasks if task.status in UNFINISHED)
        sandbox.give_up(
            f"the run had not ended after {spent}; still going: {busy}. "
            "If it is meant to go on, end it with `stopAfter`"
        )


async def _stop(engine: Engine, run: Execution, after: timedelta) -> None:
    await trio.sleep(after.total_seconds())
    with suppress(Conflict):  # It ended by itself at that very moment.
        await engine.command(run.id, commands.StopWorkflow())


async def _observe(engine: Engine, run: Execution, sandbox: Sandbox) -> Trial:
    plan, elapsed = sandbox.plan, timedelta(seconds=round(trio.current_time(), 3))
    snapshot = await engine.snapshot(run.id)
    latest = {workflow_id: [*ids][-1] for workflow_id, ids in sandbox.runs.items()}
    statuses = {
        plan.name(Address(workflow_id, task.node_id)): task.status
        for workflow_id, run_id in (latest | {plan.workflow_id: run.id}).items()
        for task in (await engine.snapshot(run_id)).tasks
    }
    doubles = {plan.name(address): double for address, double in sandbox.doubles.items()}
    return Trial(
        status=snapshot.status,
        error=snapshot.error,
        results=await _results(engine, run, plan),
        statuses=statuses,
        inputs={name: double.inputs for name, double in doubles.items()},
        options={name: double.options for name, double in doubles.items()},
        elapsed=elapsed,
        problems=list(sandbox.signaller.problems()),
    )


async def _results(engine: Engine, run: Execution, plan: Plan) -> list[Json]:
    """Terminals race one another, so the order in which results came would differ by run."""
    nodes = plan.subject.graphs[plan.workflow_id].workflow.nodes
    found: dict[str | None, list[Json]] = {node.node_id: [] for node in nodes}
    cursor, is_complete = 0, False
    while not is_complete:
        page = await engine.history.results(run.id, cursor)
        cursor, is_complete = page.next_cursor, page.complete
        for event in page.events:
            if event.kind == "RESULT":
                found[event.node_id].append(event.payload)
    return [payload for payloads in found.values() for payload in payloads]


@contextmanager
def _cut_off(scope: trio.CancelScope, real_seconds: float) -> Iterator[None]:
    """A deadline on the real clock, which Trio does not have here."""
    token = trio.lowlevel.current_trio_token()
    timer = threading.Timer(real_seconds, token.run_sync_soon, [scope.cancel])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def _environment(given: Mapping[str, str]) -> Iterator[None]:
    """Workflow variables come from the case alone, so that it gives one result on any machine."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("YUKTA_VAR_")}
    with patch.dict(os.environ, kept | dict(given), clear=True):
        yield
