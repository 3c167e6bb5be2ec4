"""The commands that make a new run out of an old one, and their dry runs."""

from contextlib import suppress
from typing import TypeAlias

from msgspec import UNSET

from yukta.commands import Doubts, Recover, Restart, RestartFromNode, Retry, RetryNode, Settlement
from yukta.engine.definitions import Prepared
from yukta.engine.journal import RunRecord
from yukta.engine.queries import CallCounts
from yukta.engine.repair import (
    Plan,
    Repair,
    calls_by_node,
    copy_run,
    downstream,
    load_for_repair,
    plan_repair,
    upstream,
)
from yukta.engine.runs import Admission, Launcher, Run, RunDirectory
from yukta.model import (
    FAILED_ITSELF,
    UNFINISHED,
    Conflict,
    ControlState,
    Invalid,
    NotFound,
    Problem,
    Status,
    StopMode,
    extend_path,
    reach,
)
from yukta.store import RunRow

from ._starts import Starter, StartRequest

Rerun: TypeAlias = Restart | RestartFromNode | Retry | RetryNode | Recover


class Reruns:
    """Only the newest run of a chain can be continued, since the others lack its calls."""

    def __init__(
        self, directory: RunDirectory, admission: Admission, launcher: Launcher, starter: Starter
    ) -> None:
        self._directory, self._admission, self._launcher = directory, admission, launcher
        self._starter = starter

    async def apply(self, row: RunRow, command: Rerun) -> str:
        """Returns the new run's id."""
        if isinstance(command, Restart):
            return await self._restart(await self._last_of_chain(row), command)
        await self._require_possible(row, command)
        if isinstance(command, RestartFromNode) and row.status in UNFINISHED:
            await self.count_calls(row, command)  # Whatever refuses it must do so before the stop.
        old, request = await self._ended(row)
        return await self._continue(*await self._plan(old, command), request)

    async def count_calls(self, row: RunRow, command: Rerun) -> CallCounts:
        """What `apply` would keep and repeat."""
        if isinstance(command, Restart):
            row = await self._last_of_chain(row)
            await self._definition(row, command.latest)
        else:
            await self._require_possible(row, command)
        run = self._directory.live.get(row.id)
        old = await load_for_repair(self._directory, row)
        if not (run or isinstance(command, Restart)):
            plan, _ = await self._plan(old, command)
            return CallCounts(plan.calls_kept, plan.calls_repeated, len(old.detail.in_doubt))

        calls = await calls_by_node(self._directory, old)
        again = set(calls)
        if isinstance(command, RestartFromNode):
            graph, _ = await self._definition(row, command.latest)
            if command.node_id not in graph.vertices:
                raise Conflict(f"The current definition has no node {command.node_id}")
            again = downstream(graph, [command.node_id])
        repeated = sum(count for name, count in calls.items() if name in again)
        in_doubt = len(old.detail.in_doubt) + (_once_calls_in_flight(run) if run else 0)
        return CallCounts(sum(calls.values()) - repeated, repeated, in_doubt)

    async def _require_possible(self, row: RunRow, command: Rerun) -> None:
        await require_newest(self._directory, row)
        run = self._directory.live.get(row.id)
        old = await self._directory.record(row)
        match command:
            case Recover() if row.status is not Status.ABORTED:
                raise Conflict(f"Only an ABORTED run can be recovered; {row.id} is {row.status}")
            case Recover() | Retry() if row.status is Status.ABORTED and row.root_id != row.id:
                raise Conflict(f"A child run is recovered with its root: recover {row.root_id}")
            case RestartFromNode(node_id) if node_id not in old.states:
                raise Invalid(f"The workflow has no node {node_id}")
            case RestartFromNode(node_id):
                if run is not None:
                    _require_earlier_nodes_ended(run, node_id)
                return
            case RetryNode(node_id) if node_id not in old.states:
                raise NotFound(f"Node not found: {node_id}")
            case RetryNode(node_id) if (status := old.states[node_id].status) not in FAILED_ITSELF:
                raise Invalid(
                    f"Only a node that failed or timed out can be retried; {node_id} is {status}"
                )
            case Retry() if row.status is Status.SUCCESS and not _has_a_failed_node(old):
                raise Conflict(f"Execution {row.id} succeeded, so there is nothing to retry")
            case Retry() if _is_only_drained(old):
                raise Conflict(
                    f"Execution {row.id} was drained, which dropped the waiting messages. A "
                    "retry cannot bring them back, as it could after CANCEL: restart the run from "
                    "the node that dropped them"
                )
        if run is not None:
            raise Conflict(
                f"Execution {row.id} is still active; let it end, or stop it, and then retry"
            )

    async def _plan(self, old: RunRecord, command: Rerun) -> tuple[Plan, Repair]:
        repair = _repair_for(old, command)
        plan = await plan_repair(self._directory, self._launcher, old, repair)
        if plan.refused_edits and not plan.takes_edit:
            raise Conflict(plan.refused_edits[0])
        if isinstance(doubts := getattr(command, "doubts", None), dict):
            listed = (doubt.call_key for doubt in old.detail.in_doubt)
            if unnamed := [key for key in listed if key in plan.open_doubts and key not in doubts]:
                problem = Problem("doubts", f"says nothing of the calls {', '.join(unnamed)}")
                raise Invalid("Each call in doubt needs an outcome", [problem])
        return plan, repair

    async def _continue(self, plan: Plan, repair: Repair, request: StartRequest) -> str:
        self._admission.require_open()
        run = await copy_run(self._launcher, self._directory.store, plan, repair)
        for refusal in plan.refused_edits:
            run.record.log(None, "WARN", f"A child keeps its old definition. {refusal}", "ENGINE")
        reach("continuation.launched")
        await self._starter.persist_and_launch([run.go_live()], request, is_copy=True)
        return run.id

    async def _restart(self, row: RunRow, command: Restart) -> str:
        prepared = await self._definition(row, command.latest)
        old, request = await self._ended(row)
        project_path = prepared.project_path if command.latest else old.detail.project_path
        [new] = await self._starter.launch(
            request, [(Prepared(prepared.graph, project_path), old.input)]
        )
        return new.id

    async def _definition(self, row: RunRow, latest: bool) -> Prepared:
        catalogue = self._directory.catalogue
        if latest:
            return await catalogue.prepare(row.session_id, row.workflow_id)
        return Prepared(await catalogue.graph(row.content_hash), None)

    async def _last_of_chain(self, row: RunRow) -> RunRow:
        """A restart owes nothing to earlier calls, so any run of a chain stands for its last."""
        newest = await self._directory.newest(row)
        if newest.status in UNFINISHED:
            await require_newest(self._directory, row)
        return newest

    async def _ended(self, row: RunRow) -> tuple[RunRecord, StartRequest]:
        """The run as it ended, cancelling it first if it is active, and a request for the next."""
        if run := self._directory.live.get(row.id):
            if run.parent is not None:
                raise Conflict(
                    f"A child run cannot be restarted while it is active; restart {row.root_id}"
                )
            await self._admission.require_room_in_place_of(run)
            if not run.record.has_ended:
                run.stop(StopMode.CANCEL)
                run.save_steering(ControlState.STOPPING)
            await run.record.ending.known.wait()
            self._admission.require_open()
        old = await load_for_repair(self._directory, await self._directory.row(row.id))
        # One that was stopped for this must not then find the queue full.
        return old, StartRequest(
            row.session_id, row.workflow_id, continues=old, may_be_refused=not run
        )


