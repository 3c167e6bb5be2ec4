"""A node's task, from its first wait to its last status."""

import logging
from contextlib import nullcontext

import trio

from yukta.model import Status

from ._clocks import Clock, ran_out
from ._endings import after_node_end
from ._failures import chief, explain, holds
from ._inline import Stall, sprint
from ._line import Line
from ._node import Node
from ._state import SUCCEEDED, Verdict
from ._stream import drive_stream

_NO_CLOCK = nullcontext()

log = logging.getLogger("yukta.engine")


@trio.lowlevel.enable_ki_protection
async def run_node(node: Node) -> None:
    """A run that is cancelled ends its nodes itself."""
    try:
        if node.plugin.type.takes_stream or node.vertex.policy.deadline_ms or node.ledger.notes:
            await _drive(node, None)
        elif stall := await sprint(node):
            await _drive(node, stall)
    except BaseException as error:
        if holds(error, (trio.Cancelled, KeyboardInterrupt)):
            node.run.runtime.halt_if_interrupted(error)
            raise
        log.exception("Node %s of run %s broke", node.id, node.run.id)
        node.halt(Verdict(Status.ERROR, node.stamper.mask(explain(chief(error)))))
    if node.lets_output_out:
        node.idle = None
        with trio.CancelScope(deadline=node.ends_by) as node.scope:
            await node.outlet.send()
    node.end(node.verdict or _natural_verdict(node))
    node.save()
    after_node_end(node)


async def _drive(node: Node, stall: Stall | None) -> None:
    node.scope = trio.CancelScope(deadline=node.ends_by)
    if not node.is_inline:  # Its scope serves as the idle clock's too, which saves entering two.
        limit = node.plugin.idle_timeout
        node.idle = Clock(limit, node.clocks, reasons=0, scope=node.scope, latest=node.ends_by)
    if ms := node.vertex.policy.deadline_ms:
        has_begun = node.state.status is Status.RUNNING
        node.deadline = Clock(ms / 1000, node.run.deadlines, node.state.spent, int(has_begun))
    line = None
    try:
        with node.idle or node.scope, node.deadline or _NO_CLOCK:
            if node.verdict is not None:
                return
            if node.plugin.type.takes_stream:
                await drive_stream(node)
            elif node.is_inline or node.plugin.concurrency == 1:
                await (line := Line(node, None)).take_input(stall)
            else:
                async with trio.open_nursery() as workers:
                    await (line := Line(node, workers)).take_input(stall)
    finally:
        if line is not None:
            line.log_unsent_effects()


def _natural_verdict(node: Node) -> Verdict:
    if node.idle and node.idle.ran_out and not node.valve.state.stop:
        why = ran_out("node idle timeout", node.idle.limit, "the node's timeoutSeconds")
        return Verdict(Status.TIMED_OUT, why)
    if node.deadline and node.deadline.ran_out:
        why = ran_out("node deadline", node.deadline.limit, "engine.deadlineMs")
        return Verdict(Status.TIMED_OUT, why)
    if node.inbox.is_broken:
        return Verdict(Status.UPSTREAM_FAILED)
    state = node.state
    if node.valve.state.stop or state.was_cut_short:
        return Verdict(Status.STOPPED)
    is_unreached = not (node.is_trigger or state.settled or state.in_hand or state.emitted)
    return Verdict(Status.SKIPPED) if node.valve.state.skipping or is_unreached else SUCCEEDED
