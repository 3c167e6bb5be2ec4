"""A node's task, from its first wait to its last status."""

import logging
from contextlib import nullcontext

import trio

from yukta.engine.journal import SUCCEEDED, Verdict
from yukta.engine.node import (
    Cause,
    Clock,
    LiveNode,
    Phase,
    contains,
    explain,
    primary_error,
    timeout_text,
)
from yukta.model import Status

from ._call_queue import CallQueue
from ._inline import ResumePoint, run_inline
from ._stream import drive_stream

_NO_CLOCK = nullcontext()

log = logging.getLogger("yukta.engine")


@trio.lowlevel.enable_ki_protection
async def run_node(node: LiveNode) -> None:
    """If the run is cancelled, this is too, and the run then ends the node."""
    try:
        if node.plugin.type.takes_stream or node.vertex.policy.deadline_ms or node.ledger.notes:
            await _drive(node, None)
        elif resume_at := await run_inline(node):
            await _drive(node, resume_at)
    except BaseException as error:
        if contains(error, (trio.Cancelled, KeyboardInterrupt)):
            node.services.halt_if_interrupted(error)
            raise
        log.exception("Node %s of run %s broke", node.id, node.run.id)
        why = node.factory.mask(explain(primary_error(error)))
        node.end_early(Cause.HALT, Verdict(Status.ERROR, why))
    if node.verdict and node.phase in (Phase.FLUSHING, Phase.FINISHING_CALLS_THEN_FLUSHING):
        node.idle, node.phase = None, Phase.FLUSHING
        with trio.CancelScope(deadline=node.ends_by) as node.scope:
            await node.outbox.send()
    node.end(node.verdict or _own_verdict(node))
    node.save()
    node.run.node_ended(node.id)


async def _drive(node: LiveNode, resume_at: ResumePoint | None) -> None:
    """Set up the node's clocks, and run its driver under them."""
    is_inline = node.vertex.is_inline
    node.scope = trio.CancelScope(deadline=node.ends_by)
    if not is_inline:  # Its scope serves as the idle clock's too, which saves entering two.
        limit = node.plugin.idle_timeout
        node.idle = Clock(limit, node.clocks, reasons=0, scope=node.scope, latest=node.ends_by)
    if ms := node.vertex.policy.deadline_ms:
        run, has_begun = node.run, node.state.status is Status.RUNNING
        node.deadline = run.clock_named(
            f"node/{node.id}", ms / 1000, run.deadlines, node.state.spent, int(has_begun)
        )
    queue = None
    try:
        with node.idle or node.scope, node.deadline or _NO_CLOCK:
            if node.verdict is not None:
                return
            if node.plugin.type.takes_stream:
                await drive_stream(node)
            elif is_inline or node.plugin.concurrency == 1:
                await (queue := CallQueue(node, None)).run(resume_at)
            else:
                async with trio.open_nursery() as workers:
                    await (queue := CallQueue(node, workers)).run(resume_at)
    finally:
        if queue is not None:
            queue.close()


def _own_verdict(node: LiveNode) -> Verdict:
    """Of a node that nothing else has given one."""
    state, valve = node.state, node.valve.state
    if node.idle and node.idle.ran_out and not valve.stop:
        why = timeout_text("node idle timeout", node.idle.limit, "the node's timeoutSeconds")
        return Verdict(Status.TIMED_OUT, why)
    if node.deadline and node.deadline.ran_out:
        why = timeout_text("node deadline", node.deadline.limit, "engine.deadlineMs")
        return Verdict(Status.TIMED_OUT, why)
    if node.inbox.is_broken:
        return Verdict(Status.UPSTREAM_FAILED)
    if valve.stop or state.was_cut_short:
        return Verdict(Status.STOPPED)
    is_unreached = not (node.is_trigger or state.settled or state.in_hand or state.emitted)
    return Verdict(Status.SKIPPED) if valve.skipping or is_unreached else SUCCEEDED
