"""Child runs. One runs inside the call that made it, so it is stopped and recovered with it.

A child that did not succeed is never started anew. Whatever asks for it again continues it, or
takes the result of a repair that it has had by itself.
"""

import msgspec
import trio

from yukta.graph import OnDoubt
from yukta.model import (
    UNFINISHED,
    BadInput,
    Conflict,
    InDoubt,
    JsonObject,
    NotFound,
    Outcome,
    Status,
    copy_json,
    derived_id,
    digest,
    encode_json,
    reach,
    without_reserved_keys,
)
from yukta.store import RunRow

from ._call_counts import calls_of_child
from ._clocks import Clock, ran_out
from ._context import CallContext
from ._continuation import copy_run
from ._failures import Abandoned, may_retry, timed_out
from ._holds import spread_holds
from ._notes import ChildFailed, Done, Spawned
from ._record import Ending, decode_detail
from ._repair import Repair, plan_repair
from ._run import Run
from ._state import Input, RunDetail
from ._stored import find_row, load_ended, outcome_of, stored_ending

MAX_DEPTH = 5
MOST_RESULTS = 100_000


async def run_child(
    context: CallContext, workflow_id: str, payload: JsonObject, timeout: float
) -> Outcome:
    node, call = context.node, context.call
    note = node.ledger.find(call.ticket, context.name)
    if isinstance(note, Done):
        return msgspec.convert(copy_json(note.value), Outcome)
    if isinstance(note, ChildFailed) and (
        note.is_handled or not note.is_open or note.attempt == call.attempt
    ):
        return _failure(note)

    request = _Request(context, workflow_id, payload)
    with context.waiting():
        child = await request.child_for(note if isinstance(note, Spawned | ChildFailed) else None)
        if isinstance(child, Run):
            is_in_time, ending = await _execute(context, child, timeout), child.record.ending
        else:
            is_in_time, ending = True, await stored_ending(node.run.store, child)
        if not is_in_time:  # Noted at once, or a replay would take it for a child to continue.
            return _note_failure(request, _without_results(child.id, ending), ending, timeout)
        outcome = await outcome_of(node.run.store, child.id, ending, MOST_RESULTS)
    if outcome.status in (Status.STOPPED, Status.CANCELLED) and node.abandons_waits:
        raise Abandoned
    if outcome.has_more:
        raise BadInput(f"Child run {child.id} has more than {MOST_RESULTS} results; aggregate them")
    if outcome.status is not Status.SUCCESS:
        return _note_failure(request, outcome, ending)
    done = Done(outcome, _calls_of(ending), outcome.failed_messages)
    call.calls_made += done.calls
    call.failed_below += done.failed
    context.keep(done)
    return outcome


