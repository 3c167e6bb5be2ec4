"""Child runs: a new one, or one that goes on from a child that did not succeed.

A child executes inside the call that asked for it, so it is stopped and recovered with that call.
"""

import trio

from yukta.engine.journal import (
    ChildStarted,
    Input,
    RunDetail,
    decode_detail,
    outcome_of,
    stored_ending,
)
from yukta.engine.node import ChildRequest, ChildResult, LiveNode
from yukta.engine.repair import Repair, calls_of_child, copy_run, load_for_repair, plan_repair
from yukta.engine.runs import Launcher, Run, RunDirectory
from yukta.graph import OnDoubt
from yukta.model import (
    UNFINISHED,
    BadInput,
    Conflict,
    Fatal,
    NotFound,
    Outcome,
    Status,
    derived_id,
    now,
    reach,
    without_reserved_keys,
)
from yukta.store import RunRow

MAX_DEPTH = 5
MOST_RESULTS = 100_000
_FIRST_PAUSE = 0.05


class ChildRuns:
    def __init__(self, directory: RunDirectory, launcher: Launcher) -> None:
        self._directory, self._launcher = directory, launcher

    async def run(self, parent: Run, caller: LiveNode, request: ChildRequest) -> ChildResult:
        child, store = await self._child_for(parent, caller, request), self._directory.store
        ending = (
            await stored_ending(store, child) if isinstance(child, RunRow) else child.record.ending
        )
        try:
            if isinstance(child, Run) and not await _execute_in_time(
                child, caller, request.timeout
            ):
                # With no `await`, or after a crash it would seem cut off, and would be continued.
                outcome = Outcome(
                    execution_id=child.id,
                    status=child.record.row.status,
                    results=[],
                    in_doubt=bool(ending.doubts),
                )
                return ChildResult(outcome, is_timed_out=True)
        finally:
            request.on_end(sum(state.calls for state in ending.states.values()))
        outcome = await outcome_of(store, child.id, ending, MOST_RESULTS)
        if outcome.has_more:
            raise BadInput(
                f"Child run {child.id} has more than {MOST_RESULTS} results; aggregate them"
            )
        return ChildResult(outcome)

    async def _child_for(
        self, parent: Run, caller: LiveNode, request: ChildRequest
    ) -> Run | RunRow:
        """A child to execute, or one that has ended and whose outcome stands."""
        if (earlier := request.earlier) is None:
            return await self._start(parent, request)
        if restored := parent.children.get(earlier.execution_id):
            return restored
        try:
            return await self._follow(parent, caller, request, earlier)
        except (Conflict, NotFound) as refusal:
            # No failure policy may drop the message, since a better edit can still finish it.
            raise Fatal(f"Child run {earlier.execution_id} cannot go on. {refusal}") from refusal

    async def _start(self, parent: Run, request: ChildRequest) -> Run:
        session_id, depth = parent.record.row.session_id, parent.record.detail.depth + 1
        if depth > MAX_DEPTH:
            raise BadInput(
                f"Workflows may call each other {MAX_DEPTH} deep, and {request.workflow_id} would "
                "be deeper"
            )
        graph, project_path = await self._directory.catalogue.prepare(
            session_id, request.workflow_id
        )
        payload = without_reserved_keys(request.payload)
        payload |= {"yukta.depth": depth, "yukta.parentExecutionId": parent.id}
        child_id, detail = (
            derived_id(f"{request.origin}/{parent.id}"),
            RunDetail(request.origin, project_path),
        )
        record = self._launcher.new_record(
            child_id, session_id, graph, Input(payload), detail, parent=parent
        )
        return _begin(
            self._launcher.new_run(record, graph, parent).go_live(), request, request.digest
        )

    async def _follow(
        self, parent: Run, caller: LiveNode, request: ChildRequest, note: ChildStarted
    ) -> Run | RunRow:
        """Go on with the newest run of the child's chain, since someone may have repaired it."""
        directory, pause = self._directory, _FIRST_PAUSE
        longest = max(_FIRST_PAUSE, 4 * parent.services.settings.execution.park_after)
        while True:
            async with directory.store.locks.take(("run", note.execution_id)):
                row = await directory.current_row(note.execution_id)
                if row.status not in UNFINISHED and row.continued_by is None:
                    is_cut_off = row.status in (Status.ABORTED, Status.CANCELLED)
                    if is_cut_off or (note.retry and row.status is not Status.SUCCESS):
                        return await self._continue(parent, caller, request, note, row)
                    return row
            if row.continued_by is not None:
                # What was said of its doubts was said of this run, and does not hold for the next.
                parent.resolve_doubts(
                    [each.call_key for each in decode_detail(row.detail).in_doubt]
                )
                note = ChildStarted(row.continued_by, request=note.request, retry=note.retry)
                request.on_start(note)
            else:  # It is a root of its own. This run looks now and then, so that it can be parked.
                with caller.abandonable():
                    await caller.sleep_until(now() + pause)
                pause = min(2 * pause, longest)

    async def _continue(
        self, parent: Run, caller: LiveNode, request: ChildRequest, note: ChildStarted, row: RunRow
    ) -> Run:
        directory, launcher = self._directory, self._launcher
        old = await load_for_repair(directory, row)
        if note.is_edited and note.request != request.digest:
            if not (old.detail.in_doubt or await calls_of_child(directory, row.id)):
                return await self._start(parent, request)
            if row.workflow_id != request.workflow_id:
                raise Conflict(f"It has made calls, so {request.workflow_id} cannot take its place")
            caller.log("WARN", f"Child run {row.id} has made calls, so it keeps its old payload")
        repeats = note.repeat_doubts and caller.vertex.policy.on_doubt is OnDoubt.ABORT
        repair = Repair(
            latest=note.latest, settlements=note.settlements, repeats="all" if repeats else "none"
        )
        plan = await plan_repair(directory, launcher, old, repair)
        child = await copy_run(launcher, directory.store, plan, repair, parent)
        launcher.continue_with(old, child.record)
        child.go_live().restore()
        return _begin(child, request, note.request)


def _begin(child: Run, request: ChildRequest, asked_for: str) -> Run:
    request.on_start(ChildStarted(child.id, request=asked_for))
    child.record.move(Status.RUNNING)
    reach("child.started")
    return child


async def _execute_in_time(child: Run, caller: LiveNode, timeout: float) -> bool:
    child.caller, child.is_leaving = caller, caller.run.is_leaving
    child.spread_steering()
    with child.clock_named("caller", timeout, child.callers_clocks) as clock:
        await child.execute()
    if not child.record.has_ended:  # The tree is being suspended.
        await trio.sleep_forever()
    reach("child.ended")
    return not clock.ran_out
