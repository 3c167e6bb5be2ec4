"""How the ends of its nodes decide the end of a run."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from yukta.model import FAILED, FAILED_ITSELF, Status

from ._holds import spread_holds
from ._state import SUCCEEDED, Verdict

if TYPE_CHECKING:
    from ._node import Node
    from ._run import Run

_LANDING_TIME = 2.0


def after_node_end(node: "Node") -> None:
    run, state = node.run, node.state
    if run.deadlines.frozen:
        spread_holds(run)
    if not node.is_terminal:
        return
    run.terminals_left -= 1
    if state.status is Status.UPSTREAM_FAILED:
        _fail_behind(_culprit_of(node))
    elif state.status in FAILED:
        fail_run(node, Verdict(state.status, state.error))
    if not run.terminals_left:
        _cancel(run.nodes.values())


def fail_run(node: "Node", cause: Verdict) -> None:
    """End the run because of this node."""
    if node.run.verdict is None:  # Or after a crash, the nodes that it cancels would hide it.
        node.run.record.detail.failure = (node.id, cause)
        node.run.record.save()
    _blame(node, cause)
    node.give_up(cause)
    _cancel(node.run.nodes.values())


def final_verdict(run: "Run") -> Verdict:
    detail = run.record.detail
    if detail.stop or (detail.cut_short and run.verdict is None):
        return Verdict(Status.STOPPED, run.verdict.error if run.verdict else None)
    if run.verdict is not None:
        return run.verdict
    for node in run.nodes.values():
        if node.is_terminal and node.state.status is not Status.STOPPED:
            return SUCCEEDED
    return Verdict(Status.STOPPED)


def _culprit_of(node: "Node") -> "Node":
    nodes = node.run.nodes
    while node.state.status not in FAILED_ITSELF:
        parents = [nodes[link.source] for link in node.vertex.inbound]
        # In a paused run, the nodes behind a failure end at once, and so in any order.
        candidates = (
            *parents,
            *(each for each in nodes.values() if each.state.status in FAILED_ITSELF),
        )
        node = next(each for each in candidates if each.state.status in FAILED)
    return node


def _fail_behind(culprit: "Node") -> None:
    """Cancel the other branches, and let those behind the failure finish what they hold."""
    run = culprit.run
    _blame(culprit, Verdict(culprit.state.status, culprit.state.error))
    run.end_within(run.settings.stop.drain_timeout)
    failing: set[str] = set()
    for node in run.nodes.values():
        inbound, rule = node.vertex.inbound, node.vertex.policy.trigger
        failed = sum(link.source in failing for link in inbound)
        if node.state.status in FAILED or rule.is_broken_by(failed, len(inbound)):
            failing.add(node.id)
            if run.is_paused or node.valve.holds:
                node.halt(Verdict(Status.UPSTREAM_FAILED))
    _cancel(node for node in run.nodes.values() if node.id not in failing)


def _blame(node: "Node", cause: Verdict) -> None:
    node.run.verdict = node.run.verdict or Verdict(cause.status, f"Node {node.id}: {cause.error}")


def _cancel(nodes: Iterable["Node"]) -> None:
    """At once, but for a moment in which `once` calls may land rather than be in doubt."""
    for node in nodes:
        if not node.state.has_ended:
            status = Status.STOPPED if node.run.record.detail.stop else Status.CANCELLED
            node.give_up(Verdict(status))
            node.end_within(_LANDING_TIME)
