"""Steering runs, the limits on them, and the record of who did so."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated

import trio
from msgspec import Meta, structs

from yukta import commands
from yukta.engine import CallCounts, Limits
from yukta.model import Conflict, Forbidden, Json, JsonObject, NotFound, Status, StopMode, iso_time
from yukta.store import RunFilter, RunRow

from ._access import Role
from ._operation import Reach, View, operation
from ._paging import bounded
from ._service import Invocation
from ._starts import Runs

_COMMANDS_AT_ONCE = 32


class Steered(View, frozen=True, kw_only=True):
    """The run that a command acted on or, if it made one, the new run."""

    execution_id: str


class Repaired(View, frozen=True, kw_only=True):
    """The new run. A dry run makes none: it gives the run that was named, and `calls`."""

    execution_id: str
    calls: CallCounts | None = None


class AuditedCommand(View, frozen=True, kw_only=True):
    """One command. `reason` says why it was refused."""

    time: str
    execution_id: str
    command: str
    actor: str | None = None
    applied: bool
    reason: str | None = None


class LastHeartbeat(View, frozen=True, kw_only=True):
    """When a node last said that it was alive."""

    session_id: str
    workflow_id: str
    node_id: str
    execution_id: str
    timestamp: str


class NodeReply(View, frozen=True, kw_only=True):
    """What a node answered."""

    execution_id: str
    payload: Json


@operation(Role.OPERATOR, Reach.RUN)
async def send_command(
    call: Invocation, *, execution_id: str, command: commands.Command, session_id: str | None = None
) -> Steered:
    """Steer a run. The answer comes once the command is applied and stored."""
    if isinstance(command, commands.ServerCommand | commands.TellNode):
        raise Forbidden(f"{command.audit_name} has an operation of its own, for administrators")
    run = await call.engine.command(execution_id, command, call.caller.actor)
    return Steered(execution_id=run.id)


@operation(Role.OPERATOR, Reach.RUN)
async def repair_run(
    call: Invocation,
    *,
    execution_id: str,
    command: commands.Command,
    dry_run: bool = False,
    session_id: str | None = None,
) -> Repaired:
    """Retry, recover or restart a run. A dry run only counts the calls that it keeps or repeats."""
    if dry_run:
        calls = await call.engine.dry_run(execution_id, command)
        return Repaired(execution_id=execution_id, calls=calls)
    steered = await send_command(call, execution_id=execution_id, command=command)
    return Repaired(execution_id=steered.execution_id)


@operation(Role.OPERATOR, Reach.SESSION)
async def stop_workflow(
    call: Invocation,
    *,
    session_id: str,
    workflow_id: str,
    mode: StopMode = StopMode.DRAIN,
    reason: str | None = None,
) -> Runs:
    """Stop every unfinished run of a workflow. It is refused if reviewers veto them all."""
    active = await _active_runs(call, session_id, workflow_id)
    if not active:
        await call.engine.catalogue.current(session_id, workflow_id)
    stopped: set[str] = set()
    vetoes: list[Forbidden] = []

    async def stop(execution_id: str) -> None:
        try:
            with suppress(Conflict):  # It has ended meanwhile.
                await call.engine.command(
                    execution_id, commands.StopWorkflow(mode, reason), call.caller.actor
                )
                stopped.add(execution_id)
        except Forbidden as veto:
            vetoes.append(veto)

    # The queued go first, so that none takes a freed slot.
    queued = [row.id for row in active if row.status is Status.QUEUED]
    others = [row.id for row in active if row.status is not Status.QUEUED]
    await _for_each(stop, queued)
    await _for_each(stop, others)
    if vetoes and not stopped:
        raise vetoes[-1]
    return Runs(execution_ids=[row.id for row in active if row.id in stopped])


@operation(Role.VIEWER, Reach.SERVER)
async def get_limits(call: Invocation) -> Limits:
    """Read the caps on active runs."""
    return call.engine.limits


@operation(Role.ADMIN, Reach.SERVER)
async def set_limits(call: Invocation, *, command: commands.SetLimits) -> Limits:
    """Change the caps on active runs; 0 lifts one. Lowering a cap stops nothing."""
    return await call.engine.set_limits(command, call.caller.actor)


@operation(Role.VIEWER, Reach.SERVER)
async def list_audit(
    call: Invocation, *, limit: int = 100, execution_id: str | None = None
) -> list[AuditedCommand]:
    """List the newest commands, applied or refused."""
    entries = await call.engine.store.audit.newest(bounded(limit, 100, 500), execution_id)
    return [
        AuditedCommand(**{**structs.asdict(entry), "time": iso_time(entry.time)})
        for entry in entries
    ]


@operation(Role.VIEWER, Reach.SERVER)
async def list_beating_nodes(call: Invocation, *, workflow_id: str | None = None) -> list[str]:
    """List the ids of the nodes that have sent a heartbeat since the server started."""
    return sorted({beat.node_id for beat in await call.service.tallies.heartbeats(workflow_id)})


@operation(Role.VIEWER, Reach.SERVER)
async def get_heartbeat(
    call: Invocation, *, workflow_id: str, node_id: str, session_id: str | None = None
) -> LastHeartbeat:
    """Read a node's last heartbeat, from any session unless one is named."""
    beats = [
        beat
        for beat in await call.service.tallies.heartbeats(workflow_id)
        if beat.node_id == node_id and session_id in (None, beat.session_id)
    ]
    if not beats:
        raise NotFound(f"No heartbeat has come from node {node_id} of workflow {workflow_id}")
    newest = max(beats, key=lambda beat: beat.time)
    return LastHeartbeat(
        session_id=newest.session_id,
        workflow_id=workflow_id,
        node_id=node_id,
        execution_id=newest.execution_id,
        timestamp=iso_time(newest.time),
    )


@operation(Role.ADMIN, Reach.SERVER)
async def tell_node(
    call: Invocation,
    *,
    workflow_id: str,
    node_id: str,
    body: Annotated[JsonObject, Meta(min_length=1, max_length=100)],
    session_id: str | None = None,
) -> NodeReply:
    """Hand an object to a node of the workflow's newest active run. Its type gives it meaning."""
    active = await _active_runs(call, session_id, workflow_id, limit=1)
    if not active:
        raise NotFound(f"The workflow {workflow_id} has no active run")
    newest = active[0].id
    reply = await call.engine.tell(newest, commands.TellNode(node_id, body), call.caller.actor)
    return NodeReply(execution_id=newest, payload=reply)


async def _for_each(command: Callable[[str], Awaitable[None]], execution_ids: list[str]) -> None:
    """Many at once, so that they share commits. The first error ends them all."""
    remaining = iter(execution_ids)

    async def work() -> None:
        for execution_id in remaining:
            await command(execution_id)

    try:
        async with trio.open_nursery() as nursery:
            for _ in execution_ids[:_COMMANDS_AT_ONCE]:
                nursery.start_soon(work)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


async def _active_runs(
    call: Invocation, session_id: str | None, workflow_id: str, limit: int | None = None
) -> list[RunRow]:
    """Newest first."""
    store = call.engine.store
    await store.confirm()
    wanted = RunFilter(session_id=session_id, workflow_id=workflow_id)
    return await store.runs.unfinished(wanted, limit)
