"""A live run: one nursery, with one child per node."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import trio

from yukta.graph import Graph
from yukta.model import FAILED, ControlState, JsonObject, Status, StopMode
from yukta.store import waits_out_outages

from ._clocks import Clock, ClockGroup, ran_out
from ._ledger import Asked, Ledger
from ._lifecycle import run_node
from ._node import Node, Verdict
from ._outlet import Wire
from ._record import RunRecord
from ._state import Doubt

if TYPE_CHECKING:
    from ._runtime import Runtime

_CLEANUP_TIME = 5.0
_LANDING_TIME = 2.0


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
        self.children: dict[str, Run] = {}
        self.has_slot = trio.Event()
        self.is_paused = False  # By a command to it, or to a run above it. Likewise:
        self.is_draining = False
        self.deadlines = ClockGroup()  # Frozen while any part of the run is held.
        self.patience = ClockGroup()  # Its parent's; frozen also while it waits for a signal.
        self.waits_to_reopen = 0
        self.verdict: Verdict | None = None
        self._scope = trio.CancelScope()
        self.clock: Clock | None = None  # The queue's, then the deadline.
        self._open_waits = 0
        self._cleanups: set[trio.CancelScope] = set()

        self.nodes = {
            node_id: Node(self, vertex, ledgers.get(node_id) if ledgers else None)
            for node_id, vertex in graph.vertices.items()
        }
        self._terminals_left = 0
        for node in self.nodes.values():
            self._terminals_left += node.is_terminal
            for link in node.vertex.outbound:
                child = self.nodes[link.target]
                node.outlet.wires.append(Wire(link, child.inbox, child.state))
        runtime.live[self.id] = self
        if parent is not None:
            parent.children[self.id] = self
        if ledgers is not None:
            self._pick_up()
            self.obey()

    def _pick_up(self) -> None:
        """Stand where the journal says that the run stood."""
        self.record.ending.results = None
        for node in self.nodes.values():
            if node.state.has_ended:
                node.end(Verdict(node.state.status))
                self.node_ended(node)
                continue
            node.state.in_hand = 0  # They will be taken again.
            outputs = [(link, self.nodes[link.source].outlet.feed) for link in node.vertex.inbound]
            node.inbox.catch_up(outputs, node.ledger.notes)
            self.waits_to_reopen += sum(
                isinstance(note, Asked) for *_, note in node.ledger.entries()
            )
            if mode := node.valve.state.stop:
                self.stop_node(node, mode)
        if mode := self.record.detail.stop:
            self.stop(mode)

    @cached_property
    def start(self) -> JsonObject:
        return {
            key: value
            for key, value in self.record.input.payload.items()
            if not key.startswith("yukta.")
        }

    @property
    def spent(self) -> float:
        return self.clock.spent if self.clock else 0.0

    async def execute(self) -> None:
        """Run to the end. Cancelled from outside, it ends too, unless the engine is halting."""
        waits_out_outages.set(True)
        try:
            with self._scope:
                if self.record.row.status is Status.QUEUED:
                    await self._wait_for_slot()
                if self.verdict is None:
                    await self._run_nodes()
        except BaseException:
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
        with Clock(limit, self.deadlines, detail.spent) as self.clock:
            await self.has_slot.wait()
        if self.verdict is not None:
            return
        if self.has_slot.is_set():
            self.clock, detail.spent = None, 0
            self.record.move(Status.RUNNING)
        else:
            self.runtime.admission.rejections["queue_timeout"] += 1
            why = ran_out("queue wait", limit, "yukta.execution.queue-timeout")
            self.verdict = Verdict(Status.TIMED_OUT, why)

    async def _run_nodes(self) -> None:
        limit, option = self.graph.workflow.timeout_seconds, "the workflow's timeoutSeconds"
        if not limit:
            limit = self.settings.session.execution_timeout_seconds
            option = "yukta.session.execution-timeout-seconds"
        if not limit:
            await self._open_nursery()
            return
        spent = max(
            self.record.detail.spent, *(node.state.run_spent for node in self.nodes.values())
        )
        with Clock(limit, self.deadlines, spent) as self.clock:
            await self._open_nursery()
            return
        self.verdict = self.verdict or Verdict(
            Status.TIMED_OUT, ran_out("run deadline", limit, option)
        )

    async def _open_nursery(self) -> None:
        async with trio.open_nursery() as nursery:
            for node in self.nodes.values():
                if not node.state.has_ended:
                    nursery.start_soon(run_node, node, name=node.id)

    # Ending

    def node_ended(self, node: Node) -> None:
        if self.deadlines.frozen:
            self.obey()
        if not node.is_terminal:
            return
        self._terminals_left -= 1
        if node.state.status is Status.UPSTREAM_FAILED:
            self._fail_behind(node)
        elif node.state.status in FAILED:
            self.fail(node, Verdict(node.state.status, node.state.error))
        if not self._terminals_left:
            self._cancel_nodes(self.nodes.values())

    def fail(self, node: Node, cause: Verdict) -> None:
        """End the run because of this node."""
        self.verdict = self.verdict or _blaming(node.id, cause)
        node.give_up(cause)
        self._cancel_nodes(self.nodes.values())

    def _fail_behind(self, node: Node) -> None:
        """Cancel the other branches, and let those behind the failure finish what they hold."""
        while node.state.status is Status.UPSTREAM_FAILED:
            parents = (self.nodes[link.source] for link in node.vertex.inbound)
            node = next(parent for parent in parents if parent.state.status in FAILED)
        cause = Verdict(node.state.status, node.state.error)
        self.verdict = self.verdict or _blaming(node.id, cause)
        self._end_within(self.settings.stop.drain_timeout)
        failing: set[str] = set()
        for other in self.nodes.values():
            inbound, rule = other.vertex.inbound, other.vertex.policy.trigger
            failed = sum(link.source in failing for link in inbound)
            if other.state.status in FAILED or rule.is_broken_by(failed, len(inbound)):
                failing.add(other.id)
                if self.is_paused or other.valve.holds:
                    other.halt(Verdict(Status.UPSTREAM_FAILED))
        self._cancel_nodes(other for other in self.nodes.values() if other.id not in failing)

    def _cancel_nodes(self, nodes: Iterable[Node]) -> None:
        """At once, but for a moment in which `once` calls may land rather than be in doubt."""
        for node in nodes:
            if not node.state.has_ended:
                stopped = self.record.detail.stop is not None
                node.give_up(Verdict(Status.STOPPED if stopped else Status.CANCELLED))
                node.lets_output_out = False
                node.end_within(_LANDING_TIME)

    def _end_within(self, seconds: float) -> None:
        self._scope.deadline = min(self._scope.deadline, trio.current_time() + seconds)

    def halt(self, verdict: Verdict) -> None:
        """Cancel all of the run's work. The first verdict stands."""
        self.verdict = self.verdict or verdict
        self._scope.cancel()

    def conclude(self) -> None:
        record, detail = self.record, self.record.detail
        for child in list(self.children.values()):  # Restored at boot, and never reached again.
            child.halt(Verdict(Status.CANCELLED))
            child.conclude()
        verdict = self._final_verdict()
        status = verdict.status
        cut = Verdict(status if status in (Status.STOPPED, Status.SKIPPED) else Status.CANCELLED)
        for node in self.nodes.values():
            if not node.state.has_ended:
                upstream = Verdict(Status.UPSTREAM_FAILED) if node.inbox.is_broken else None
                node.end(node.verdict or upstream or cut)
            if node.state.status is not Status.SUCCESS or node.state.exhausted:
                record.count_leftovers(node.vertex)
            if status is not Status.SUCCESS:
                self._skip_what_was_not_sent(node)
        record.finish(status, verdict.error or detail.error, cut.status)
        del self.runtime.live[self.id]
        if self.parent is None:
            self.runtime.admission.leave(self)
            if detail.continued_from is not None:  # Aborted children that it never came back to.
                self.store.runs.release_tree(detail.continued_from, self.id)
        else:
            del self.parent.children[self.id]
            if self.deadlines.frozen:
                self.parent.obey()
        self.caller = None
        self.nodes = {}  # They point back here, and a cycle would have to wait for the collector.

    def _final_verdict(self) -> Verdict:
        detail = self.record.detail
        if detail.stop or (detail.cut_short and self.verdict is None):
            return Verdict(Status.STOPPED, self.verdict.error if self.verdict else None)
        if self.verdict is not None:
            return self.verdict
        stopped = all(
            n.state.status is Status.STOPPED for n in self.nodes.values() if n.is_terminal
        )
        return Verdict(Status.STOPPED if stopped else Status.SUCCESS)

    def _skip_what_was_not_sent(self, node: Node) -> None:
        """So that going on from here does not ask for output that left by other ports."""
        for link in node.vertex.inbound:
            if node.inbox.needed_from(link.source) == math.inf:
                node.state.marks[link.source] = self.nodes[link.source].state.emitted

    def _suspend(self) -> None:
        self.record.ending.known.set()
        if self.clock is not None:
            self.record.detail.spent = self.spent
            self.record.save()
        for node in self.nodes.values():
            if node.vertex.policy.deadline_ms:
                node.save()

    @contextmanager
    def cleanup(self) -> Iterator[None]:
        with trio.move_on_after(_CLEANUP_TIME, shield=True) as scope:
            if any(run.record.detail.stop is StopMode.KILL for run in self.lineage()):
                scope.cancel()
            self._cleanups.add(scope)
            try:
                yield
            finally:
                self._cleanups.discard(scope)

    # Steering

    def stop(self, mode: StopMode) -> None:
        """Stop this hard, or harder if it was told to before."""
        detail, modes = self.record.detail, list(StopMode)
        detail.stop = mode = max(mode, detail.stop or mode, key=modes.index)
        if mode is StopMode.DRAIN and self.record.row.status is not Status.QUEUED:
            timeout = self.settings.stop.drain_timeout
            self._end_within(timeout)
            for node in self.nodes.values():
                if node.is_trigger:
                    node.drain(timeout)
        else:
            self.halt(Verdict(Status.STOPPED))
        if mode is StopMode.KILL:
            for run in self.family():
                for scope in run._cleanups:
                    scope.cancel()

    def stop_node(self, node: Node, mode: StopMode) -> None:
        node.steer().stop = mode
        if mode is StopMode.DRAIN:
            node.drain(self.settings.stop.drain_timeout)
        else:
            node.halt(Verdict(Status.STOPPED))

    @property
    def is_forsaken(self) -> bool:
        """Whether a failure above it, rather than a drain, is why it abandons its waits."""
        return any(run.caller and run.caller.inbox.is_broken for run in self.lineage())

    def cut_short(self) -> None:
        """A message was dropped by a drain from above, which must not pass for success."""
        if self.caller and self.caller.abandons_waits and not self.record.detail.cut_short:
            self.record.detail.cut_short = True
            self.record.save()

    def steered(self, state: ControlState | None) -> None:
        """Apply and save a change to how the run or a node is steered."""
        self.record.detail.control_state = state or self.record.detail.control_state
        self.record.detail.spent = self.spent
        self.record.announce()
        self.obey()

    def obey(self) -> None:
        for run in list(self.family()):
            detail, parent = run.record.detail, run.parent
            run.is_draining = bool(detail.stop or (run.caller and run.caller.abandons_waits))
            run.is_paused = not run.is_draining and (
                detail.paused or bool(parent and parent.is_paused)
            )
            for node in run.nodes.values():
                node.obey()
        for run in (*reversed(list(self.family())), *self.lineage()):
            run._freeze_deadlines()

    def _freeze_deadlines(self) -> None:
        held = any(node.valve.holds and not node.state.has_ended for node in self.nodes.values())
        below = any(child.deadlines.frozen for child in self.children.values())
        is_held = not self.is_draining and (self.is_paused or held or below)
        self.deadlines.freeze(is_held or self.runtime.is_closing)
        self.patience.freeze(self.deadlines.frozen or self._open_waits > 0)

    def count_wait(self, change: int) -> None:
        for run in self.lineage():
            run._open_waits += change
            run.patience.freeze(run.deadlines.frozen or run._open_waits > 0)

    def add_doubt(self, doubt: Doubt) -> None:
        for run in self.lineage():
            if not run.record.has_ended:
                run.record.add_doubts([doubt])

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


def _blaming(node_id: str, cause: Verdict) -> Verdict:
    return Verdict(cause.status, f"Node {node_id}: {cause.error}")