class _Request:
    """A call's wish for a child run."""

    def __init__(self, context: CallContext, workflow_id: str, payload: JsonObject) -> None:
        self.context = context
        self.digest = digest(encode_json([workflow_id, without_reserved_keys(payload)]).decode())
        self._workflow_id = workflow_id
        self._payload = payload
        self._parent = context.node.run
        self._runtime = context.node.run.runtime

    async def child_for(self, note: Spawned | ChildFailed | None) -> Run | RunRow:
        """A child to execute, or one that has ended and whose outcome stands."""
        context, call = self.context, self.context.call
        if isinstance(note, Spawned) and (child := self._parent.children.get(note.execution_id)):
            return child  # It was restored at boot.
        order = self._order_from(note) if note else self._take_over_from_another_step()
        await call.steps.begin(context.name, acts=order is None)
        await call.wait_while_paused()
        try:
            return await (self._take_up(order) if order else self._spawn())
        except (Conflict, NotFound) as refusal:
            if order is None:
                raise
            raise BadInput(f"Child run {order.execution_id} cannot go on. {refusal}") from refusal

    def _order_from(self, note: Spawned | ChildFailed) -> Spawned:
        if isinstance(note, Spawned):
            return note
        # A policy that would repeat a doubt of the node's own repeats those of its child.
        repeats = note.attempt > 0 and may_retry(self.context.node.vertex.policy, InDoubt())
        return Spawned(note.execution_id, repeats, note.request, retry=True)

    def _take_over_from_another_step(self) -> Spawned | None:
        """An agent or a loop in a plugin may ask again, as a new step, for a child that failed."""
        call, ledger = self.context.call, self.context.node.ledger
        for name, note in ledger.steps(call.ticket):
            if isinstance(note, ChildFailed) and note.request == self.digest and note.is_open:
                ledger.write(
                    call.ticket, name, msgspec.structs.replace(note, is_open=False, calls=0)
                )
                call.steps.count_as_visited(name)
                order = Spawned(note.execution_id, request=self.digest, retry=True)
                self.context.write(order)
                return order
        return None

    async def _spawn(self) -> Run:
        context, parent, runtime = self.context, self._parent, self._runtime
        depth = parent.record.detail.depth + 1
        if depth > MAX_DEPTH:
            raise BadInput(
                f"Workflows may call each other {MAX_DEPTH} deep, and {self._workflow_id} would "
                "be deeper"
            )
        graph, project_path = await runtime.catalogue.prepare(context.session_id, self._workflow_id)
        start = without_reserved_keys(self._payload)
        start |= {"yukta.depth": depth, "yukta.parentExecutionId": parent.id}
        origin = derived_id(f"{context.call_key}/{context.attempt}")
        detail = RunDetail(origin, project_path)
        child_id = derived_id(f"{origin}/{parent.id}")
        record = runtime.new_record(
            child_id, context.session_id, graph, Input(start), detail, parent
        )
        return self._begin(Run(runtime, record, graph, parent).go_live(), self.digest)

    async def _take_up(self, order: Spawned) -> Run | RunRow:
        """Go on with the newest run of the child's chain."""
        runtime = self._runtime
        while True:
            async with runtime.run_turns.take(order.execution_id):
                await runtime.store.confirm()  # A command may just have continued it.
                active = runtime.unfinished(order.execution_id)
                row = active.row if active else await find_row(runtime.store, order.execution_id)
                if row.status not in UNFINISHED and row.continued_by is None:
                    is_cut_off = row.status in (Status.ABORTED, Status.CANCELLED)
                    goes_on = is_cut_off or (order.retry and row.status is not Status.SUCCESS)
                    return await self._continue(row, order) if goes_on else row
            if row.continued_by is not None:
                self._parent.resolve_doubts(
                    [d.call_key for d in decode_detail(row.detail).in_doubt]
                )
                order = Spawned(row.continued_by, request=order.request, retry=order.retry)
                self.context.write(order)
            elif active is not None:
                with self.context.node.interruptible():
                    await active.ending.known.wait()

    async def _continue(self, row: RunRow, order: Spawned) -> Run:
        runtime, node = self._runtime, self.context.node
        old = await load_ended(runtime, row)
        if order.is_edited and order.request != self.digest:
            if not (old.detail.in_doubt or await calls_of_child(runtime, row.id)):
                return await self._spawn()
            if row.workflow_id != self._workflow_id:
                raise Conflict(f"It has made calls, so {self._workflow_id} cannot take its place")
            node.log("WARN", f"Child run {row.id} has made calls, so it keeps its old payload")
        repeats = order.repeat_doubts and node.vertex.policy.on_doubt is OnDoubt.ABORT
        repair = Repair(
            latest=order.latest, settlements=order.settlements, repeats="all" if repeats else "none"
        )
        child = await copy_run(
            runtime, await plan_repair(runtime, old, repair), repair, self._parent
        )
        old.hand_over_to(child.record)
        child.go_live().pick_up()
        return self._begin(child, order.request)

    def _begin(self, child: Run, request: str) -> Run:
        self.context.write(Spawned(child.id, request=request))
        child.record.move(Status.RUNNING)
        reach("child.started")
        return child


async def _execute(context: CallContext, child: Run, timeout: float) -> bool:
    """Say whether it ended in time."""
    child.caller = context.node
    spread_holds(child)
    with Clock(timeout, child.callers_clocks) as clock:
        await child.execute()
    if not child.record.has_ended:  # The engine is halting, and the child is suspended.
        await trio.sleep_forever()
    reach("child.ended")
    return not clock.ran_out


def _note_failure(
    request: _Request, outcome: Outcome, ending: Ending, timeout: float | None = None
) -> Outcome:
    context, child_id = request.context, outcome.execution_id
    why = timeout and ran_out(
        f"time for child run {child_id}", timeout, "the node's timeoutSeconds"
    )
    spawned = context.node.ledger.find(context.call.ticket, context.name)
    asked_for = spawned.request if isinstance(spawned, Spawned | ChildFailed) else request.digest
    note = ChildFailed(
        child_id, asked_for, context.attempt, outcome, _calls_of(ending), why or None
    )
    context.write(note)
    context.call.doubts += outcome.in_doubt
    return _failure(note)


def _failure(note: ChildFailed) -> Outcome:
    if note.timeout is not None:
        raise timed_out(note.timeout, note.outcome.in_doubt)
    return msgspec.convert(copy_json(note.outcome), Outcome)


def _without_results(execution_id: str, ending: Ending) -> Outcome:
    status, in_doubt = ending.status or Status.CANCELLED, bool(ending.doubts)
    return Outcome(execution_id=execution_id, status=status, results=[], in_doubt=in_doubt)


def _calls_of(ending: Ending) -> int:
    return sum(state.calls for state in ending.states.values())
