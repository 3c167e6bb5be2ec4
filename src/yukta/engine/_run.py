"""A live run: one nursery, with one child per node."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Self

import trio

from yukta.expressions import Secrets
from yukta.graph import Graph
from yukta.model import JsonObject, Status, StopMode, reach, without_reserved_keys
from yukta.store import waits_out_outages

from ._clocks import Clock, ClockGroup, ran_out
from ._endings import after_node_end, fail_run, final_verdict
from ._holds import spread_holds, stop_node, stop_run
from ._ledger import Ledger
from ._lifecycle import run_node
from ._node import Node
from ._notes import Asked
from ._outlet import Wire
from ._record import RunRecord
from ._state import SUCCEEDED, Doubt, Verdict

if TYPE_CHECKING:
    from ._runtime import Runtime

_CLEANUP_TIME = 5.0


class Run:
    """Waits for a slot, runs its nodes, and records how it ended."""

    def __init__(
        self,
        runtime: "Runtime",
        record: RunRecord,
        graph: Graph,
        parent: "Run | None" = None,
        ledgers: Mapping[str, Ledger] | None = None,
    ) -> None:
        self.id = record.id
        self.runtime = runtime
        self.store = runtime.store
        self.settings = runtime.settings
        self.kept_per_feed = runtime.retention.max_node_output
        self.record = record
        self.graph = graph
        self.parent = parent
        self.caller: Node | None = None  # The parent's node, while it waits for this run.
        # Those of all nodes, for logs and errors only: another node's data may rightly hold one.
        self.secrets: Secrets = parent.secrets if parent else Secrets()
        self.children: dict[str, Run] = {}
        self.has_slot = trio.Event()
        self.is_paused = False  # By a command to it, or to a run above it. Likewise:
        self.is_draining = False
        self.deadlines = ClockGroup(runtime.winder)  # Frozen while any part of the run is held.
        self.callers_clocks = ClockGroup(runtime.winder)  # Frozen also while it waits for a signal.
        self.waits_to_reopen = 0
        self.verdict: Verdict | None = None
        self._scope: trio.CancelScope | None = None
        self._ends_by = math.inf
        self._is_halted = False
        self.clock: Clock | None = None  # The queue's, then the deadline.
        self.open_waits = 0
        self.cleanups: set[trio.CancelScope] = set()

        self.terminals_left = graph.terminal_count
        self._ledgers = ledgers or {}
        self._nodes: dict[str, Node] | None = None

    def go_live(self) -> Self:
        self.runtime.live[self.id] = self
        if self.parent is not None:
            self.parent.children[self.id] = self
        return self

    @property
    def nodes(self) -> dict[str, Node]:
        """Made on first use, so that a run which waits for its turn is small."""
        if self._nodes is None:
            self._nodes = self._wire_up()
        return self._nodes

    def _wire_up(self) -> dict[str, Node]:
        vertices, ledgers = self.graph.vertices, self._ledgers
        nodes = {name: Node(self, vertex, ledgers.get(name)) for name, vertex in vertices.items()}
        for node in nodes.values():
            for link in node.vertex.outbound:
                child = nodes[link.target]
                node.outlet.wires.append(Wire(link, child.inbox, child.state))
        return nodes

    def pick_up(self) -> None:
        """Stand where the journal says that the run stood."""
        self.record.ending.results = None
        if failure := self.record.detail.failure:
            fail_run(self.nodes[failure[0]], failure[1])
        for node in self.nodes.values():
            outputs = [(link, self.nodes[link.source].outlet.feed) for link in node.vertex.inbound]
            # Also for a node that has failed, or the input that a retry wants would seem settled.
            node.inbox.catch_up(outputs, node.ledger.notes, node.valve.state.cut_at)
            if node.state.has_ended:
                node.end(Verdict(node.state.status))
                after_node_end(node)
                continue
            node.state.in_hand = 0  # They will be taken again.
            self.waits_to_reopen += sum(
                isinstance(note, Asked) for *_, note in node.ledger.entries()
            )
            if mode := node.valve.state.stop:
                stop_node(node, mode)
        if mode := self.record.detail.stop:
            stop_run(self, mode)
        spread_holds(self)

    @cached_property
    def start(self) -> JsonObject:
        return without_reserved_keys(self.record.input.payload)

    @trio.lowlevel.enable_ki_protection
    async def execute(self) -> None:
        """Run to the end. Only its parent's node can end it from outside; all else suspends it."""
        waits_out_outages.set(True)
        try:
            if self.record.row.status is Status.QUEUED:
                await self._wait_for_slot()
            if not self._is_halted:  # With a mere verdict, it may have dead letters to deliver.
                limit, option = self._deadline()
                await (self._run_nodes_within(limit, option) if limit else self._run_nodes())
            reach("run.ending")
        except BaseException:
            if self.parent is None:
                self.runtime.halt()
            self.verdict = self.verdict or Verdict(Status.CANCELLED)
            raise
        finally:
            self.waits_to_reopen = 0
            if self.runtime.is_halting:
                self._suspend()
            else:
                self.conclude()

    async def _wait_for_slot(self) -> None:
        detail = self.record.detail
        limit = self.settings.execution.queue_timeout or math.inf
        with trio.CancelScope() as scope, Clock(limit, self.deadlines, detail.spent) as self.clock:
            self._work_under(scope)
            await self.has_slot.wait()
        if scope.cancel_called:
            self._is_halted = True
        elif self.has_slot.is_set():
            self.clock, detail.spent = None, 0
            self.record.move(Status.RUNNING)
        else:
            self.runtime.admission.rejections["queue_timeout"] += 1
            why = ran_out("queue wait", limit, "yukta.execution.queue-timeout")
            self.halt(Verdict(Status.TIMED_OUT, why))

    def _deadline(self) -> tuple[float | None, str]:
        """In seconds, and what sets it."""
        if limit := self.graph.workflow.timeout_seconds:
            return limit, "the workflow's timeoutSeconds"
        limit = self.settings.session.execution_timeout_seconds
        return limit, "yukta.session.execution-timeout-seconds"

    async def _run_nodes_within(self, limit: float, option: str) -> None:
        spent = max(
            self.record.detail.spent, *(node.state.run_spent for node in self.nodes.values())
        )
        with Clock(limit, self.deadlines, spent) as self.clock:
            await self._run_nodes()
            return
        if trio.current_time() < self._ends_by:  # Or it was being stopped already.
            self.halt(Verdict(Status.TIMED_OUT, ran_out("run deadline", limit, option)))

    async def _run_nodes(self) -> None:
        async with trio.open_nursery() as nursery:
            self._work_under(nursery.cancel_scope)
            for node in self.nodes.values():
                if not node.state.has_ended:
                    nursery.start_soon(run_node, node, name=node.id)

    def _work_under(self, scope: trio.CancelScope) -> None:
        """From now on, this is the scope that stops the run."""
        self._scope = scope
        if self._is_halted:
            scope.cancel()
        elif self._ends_by < math.inf:
            scope.deadline = self._ends_by

    def end_within(self, seconds: float) -> None:
        self._ends_by = min(self._ends_by, trio.current_time() + seconds)
        if self._scope is not None:
            self._work_under(self._scope)

    def halt(self, verdict: Verdict) -> None:
        """Cancel all of the run's work. The first verdict stands."""
        self.verdict, self._is_halted = self.verdict or verdict, True
        if self._scope is not None:
            self._scope.cancel()

    def conclude(self) -> None:
        for child in list(self.children.values()):  # Restored at boot, and never reached again.
            child.halt(Verdict(Status.CANCELLED))
            child.conclude()
        verdict = final_verdict(self)
        status = verdict.status
        cut = status if status in (Status.STOPPED, Status.SKIPPED) else Status.CANCELLED
        for node in self.nodes.values():
            all_went_well = verdict is SUCCEEDED and node.state.status is Status.SUCCESS
            if not all_went_well or node.state.exhausted:
                self._close_books_of(node, status, cut)
            node.inbox.hand_on(self.runtime.spare_channels)
        for doubt in [*self.record.detail.repeating.values()]:
            self.add_doubt(doubt)
        self.record.finish(status, verdict.error or self.record.detail.error, cut)
        del self.runtime.live[self.id]
        if self.parent is None:
            self.runtime.admission.leave(self)
        else:
            del self.parent.children[self.id]
            if self.deadlines.frozen:
                spread_holds(self.parent)
        self.caller = self._scope = None
        self._nodes = {}  # They point back here, and a cycle would have to wait for the collector.

    def _close_books_of(self, node: Node, status: Status, cut: Status) -> None:
        """As the run ends with `status`. One that has no end of its own gets `cut`."""
        if not node.state.has_ended:
            node.end(
                node.verdict or Verdict(Status.UPSTREAM_FAILED if node.inbox.is_broken else cut)
            )
        if node.state.status is not Status.SUCCESS or node.state.exhausted:
            self.record.count_leftovers(node.vertex)
        if status is not Status.SUCCESS:
            self._skip_what_was_not_sent(node)

    def _skip_what_was_not_sent(self, node: Node) -> None:
        """So that going on from here does not ask for output that left by other ports."""
        for link in node.vertex.inbound:
            if node.inbox.needed_from(link.source) == math.inf:
                node.state.marks[link.source] = self.nodes[link.source].state.emitted

    def _suspend(self) -> None:
        self.record.ending.known.set()
        if self.clock is not None:
            self.record.detail.spent = self.clock.spent
            self.record.save()
        for node in self.nodes.values():
            if node.vertex.policy.deadline_ms:
                node.save()

    @contextmanager
    def cleanup(self) -> Iterator[None]:
        with trio.move_on_after(_CLEANUP_TIME, shield=True) as scope:
            if any(run.record.detail.stop is StopMode.KILL for run in self.lineage()):
                scope.cancel()
            self.cleanups.add(scope)
            try:
                yield
            finally:
                self.cleanups.discard(scope)

    @property
    def is_forsaken(self) -> bool:
        """Whether a failure above it, rather than a drain, is why it abandons its waits."""
        return any(run.caller and run.caller.inbox.is_broken for run in self.lineage())

    def cut_short(self) -> None:
        """A message was dropped by a drain from above, which must not pass for success."""
        if self.caller and self.caller.abandons_waits and not self.record.detail.cut_short:
            self.record.detail.cut_short = True
            self.record.save()

    def add_doubt(self, doubt: Doubt) -> None:
        for run in self.lineage():
            if not run.record.has_ended:
                run.record.add_doubts([doubt])

    def resolve_doubts(self, keys: Collection[str]) -> None:
        """These calls, which were in doubt in an earlier run, have now succeeded."""
        for run in self.lineage():
            repeating = run.record.detail.repeating
            if [repeating.pop(key) for key in keys if key in repeating]:
                run.record.save()

    @contextmanager
    def held(self, node_id: str, why: str) -> Iterator[None]:
        """Show why a node cannot go on, on this run and on those above it."""
        self.record.log(node_id, "ERROR", why)
        for run in self.lineage():
            run.record.held_because.append(why)
        try:
            yield
        finally:
            for run in self.lineage():
                run.record.held_because.remove(why)

    def lineage(self) -> Iterator["Run"]:
        """This run, its parent, and so on."""
        run: Run | None = self
        while run is not None:
            yield run
            run = run.parent

    def family(self) -> Iterator["Run"]:
        """This run and all below it, parents first."""
        yield self
        for child in self.children.values():
            yield from child.family()