async def require_newest(directory: RunDirectory, row: RunRow) -> None:
    if row.continued_by is not None:
        newest = row.continued_by
        with suppress(NotFound):
            newest = (await directory.newest(row)).id
        raise Conflict(f"Execution {row.id} was already continued; the newest run is {newest}")


def _repair_for(old: RunRecord, command: Rerun) -> Repair:
    if isinstance(command, RestartFromNode):
        return Repair(restart_from=command.node_id, latest=command.latest)
    assert not isinstance(command, Restart)
    is_recovery = old.row.status is Status.ABORTED and not isinstance(command, RetryNode)
    return Repair(
        node_id=command.node_id if isinstance(command, RetryNode) else None,
        latest=not isinstance(command, Recover) and command.latest,
        settlements=_settlements(old, command.doubts),
        repeats="all" if is_recovery else "failed",
        shown=frozenset(doubt.call_key for doubt in old.detail.in_doubt),
    )


def _settlements(old: RunRecord, doubts: Doubts | None) -> dict[str, Settlement]:
    listed = [doubt.call_key for doubt in old.detail.in_doubt]
    if doubts == "done" and not listed:
        raise Conflict(f"Execution {old.id} has no call in doubt now, so none can be done")
    if not isinstance(doubts, dict):
        return dict.fromkeys(listed, Settlement(doubts)) if doubts else {}
    problems = [
        Problem(extend_path("doubts", key), fault)
        for key, settlement in doubts.items()
        if (fault := _fault_of(settlement, is_listed=key in listed))
    ]
    if problems:
        raise Invalid("Validation failed", problems)
    return doubts


def _fault_of(settlement: Settlement, is_listed: bool) -> str | None:
    if not is_listed:
        return "is not the key of a call that the run lists in doubt"
    if settlement.outcome != "done" and settlement.result is not UNSET:
        return f"has a result, which only goes with done, and not with {settlement.outcome}"
    return None


def _has_a_failed_node(record: RunRecord) -> bool:
    return any(state.status in FAILED_ITSELF for state in record.states.values())


def _is_only_drained(record: RunRecord) -> bool:
    has_dropped = any(state.was_cut_short for state in record.states.values())
    needs_repair = record.detail.in_doubt or _has_a_failed_node(record)
    return record.row.status is Status.STOPPED and has_dropped and not needs_repair


def _once_calls_in_flight(run: Run) -> int:
    nodes = (node for member in run.family() for node in member.nodes.values())
    return sum(effect == "once" for node in nodes for effect, _ in node.in_flight.values())


def _require_earlier_nodes_ended(run: Run, node_id: str) -> None:
    for name in sorted(upstream(run.graph, [node_id]) - {node_id}):
        if not run.nodes[name].state.has_ended:
            raise Invalid(f"The run is active, and the earlier node {name} has not finished")
