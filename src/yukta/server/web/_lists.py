"""The pages that list things."""

from contextlib import suppress
from datetime import datetime
from typing import Any

from yukta import service as ops
from yukta.engine import RunSummary
from yukta.model import NotFound, Status
from yukta.service import Paged, RunQuery

from ._visit import Page, Visit

INBOX_SIZE = 100

_SESSIONS_AT_ONCE = 20
_RUNS_AT_ONCE = 50
_RECENT_RUNS = 10


async def home(visit: Visit, cursor: str | None = None) -> Page:
    ids = await _session_ids(visit, _SESSIONS_AT_ONCE, cursor)
    sessions = []
    for session_id in ids.items:
        with suppress(NotFound):  # Deleted meanwhile, or named by a key before it was made.
            sessions.append(await _session(visit, session_id))
    runs = None
    if visit.may(ops.list_runs):
        runs = await ops.list_runs(visit.call, limit=_RECENT_RUNS)
    return Page("home.html", {"sessions": sessions, "next_cursor": ids.next_cursor, "runs": runs})


async def session(visit: Visit, session_id: str) -> Page:
    runs = await ops.list_history(visit.call, session_id=session_id, limit=_RECENT_RUNS)
    context = {**await _session(visit, session_id), "runs": runs.items}
    if visit.may(ops.delete_session):
        context["contents"] = await ops.count_session_contents(visit.call, session_id=session_id)
    return Page("session.html", context)


async def session_named_new(visit: Visit) -> Page:
    return await session(visit, "new")


async def approvals(visit: Visit) -> Page:
    """Every page is given the inbox, for the count in its menu."""
    return Page("approvals.html", {"most": INBOX_SIZE})


async def history(
    visit: Visit,
    session_id: str | None = None,
    workflow_id: str | None = None,
    status: Status | None = None,
    text: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    unresolved: bool = False,
    parent_execution_id: str | None = None,
    cursor: str | None = None,
) -> Page:
    call, sessions = visit.call, (await _session_ids(visit, 1000)).items
    query = RunQuery(
        workflow_id=workflow_id,
        status=status,
        text=text,
        since=since,
        until=until,
        unresolved=unresolved or None,
        parent_execution_id=parent_execution_id,
    )
    if not visit.may(ops.list_all_history):
        session_id = session_id or next(iter(sessions), None)
    runs: Paged[RunSummary]
    if session_id is None:
        runs = await ops.list_all_history(call, query=query, limit=_RUNS_AT_ONCE, cursor=cursor)
    else:
        runs = await ops.list_history(
            call, session_id=session_id, query=query, limit=_RUNS_AT_ONCE, cursor=cursor
        )
    filters = {
        "sessionId": session_id,
        "workflowId": workflow_id,
        "status": status,
        "text": text,
        "unresolved": "true" if unresolved else None,
        "parentExecutionId": parent_execution_id,
        "since": since and since.isoformat(),
        "until": until and until.isoformat(),
    }
    context = {"runs": runs, "sessions": sessions, "filters": filters, "cursor": cursor}
    return Page("history.html", context)


async def plugins(visit: Visit, type: str | None = None) -> Page:
    """One node type, or all of them."""
    if type is not None:
        return Page("plugin.html", {"plugin": await ops.get_plugin(visit.call, type=type)})
    names = sorted(each.type for each in await ops.list_plugins(visit.call))
    details = [await ops.get_plugin(visit.call, type=name) for name in names]
    return Page("plugins.html", {"plugins": details})


async def control(visit: Visit) -> Page:
    context = {
        "info": await ops.get_info(visit.call),
        "limits": await ops.get_limits(visit.call),
        "supervisors": await ops.list_supervisors(visit.call),
        "workers": await ops.list_workers(visit.call),
        "audit": await ops.list_audit(visit.call),
    }
    return Page("control.html", context)


async def _session(visit: Visit, session_id: str) -> dict[str, Any]:
    return {
        "session": await ops.get_session(visit.call, session_id=session_id),
        "workflows": await ops.list_workflows(visit.call, session_id=session_id),
    }


async def _session_ids(visit: Visit, limit: int, cursor: str | None = None) -> Paged[str]:
    if (own := visit.call.caller.sessions) is not None:
        return Paged(sorted(own), None)
    return await ops.list_sessions(visit.call, limit=limit, cursor=cursor)
