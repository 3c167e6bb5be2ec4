"""Makes runs, starts their tasks, and hands them over at a shutdown."""

from collections.abc import Mapping, Sequence

import trio

from yukta.engine.journal import INPUT, Input, Ledger, RunDetail, RunRecord
from yukta.graph import Graph, Policy
from yukta.model import Status, encode_json, now
from yukta.plugin import Effect
from yukta.settings import Settings
from yukta.store import RunRow

from ._parker import Parker
from ._run import Environment, Run

_LAUNCHES_PER_TICK = 4
_TICKS_TO_BEGIN = 4
_POLL = 0.02
_USUAL_GRACE = 30.0
_LONGEST_GRACE = 86_400.0


class Launcher:
    """Root runs execute in its nursery. A child run executes in the call that asked for it."""

    def __init__(self, environment: Environment, parker: Parker, nursery: trio.Nursery) -> None:
        self._parker = parker
        self._environment = environment
        self._services = environment.services
        self._nursery = nursery

    def new_record(
        self,
        execution_id: str,
        session_id: str,
        graph: Graph,
        given: Input,
        detail: RunDetail,
        *,
        parent: Run | None = None,
        continues: RunRow | None = None,
    ) -> RunRecord:
        """A run that is PENDING, and so hidden until it is given another status."""
        row = RunRow(
            id=execution_id,
            session_id=session_id,
            workflow_id=graph.workflow.workflow_id,
            content_hash=graph.content_hash,
            root_id=parent.record.row.root_id if parent else execution_id,
            started_at=now(),
            owner=self._services.store.members.me.epoch,
        )
        if parent is not None:
            detail.parent_id, detail.depth = parent.id, parent.record.detail.depth + 1
            row.parent_id, row.chain_id = parent.id, parent.record.row.chain_id
            if not parent.record.detail.has_children:
                parent.record.detail.has_children = True
                parent.record.save()
        elif continues is not None:
            row.chain_id = continues.chain_id or continues.root_id
        journal = self._services.store.new_journal(execution_id)
        journal[INPUT].append(encode_json(given))
        recorder = self._environment.directory.recorder
        return RunRecord(recorder, row, detail, graph.workflow, journal, given)

    def new_run(
        self,
        record: RunRecord,
        graph: Graph,
        parent: Run | None = None,
        ledgers: Mapping[str, Ledger] | None = None,
    ) -> Run:
        """Nothing can find it until it goes live."""
        return Run(self._environment, record, graph, parent, ledgers)

    def continue_with(self, old: RunRecord, new: RunRecord) -> None:
        old.hand_over_to(new)
        if old.row.status is Status.ABORTED:  # It may have held its concurrency key until now.
            self._environment.admission.leave([old.id])

    def launch(self, runs: Sequence[Run]) -> None:
        """Roots that admission has seen to. A new one is shown from now on."""
        for run in runs:
            if run.record.row.status is Status.PENDING:
                run.record.move(Status.RUNNING if run.has_slot.is_set() else Status.QUEUED)
            # Its first call, or its end, then shares the commit of its start, which saves a durable
            # run a quarter of its time.
            self._services.store.hold_commit_open(_TICKS_TO_BEGIN + run.graph.inline_depth)
        for run in runs[:_LAUNCHES_PER_TICK]:
            self._nursery.start_soon(run.execute, name=run.id)
        if len(runs) > _LAUNCHES_PER_TICK:
            self._nursery.start_soon(self._launch_gradually, runs[_LAUNCHES_PER_TICK:])

    @trio.lowlevel.enable_ki_protection
    async def _launch_gradually(self, runs: Sequence[Run]) -> None:
        """A thousand at once would hold the loop, and each would find the CPU's cache cold."""
        for place, run in enumerate(runs):
            if place % _LAUNCHES_PER_TICK == 0:
                await trio.lowlevel.cancel_shielded_checkpoint()
            self._nursery.start_soon(run.execute, name=run.id)

    async def wind_down(self) -> None:
        """Take no new runs and begin no new calls, and give those in flight time to finish.

        Meanwhile each tree that has none in flight goes to the other servers, if there are any.
        """
        live, members = self._environment.directory.live, self._services.store.members
        self._parker.park_all_idle()
        self._services.is_closing = True
        for run in live.values():
            run.deadlines.freeze(True)
            run.callers_clocks.freeze(True)
        began = trio.current_time()
        while True:
            graces = {run: self._grace(run) for run in live.values() if run.parent is None}
            for root, grace in graces.items() if members.others else ():
                if not grace and self._parker.may_leave(root):
                    root.hand_over()
            if trio.current_time() >= began + max(graces.values(), default=0):
                return
            await trio.sleep(_POLL)  # It happens once, and polling keeps calls cheap.

    def _grace(self, root: Run) -> float:
        """How long a shutdown waits for the calls that a tree now has in flight."""
        settings = self._services.settings
        graces = (
            shutdown_grace(settings, node.vertex.policy, effect, activity.time_limit)
            for run in (root.family() if root.has_begun else ())
            for node in run.nodes.values()
            for effect, activity in node.in_flight.values()
            if effect == "once" or (effect == "repeatable" and not activity.is_waiting)
        )
        return max(graces, default=0)


def shutdown_grace(settings: Settings, policy: Policy, effect: Effect, time_limit: float) -> float:
    """Cutting off a `once` call aborts its run, so it gets as long as it would have got anyway."""
    if (chosen := settings.execution.shutdown_timeout) is not None:
        return chosen
    if effect != "once":
        return _USUAL_GRACE
    element_timeout = (policy.element_timeout_ms or 0) / 1000
    return max(_USUAL_GRACE, element_timeout, min(time_limit, _LONGEST_GRACE))
