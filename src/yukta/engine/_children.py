"""Child runs. One runs inside the call that made it, so it is stopped and recovered with it."""

import msgspec

from yukta.model import (
    BadInput,
    JsonObject,
    NotFound,
    Outcome,
    Status,
    copy_json,
    derived_id,
    new_id,
    reach,
    without_reserved_keys,
)

from ._clocks import Clock, ran_out
from ._context import CallContext
from ._continuation import Plan, continue_run, load_ended
from ._failures import Abandoned, replayed
from ._holds import spread_holds
from ._notes import Done, Spawned, Threw
from ._record import Ending
from ._run import Run
from ._state import Input, RunDetail
from ._stored import find_row, outcome_of, stored_ending

MAX_DEPTH = 5
MOST_RESULTS = 100_000


async def run_child(
    context: CallContext, workflow_id: str, payload: JsonObject, timeout: float
) -> Outcome:
    node, call = context.node, context.call
    note = node.ledger.find(call.ticket, context.name)
    if isinstance(note, Done):
        return msgspec.convert(copy_json(note.value), Outcome)
    if isinstance(note, Threw) and note.attempt == call.attempt:
        raise replayed(note)

    with context.waiting():
        if isinstance(note, Spawned):
            child_id, child = await _take_up(context, note)
        else:
            await call.wait_while_paused()
            child = await _spawn(context, workflow_id, payload)
            child_id = child.id
        ending = await _see_to_its_end(context, child, timeout) if isinstance(child, Run) else child
        outcome = await outcome_of(node.run.store, child_id, ending, MOST_RESULTS)
    if outcome.status in (Status.STOPPED, Status.CANCELLED) and node.abandons_waits:
        raise Abandoned
    if outcome.has_more:
        raise BadInput(f"Child run {child_id} has more than {MOST_RESULTS} results; aggregate them")
    context.keep(outcome)
    return outcome


async def _spawn(context: CallContext, workflow_id: str, payload: JsonObject) -> Run:
    parent = context.node.run
    depth = parent.record.detail.depth + 1
    if depth > MAX_DEPTH:
        raise BadInput(
            f"Workflows may call each other {MAX_DEPTH} deep, and {workflow_id} would be deeper"
        )
    graph, project_path = await parent.runtime.catalogue.prepare(context.session_id, workflow_id)
    own = context.node.stamper.clean(payload)
    start = without_reserved_keys(own)
    start |= {"yukta.depth": depth, "yukta.parentExecutionId": parent.id}
    origin = derived_id(f"{context.call_key}/{context.attempt}")
    detail = RunDetail(origin, project_path)
    child_id = derived_id(f"{origin}/{parent.id}")
    record = parent.runtime.new_record(
        child_id, context.session_id, graph, Input(start), detail, parent
    )
    return _begin(context, Run(parent.runtime, record, graph, parent))


async def _take_up(context: CallContext, note: Spawned) -> tuple[str, Run | Ending]:
    """The child of an earlier try: restored at boot, ended, or cut off with its parent."""
    parent, runtime = context.node.run, context.node.run.runtime
    if child := parent.children.get(note.execution_id):
        return child.id, child
    try:
        row = await find_row(runtime.store, note.execution_id)
    except NotFound:
        raise BadInput(f"Child run {note.execution_id} has been removed by retention") from None
    was_cut_off = row.status in (Status.ABORTED, Status.CANCELLED)
    if not was_cut_off:
        return row.id, await stored_ending(runtime.store, row)

    graph = await runtime.catalogue.graph(row.content_hash)
    recovering = note.repeat_doubts and row.status is Status.ABORTED
    plan = Plan(graph, recovering=recovering, repeats_doubts=note.repeat_doubts)
    continuation = await continue_run(
        runtime, await load_ended(runtime, row), new_id(), plan, parent
    )
    row.recovered_by = continuation.record.id
    runtime.store.runs.save(row)
    child = _begin(context, continuation.make_live(runtime, parent))
    return child.id, child


def _begin(context: CallContext, child: Run) -> Run:
    context.write(Spawned(child.id))
    child.record.move(Status.RUNNING)
    reach("child.started")
    return child


async def _see_to_its_end(context: CallContext, child: Run, timeout: float) -> Ending:
    child.caller = context.node
    spread_holds(child)
    with Clock(timeout, child.callers_clocks):
        await child.execute()
        reach("child.ended")
        return child.record.ending
    error = TimeoutError(
        ran_out(f"time for child run {child.id}", timeout, "the node's timeoutSeconds")
    )
    context.write(context.call.describe(error))
    raise error
