"""A workflow's page: its graph, with or without a run, and the panel beside it."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from yukta import service as ops
from yukta.engine import RecordedMessage, ResultEvent, Snapshot
from yukta.model import FAILED, NotFound, Workflow

from ._drawings import Box, Drawing
from ._links import workflow_url
from ._marks import marks_of, state_of
from ._visit import Page, Redirect, Visit

_RUNS_AT_ONCE = 25
_MESSAGES_AT_ONCE = 20
_RESULTS_SEARCHED = 2000


class Messages(NamedTuple):
    """A page of a node's output or a run's results, and where the pages around it begin."""

    items: list[RecordedMessage] | list[ResultEvent]
    total: int
    earlier: int | None
    later: int | None
    last: int | None


async def workflow(
    visit: Visit,
    session_id: str,
    workflow_id: str,
    exec: str | None = None,
    node: str | None = None,
    tab: str | None = None,
    after: Annotated[int, Meta(ge=0, le=2**53)] = 0,
) -> Page:
    call, run = visit.call, None
    context: dict[str, Any] = {"session_id": session_id, "workflow_id": workflow_id}
    if exec is None:
        drawing = await _current(visit, session_id, workflow_id)
        schedules = await ops.list_schedules(call, session_id=session_id)
        context["schedule"] = {each.workflow_id: each for each in schedules}.get(workflow_id)
    else:
        run = await ops.get_run(call, execution_id=exec, session_id=session_id)
        if run.workflow_id != workflow_id:
            raise NotFound(f"Execution {exec} is a run of {run.workflow_id}, not of {workflow_id}")
        read = partial(ops.get_run_definition, call, execution_id=exec)
        drawing = await visit.drawings.saved(call, run.definition_version, read)
        waits = await ops.list_run_approvals(call, execution_id=exec)
        context |= {"marks": marks_of(run, waits), "state": state_of(run), "open_waits": waits}
    box = drawing.boxes.get(node or "")
    if run and box and run.task(box.node.node_id).status in FAILED:
        context["is_edited"] = await _is_edited(visit, run, box)
    tabs = _tabs(run, box)
    tab = tab if tab in tabs else tabs[0]
    context |= {"run": run, "drawing": drawing, "box": box, "tabs": tabs, "tab": tab}
    if tab == "runs":
        context["runs"] = await ops.list_workflow_runs(
            call, session_id=session_id, workflow_id=workflow_id, limit=_RUNS_AT_ONCE
        )
    elif run and box and tab == "output":
        context["messages"] = await _output(visit, run, box.node.node_id, after)
    elif run and tab == "results":
        context["messages"] = await _results(visit, run, drawing, box, after)
    elif box and tab == "options":
        context["plugin"] = None
        with suppress(NotFound):
            context["plugin"] = await ops.get_plugin(call, type=box.node.type)
    return Page("workflow.html", context)


async def find_run(visit: Visit, execution_id: str) -> Redirect:
    """For links that know only the id."""
    run = await ops.get_run(visit.call, execution_id=execution_id)
    return Redirect(workflow_url(run.session_id, run.workflow_id, exec=execution_id))


async def _is_edited(visit: Visit, run: Snapshot, box: Box) -> bool:
    """Whether the node has been changed since the run started."""
    with suppress(NotFound):
        current = await ops.get_workflow(
            visit.call, session_id=run.session_id, workflow_id=run.workflow_id
        )
        return box.node not in current.nodes
    return False


def _tabs(run: Snapshot | None, box: Box | None) -> tuple[str, ...]:
    if run is None:
        return ("options",) if box else ("runs",)
    if box is None:
        return ("timeline", "results", "log", "runs")
    return ("results" if box.category == "TERMINAL" else "output", "options", "log")


async def _current(visit: Visit, session_id: str, workflow_id: str) -> Drawing:
    current = await ops.get_workflow(visit.call, session_id=session_id, workflow_id=workflow_id)

    async def read() -> Workflow:
        return current

    return await visit.drawings.saved(visit.call, current.content_hash(), read)


async def _output(visit: Visit, run: Snapshot, node_id: str, after: int) -> Messages:
    output = await ops.get_node_output(
        visit.call,
        execution_id=run.execution_id,
        node_id=node_id,
        after_cursor=after,
        limit=_MESSAGES_AT_ONCE,
    )
    total = run.task(node_id).metadata["emitted"]
    return _stretch(output.messages, total, after, output.next_cursor, total)


async def _results(
    visit: Visit, run: Snapshot, drawing: Drawing, box: Box | None, after: int
) -> Messages:
    """All terminals share one sequence, so the results of one are searched for."""
    results = await ops.get_results(
        visit.call, execution_id=run.execution_id, after_cursor=after, limit=_RESULTS_SEARCHED
    )
    terminals = [task for task in run.tasks if drawing.boxes[task.node_id].category == "TERMINAL"]
    counts = {task.node_id: task.metadata["received"] for task in terminals}
    wanted = [box.node.node_id] if box else counts
    found = [each for each in results.events if each.kind == "RESULT" and each.node_id in wanted]
    following = results.next_cursor
    if len(found) > _MESSAGES_AT_ONCE:
        following = found[_MESSAGES_AT_ONCE].sequence
    end = sum(counts.values()) + sum(task.end_time is not None for task in terminals)
    total = sum(counts[name] for name in wanted)
    return _stretch(found[:_MESSAGES_AT_ONCE], total, after, following, end)


def _stretch(
    items: list[RecordedMessage] | list[ResultEvent],
    total: int,
    start: int,
    following: int,
    end: int,
) -> Messages:
    earlier = max(0, start - _MESSAGES_AT_ONCE) if start else None
    if following >= end or following == start:
        return Messages(items, total, earlier, None, None)
    return Messages(items, total, earlier, following, max(following, end - _MESSAGES_AT_ONCE))
