"""What all the runs of one engine share."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence

import trio
from cachetools import LRUCache

from yukta.graph import Graph, Registry
from yukta.model import encode_json, now
from yukta.plugin import Effect
from yukta.settings import Settings
from yukta.store import RunRow, Store

from ._admission import Admission
from ._catalogue import Catalogue
from ._clocks import Winder
from ._context import CallContext, Heartbeat
from ._failures import holds
from ._feeds import INPUT
from ._inbox import Channel
from ._pacing import Pacer
from ._record import Recorder, RunRecord
from ._run import Run
from ._shared import SharedResources
from ._state import Input, RunDetail
from ._turns import Turns

_PLUGIN_THREADS = 512
_HEARTBEATS_KEPT = 10_000
_LAUNCHES_PER_TICK = 4
_TICKS_TO_BEGIN = 4
_SPARE_CHANNELS = 1024
_POLL = 0.02
_USUAL_GRACE = 30.0
_LONGEST_GRACE = 86_400.0


class Runtime(Recorder):
    """Owns the live runs, from their launch to the engine's halt."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        registry: Registry,
        runs: trio.Nursery,
        shared: SharedResources,
    ) -> None:
        super().__init__(store, settings)
        self.settings = settings
        self.shared = shared
        self.catalogue = Catalogue(store, registry, settings)
        self.admission = Admission(settings.execution)
        self.threads = trio.CapacityLimiter(_PLUGIN_THREADS)
        self.live: dict[str, Run] = {}
        self.stranded: dict[str, RunRecord] = {}  # Unfinished, but their graph does not compile.
        self.retries = Counter[str]()  # By node type.
        self.counters = defaultdict[tuple[str, tuple[tuple[str, str], ...]], float](float)
        self.heartbeats = LRUCache[tuple[str, str, str], Heartbeat](_HEARTBEATS_KEPT)
        self.pacer = Pacer()
        self.winder = Winder()
        self.spare_channels = deque[Channel](maxlen=_SPARE_CHANNELS)
        self.entry_turns = Turns()
        self.run_turns = Turns()  # Of the commands to a run, and of whoever continues it.
        self.is_closing = False  # No new call begins.
        self.is_halting = False  # Runs are cancelled, to go on at the next boot.
        self._runs = runs
        runs.start_soon(self.winder.wind_forever)

    def unfinished(self, execution_id: str) -> RunRecord | None:
        run = self.live.get(execution_id)
        return run.record if run else self.stranded.get(execution_id)

    def new_record(
        self,
        execution_id: str,
        session_id: str,
        graph: Graph,
        given: Input,
        detail: RunDetail,
        parent: Run | None = None,
        continues: RunRow | None = None,
    ) -> RunRecord:
        """A run that is PENDING, and so hidden until it is given another status."""
        if parent is not None:
            detail.parent_id, detail.depth = parent.id, parent.record.detail.depth + 1
        row = RunRow(
            id=execution_id,
            session_id=session_id,
            workflow_id=graph.workflow.workflow_id,
            content_hash=graph.content_hash,
            root_id=parent.record.row.root_id if parent else execution_id,
            started_at=now(),
        )
        if continues is not None:
            row.chain_id = continues.chain_id or continues.root_id
        if parent is not None:
            row.parent_id, row.chain_id = parent.id, parent.record.row.chain_id
            if not parent.record.detail.has_children:
                parent.record.detail.has_children = True
                parent.record.save()
        journal = self.store.new_journal(execution_id)
        journal[INPUT].append(encode_json(given))
        return RunRecord(self, row, detail, graph.workflow, journal, given)

    def launch(self, runs: Sequence[Run]) -> None:
        for run in runs:
            self.admission.enter(run)
            # So that its first call, or its end, shares the commit of its start.
            self.store.expect_more(_TICKS_TO_BEGIN + run.graph.inline_depth)
        for run in runs[:_LAUNCHES_PER_TICK]:
            self._runs.start_soon(run.execute, name=run.id)
        if len(runs) > _LAUNCHES_PER_TICK:
            self._runs.start_soon(self._launch_gradually, runs[_LAUNCHES_PER_TICK:])

    @trio.lowlevel.enable_ki_protection
    async def _launch_gradually(self, runs: Sequence[Run]) -> None:
        """A thousand at once would hold the loop, and each would find the CPU's cache cold."""
        for place, run in enumerate(runs):
            if place % _LAUNCHES_PER_TICK == 0:
                await trio.lowlevel.cancel_shielded_checkpoint()
            self._runs.start_soon(run.execute, name=run.id)

    async def wind_down(self) -> None:
        """Take no new runs and begin no new calls, and give those in flight time to land."""
        self.is_closing = self.admission.is_closed = True
        for run in self.live.values():
            run.deadlines.freeze(True)
            run.callers_clocks.freeze(True)
        began = trio.current_time()
        while trio.current_time() < began + self._longest_grace():  # noqa: ASYNC110
            await trio.sleep(_POLL)  # It happens once, and polling keeps calls cheap.

    def halt(self) -> None:
        """Suspend every run where it stands."""
        self.is_halting = self.is_closing = self.admission.is_closed = True
        self._runs.cancel_scope.cancel()

    def halt_if_interrupted(self, error: BaseException) -> None:
        """At once, so that no run takes the cancellations that follow a Ctrl-C for its end."""
        if holds(error, KeyboardInterrupt):
            self.halt()

    def _longest_grace(self) -> float:
        """How long a shutdown waits for the calls that are now in flight."""
        chosen = self.settings.execution.shutdown_timeout
        graces = (
            chosen if chosen is not None else _own_grace(context, effect)
            for run in self.live.values()
            for node in run.nodes.values()
            for context, effect in node.in_flight.items()
            if effect == "once" or (effect == "repeatable" and not context.activity.is_waiting)
        )
        return max(graces, default=0)


def _own_grace(context: CallContext, effect: Effect) -> float:
    """Cutting off a `once` call aborts its run, so it gets as long as it would have got anyway."""
    if effect != "once":
        return _USUAL_GRACE
    element_timeout = (context.node.vertex.policy.element_timeout_ms or 0) / 1000
    return max(_USUAL_GRACE, element_timeout, min(context.activity.time_limit, _LONGEST_GRACE))
