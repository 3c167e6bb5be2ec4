"""Tools that start runs and read them."""

import resource
import sys
from collections import Counter
from typing import Annotated

from msgspec import Meta, structs

from yukta import service
from yukta.engine import Approval, NodeOutput, Results, RunSummary, Snapshot
from yukta.model import Invalid, Json, JsonObject, Status, now
from yukta.service import Invocation, PluginSummary, RunQuery, ServerSummary, View

from ._tool import AfterCursor, Cursor, ExecutionId, Limit, NodeId, SessionId, WorkflowId, tool

_RECENT_RUNS = 20
_FILTERS = ("sessions", "executions", "plugins", "health")


class Started(View, frozen=True, kw_only=True):
    """All but `executionId` are there only if the run ended within `waitSeconds`."""

    execution_id: str
    status: Status | None = None
    results: list[Json] | None = None
    has_more: bool | None = None
    error: str | None = None


class RunList(View, frozen=True, kw_only=True):
    executions: list[RunSummary]
    next_cursor: str | None = None


class ApprovalList(View, frozen=True, kw_only=True):
    session_id: str
    approvals: list[Approval]
    next_cursor: str | None = None


class SessionActivity(View, frozen=True, kw_only=True):
    session_id: str
    active_executions: int


class Health(View, frozen=True, kw_only=True):
    uptime_seconds: int
    peak_memory_bytes: int
    store_available: bool


class ServerStatus(View, frozen=True, kw_only=True):
    active_sessions: list[SessionActivity] | None = None
    plugin_registry: list[PluginSummary] | None = None
    system_health: Health | None = None
    recent_executions: list[RunSummary] | None = None


class ServerList(View, frozen=True, kw_only=True):
    servers: list[ServerSummary]


@tool(service.start_run, "adds", runs_nodes=True)
async def start_workflow(
    call: Invocation,
    *,
    session_id: SessionId,
    workflow_id: WorkflowId,
    payload: Annotated[JsonObject, Meta(description="What API_TRIGGER emits")] | None = None,
    idempotency_key: Annotated[str, Meta(description="A repeat with this key gives the first run")]
    | None = None,
    wait_seconds: Annotated[
        float, Meta(ge=0, le=300, description="How long to wait for the end")
    ] = 0,
) -> Started:
    """Start a run. If it ends within `waitSeconds`, the answer has its status and results."""
    started = await service.start_run(
        call,
        session_id=session_id,
        workflow_id=workflow_id,
        payload=payload,
        idempotency_key=idempotency_key,
        wait=wait_seconds,
    )
    return Started(**structs.asdict(started))


@tool(service.get_run)
async def get_workflow_status(
    call: Invocation, *, session_id: SessionId, execution_id: ExecutionId
) -> Snapshot:
    """Read the status of a run and of each node. A failed node says why in `metadata.error`."""
    return await service.get_run(call, session_id=session_id, execution_id=execution_id)


@tool(service.get_results)
async def get_execution_result(
    call: Invocation,
    *,
    session_id: SessionId,
    execution_id: ExecutionId,
    after_cursor: AfterCursor = 0,
    limit: Limit = 10_000,
) -> Results:
    """Read a run's output: each message that reached a terminal. `complete` says that is all."""
    return await service.get_results(
        call,
        session_id=session_id,
        execution_id=execution_id,
        after_cursor=after_cursor,
        limit=limit,
    )


@tool(service.get_node_output)
async def get_node_output(
    call: Invocation,
    *,
    session_id: SessionId,
    execution_id: ExecutionId,
    node_id: NodeId,
    after_cursor: AfterCursor = 0,
    limit: Limit = 100,
) -> NodeOutput:
    """Read the messages that a node emitted. To see what a failed node got, read its parent's."""
    return await service.get_node_output(
        call,
        session_id=session_id,
        execution_id=execution_id,
        node_id=node_id,
        after_cursor=after_cursor,
        limit=limit,
    )


@tool(service.list_history)
async def get_workflow_history(
    call: Invocation,
    *,
    session_id: SessionId,
    workflow_id: WorkflowId | None = None,
    status: Status | None = None,
    unresolved: Annotated[
        bool, Meta(description="Whether a run still needs a repair or a dismissal")
    ]
    | None = None,
    parent_execution_id: Annotated[str, Meta(description="Only the child runs of this run")]
    | None = None,
    limit: Limit = 500,
    cursor: Cursor | None = None,
) -> RunList:
    """List a session's runs, newest first."""
    query = RunQuery(
        workflow_id=workflow_id,
        status=status,
        unresolved=unresolved,
        parent_execution_id=parent_execution_id,
    )
    page = await service.list_history(
        call, session_id=session_id, query=query, limit=limit, cursor=cursor
    )
    return RunList(executions=page.items, next_cursor=page.next_cursor)


@tool(service.list_approvals)
async def list_pending_approvals(
    call: Invocation, *, session_id: SessionId, cursor: Cursor | None = None
) -> ApprovalList:
    """List the messages that wait for a signal, oldest first. signal_node answers one."""
    page = await service.list_approvals(call, session_id=session_id, cursor=cursor)
    return ApprovalList(session_id=session_id, approvals=page.items, next_cursor=page.next_cursor)


@tool(service.list_runs)
async def get_control_bus_status(
    call: Invocation,
    *,
    filter_type: Annotated[str, Meta(description=f"Only one of: {', '.join(_FILTERS)}")]
    | None = None,
) -> ServerStatus:
    """Survey the server: active runs by session, node types, health and the 20 newest runs."""
    word = (filter_type or "").strip().lower()
    if word and word not in _FILTERS:
        raise Invalid(
            f"Unsupported filter: {filter_type}. Valid filters: {', '.join(_FILTERS)}; "
            "omit the filter for the full status."
        )
    wanted = [word] if word else _FILTERS
    return ServerStatus(
        active_sessions=await _activity(call) if "sessions" in wanted else None,
        plugin_registry=await service.list_plugins(call) if "plugins" in wanted else None,
        system_health=_health(call) if "health" in wanted else None,
        recent_executions=await service.list_runs(call, limit=_RECENT_RUNS)
        if "executions" in wanted
        else None,
    )


@tool(service.list_servers)
async def list_servers(call: Invocation) -> ServerList:
    """List the server processes that share the store, oldest first. Any of them takes any call."""
    return ServerList(servers=await service.list_servers(call))


async def _activity(call: Invocation) -> list[SessionActivity]:
    """The busiest first, and then a page of the idle ones."""
    counts = Counter(dict.fromkeys((await service.list_sessions(call)).items, 0))
    counts.update(await call.engine.store.runs.count_unfinished())
    return [
        SessionActivity(session_id=name, active_executions=count)
        for name, count in counts.most_common()
    ]


def _health(call: Invocation) -> Health:
    unit = 1 if sys.platform == "darwin" else 1024
    return Health(
        uptime_seconds=int(now() - call.service.started_at),
        peak_memory_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit,
        store_available=call.engine.store.outage is None,
    )
