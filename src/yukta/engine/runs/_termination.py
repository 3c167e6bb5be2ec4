"""How a run ends: the scope that stops it, and how the ends of its nodes decide its own."""

import math
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import trio
from msgspec import Struct

from yukta.engine.journal import SUCCEEDED, RunRecord, Verdict
from yukta.engine.node import Cause, LiveNode
from yukta.model import FAILED, FAILED_ITSELF, Status

_TIME_FOR_CALLS = (
    2.0  # For the `once` calls of a node that is cancelled, to keep them out of doubt.
)

Nodes: TypeAlias = Mapping[str, LiveNode]


class Termination(Struct, eq=False):
    _record: RunRecord
    _drain_timeout: float
    _terminals_left: int
    verdict: Verdict | None = None  # The first one stands.
    is_halted: bool = False  # With a mere verdict, the run may still have dead letters to deliver.
    ends_by: float = math.inf
    scope: trio.CancelScope | None = None

    def use_scope(self, scope: trio.CancelScope) -> None:
        """From now on, this is the scope that stops the run."""
        self.scope = scope
        if self.is_halted:
            scope.cancel()
        elif self.ends_by < math.inf:
            scope.deadline = self.ends_by

    def halt(self, verdict: Verdict | None) -> None:
        """Cancel all of the run's work. With no verdict, it is to go on elsewhere."""
        self.verdict, self.is_halted = self.verdict or verdict, True
        if self.scope is not None:
            self.scope.cancel()

    def begin_drain(self) -> None:
        """Whatever is left after the drain timeout is cancelled."""
        self.ends_by = min(self.ends_by, trio.current_time() + self._drain_timeout)
        if self.scope is not None:
            self.use_scope(self.scope)

    def fail(self, node: LiveNode, cause: Verdict, nodes: Nodes) -> None:
        """End the run at once because of this node."""
        if self.verdict is None:  # Stored, since after a crash the cancelled nodes would hide it.
            self._record.detail.failure = (node.id, cause)
            self._record.save()
        self._blame(node, cause)
        node.end_early(Cause.NOT_NEEDED, cause)
        self._cancel(nodes.values())

    def node_ended(self, node: LiveNode, nodes: Nodes) -> None:
        """A failure ends the run when it reaches a terminal."""
        state = node.state
        if state.status in FAILED and not state.lets_children_finish:
            for link in node.vertex.outbound:
                if nodes[link.target].inbox.is_broken:
                    nodes[link.target].abandon_waits()
        if not node.is_terminal:
            return
        self._terminals_left -= 1
        if state.status is Status.UPSTREAM_FAILED:
            self._drain_behind(_culprit_of(node, nodes), nodes)
        elif state.status in FAILED:
            self.fail(node, Verdict(state.status, state.error), nodes)
        if not self._terminals_left:
            self._cancel(nodes.values())

    def finish(self, nodes: Nodes) -> None:
        """Once no task of the run is left: end every node, and record the run's end."""
        record, verdict = self._record, self._final_verdict(nodes)
        status = verdict.status
        leftover = status if status in (Status.STOPPED, Status.SKIPPED) else Status.CANCELLED
        for node in nodes.values():
            if not node.state.has_ended:
                is_broken = node.inbox.is_broken
                node.end(node.verdict or Verdict(Status.UPSTREAM_FAILED if is_broken else leftover))
            if node.state.status is not Status.SUCCESS or node.state.exhausted:
                record.count_leftovers(node.vertex)
            if status is not Status.SUCCESS:
                _skip_other_ports(node, nodes)
        record.finish(status, verdict.error or record.detail.error, leftover)
        self.scope = None

    def _final_verdict(self, nodes: Nodes) -> Verdict:
        detail, verdict = self._record.detail, self.verdict
        if detail.stop or (detail.cut_short and verdict is None):
            return Verdict(Status.STOPPED, verdict.error if verdict else None)
        if verdict is not None:
            return verdict
        for node in nodes.values():
            if node.is_terminal and node.state.status is not Status.STOPPED:
                return SUCCEEDED
        return Verdict(Status.STOPPED)

    def _drain_behind(self, culprit: LiveNode, nodes: Nodes) -> None:
        """Cancel the other branches, and let those behind the failure finish what they hold."""
        self._blame(culprit, Verdict(culprit.state.status, culprit.state.error))
        self.begin_drain()
        failing: set[str] = set()
        for node in nodes.values():
            inbound, rule = node.vertex.inbound, node.vertex.policy.trigger
            failed = sum(link.source in failing for link in inbound)
            if node.state.status in FAILED or rule.is_broken_by(failed, len(inbound)):
                failing.add(node.id)
                if node.run.is_paused or node.valve.is_holding:  # It would never finish.
                    node.end_early(Cause.HALT, Verdict(Status.UPSTREAM_FAILED))
        self._cancel(node for node in nodes.values() if node.id not in failing)

    def _blame(self, node: LiveNode, cause: Verdict) -> None:
        self.verdict = self.verdict or Verdict(cause.status, f"Node {node.id}: {cause.error}")

    def _cancel(self, nodes: Iterable[LiveNode]) -> None:
        for node in nodes:
            if not node.state.has_ended:
                status = Status.STOPPED if self._record.detail.stop else Status.CANCELLED
                node.end_early(Cause.NOT_NEEDED, Verdict(status))
                node.end_within(_TIME_FOR_CALLS)


def _culprit_of(node: LiveNode, nodes: Nodes) -> LiveNode:
    """The node whose own failure has reached this one."""
    # In a paused run the nodes behind a failure end at once, and so in any order.
    failed = [each for each in nodes.values() if each.state.status in FAILED_ITSELF]
    while node.state.status not in FAILED_ITSELF:
        parents = (nodes[link.source] for link in node.vertex.inbound)
        node = next(each for each in (*parents, *failed) if each.state.status in FAILED)
    return node


def _skip_other_ports(node: LiveNode, nodes: Nodes) -> None:
    """Pass over output that was never meant for the node, so that a retry does not ask for it."""
    for link in node.vertex.inbound:
        if node.inbox.needed_from(link.source) == math.inf:
            node.state.watermarks[link.source] = nodes[link.source].state.emitted
