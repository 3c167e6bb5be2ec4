"""Reading runs. Given a `session_id` beside a run's id, the run must belong to that session."""

from datetime import UTC, datetime
from functools import partial

from msgspec import Struct, structs

from yukta.engine import Approval, Log, NodeOutput, Results, RunSummary, Snapshot
from yukta.model import Status
from yukta.store import RunFilter

from ._access import Role
from ._operation import Reach, operation
from ._paging import PAGE_SIZE, Paged, Position, bounded, page_by_cursor
from ._service import Invocation

_MOST_EVENTS = 10_000
_MOST_LINES = 5000


class RunQuery(Struct, frozen=True, kw_only=True):
    """Conditions that must all hold. `text` is part of the id, and a time with no zone is UTC."""

    workflow_id: str | None = None
    status: Status | None = None
    text: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    unresolved: bool | None = None
    parent_execution_id: str | None = None

    def within(self, session_id: str | None) -> RunFilter:
        # Times are shown cut to the millisecond, and a bound copied from one must include its run.
        return RunFilter(
            session_id=session_id,
            workflow_id=self.workflow_id,
            status=self.status,
            text=self.text,
            unresolved=self.unresolved,
            parent_id=self.parent_execution_id,
            since=_seconds(self.since, -0.000_000_5),
            until=_seconds(self.until, 0.000_999_5),
        )


_ANY_RUN = RunQuery()


@operation(Role.VIEWER, Reach.RUN)
async def get_run(
    call: Invocation, *, execution_id: str, session_id: str | None = None
) -> Snapshot:
    """Read the status of a run and of each of its nodes."""
    return await call.engine.snapshot(execution_id)


@operation(Role.VIEWER, Reach.SERVER)
async def list_runs(
    call: Invocation, *, session_id: str | None = None, query: RunQuery = _ANY_RUN, limit: int = 100
) -> list[RunSummary]:
    """List the newest runs of all sessions."""
    return (await _page_of_runs(call, session_id, query, bounded(limit, 100))).items


@operation(Role.VIEWER, Reach.SERVER)
async def list_all_history(
    call: Invocation, *, query: RunQuery, limit: int, cursor: str | None = None
) -> Paged[RunSummary]:
    """List the runs of all sessions, newest first."""
    return await _page_of_runs(call, None, query, limit, cursor)


@operation(Role.VIEWER, Reach.SESSION)
async def list_history(
    call: Invocation,
    *,
    session_id: str,
    query: RunQuery = _ANY_RUN,
    limit: int = PAGE_SIZE,
    cursor: str | None = None,
) -> Paged[RunSummary]:
    """List a session's runs, newest first."""
    await call.engine.catalogue.session(session_id)
    return await _page_of_runs(call, session_id, query, limit, cursor)


@operation(Role.VIEWER, Reach.SESSION)
async def list_workflow_runs(
    call: Invocation,
    *,
    session_id: str,
    workflow_id: str,
    query: RunQuery = _ANY_RUN,
    limit: int = PAGE_SIZE,
    cursor: str | None = None,
) -> Paged[RunSummary]:
    """List a workflow's runs, newest first."""
    query = structs.replace(query, workflow_id=workflow_id)
    page = await list_history(call, session_id=session_id, query=query, limit=limit, cursor=cursor)
    if not page.items and cursor is None:
        await call.engine.catalogue.current(session_id, workflow_id)  # A removed one has history.
    return page


@operation(Role.VIEWER, Reach.SESSION)
async def list_approvals(
    call: Invocation, *, session_id: str, limit: int = PAGE_SIZE, cursor: str | None = None
) -> Paged[Approval]:
    """List the open waits for a signal, oldest first."""
    await call.engine.catalogue.session(session_id)
    read = partial(call.engine.history.approvals_with_cursors, session_id, after=cursor)
    return await page_by_cursor(read, limit)


@operation(Role.VIEWER, Reach.RUN)
async def get_results(
    call: Invocation,
    *,
    execution_id: str,
    session_id: str | None = None,
    after_cursor: Position = 0,
    limit: int = _MOST_EVENTS,
) -> Results:
    """Read what reached a run's terminals."""
    return await call.engine.history.results(
        execution_id, after_cursor, bounded(limit, _MOST_EVENTS, _MOST_EVENTS)
    )


@operation(Role.VIEWER, Reach.RUN)
async def get_log(
    call: Invocation,
    *,
    execution_id: str,
    session_id: str | None = None,
    after_cursor: Position = 0,
    limit: int = _MOST_LINES,
) -> Log:
    """Read a run's log."""
    return await call.engine.history.log(
        execution_id, after_cursor, bounded(limit, _MOST_LINES, _MOST_LINES)
    )


@operation(Role.VIEWER, Reach.RUN)
async def get_node_output(
    call: Invocation,
    *,
    execution_id: str,
    node_id: str,
    session_id: str | None = None,
    after_cursor: Position = 0,
    limit: int = 100,
) -> NodeOutput:
    """Read the messages that a node emitted."""
    return await call.engine.history.output(
        execution_id, node_id, after_cursor, bounded(limit, 100)
    )


async def _page_of_runs(
    call: Invocation, session_id: str | None, query: RunQuery, limit: int, cursor: str | None = None
) -> Paged[RunSummary]:
    read = partial(call.engine.history.runs_with_cursors, query.within(session_id), after=cursor)
    return await page_by_cursor(read, limit)


def _seconds(moment: datetime | None, margin: float) -> float | None:
    if moment is None:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() + margin
