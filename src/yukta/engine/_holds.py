"""Pauses and stops, and how they spread through a tree of runs.

A pause or a drain goes down to the children. Frozen clocks go up, since a parent must not time
out on a child that someone is holding.
"""

from typing import TYPE_CHECKING

from yukta.model import ControlState, Status, StopMode

from ._state import Verdict

if TYPE_CHECKING:
    from ._node import Node
    from ._run import Run

_BY_FORCE = list(StopMode)


def save_steering(run: "Run", state: ControlState | None) -> None:
    """Store, announce and act on a change to how the run or one of its nodes is steered."""
    detail = run.record.detail
    detail.control_state = state or detail.control_state
    detail.spent = run.clock.spent if run.clock else 0.0
    run.record.announce()
    spread_holds(run)


def spread_holds(top: "Run") -> None:
    family = list(top.family())
    for run in family:
        detail, parent, caller = run.record.detail, run.parent, run.caller
        run.is_draining = bool(detail.stop or (caller and caller.abandons_waits))
        run.is_paused = not run.is_draining and (detail.paused or bool(parent and parent.is_paused))
        for node in run.nodes.values():
            node.follow_holds()
    for run in (*reversed(family), *top.lineage()):
        _freeze_deadlines(run)


def count_wait(run: "Run", change: int) -> None:
    for waiting in run.lineage():
        waiting.open_waits += change
        waiting.callers_clocks.freeze(waiting.deadlines.frozen or waiting.open_waits > 0)


def stop_run(run: "Run", mode: StopMode) -> None:
    """Stop this hard, or harder if it was told to before."""
    detail = run.record.detail
    detail.stop = mode = max(mode, detail.stop or mode, key=_BY_FORCE.index)
    if mode is StopMode.DRAIN and run.record.row.status is not Status.QUEUED:
        run.end_within(run.settings.stop.drain_timeout)
        for node in run.nodes.values():
            if node.is_trigger:
                node.drain()
    else:
        run.halt(Verdict(Status.STOPPED))
    if mode is StopMode.KILL:
        for member in run.family():
            for scope in member.cleanups:
                scope.cancel()


def stop_node(node: "Node", mode: StopMode) -> None:
    valve = node.valve_to_change()
    valve.stop = mode
    if valve.cut_at is None:
        parents = (node.run.nodes[link.source] for link in node.vertex.inbound)
        valve.cut_at = {parent.id: parent.state.emitted for parent in parents}
    if mode is StopMode.DRAIN:
        node.drain()
    else:
        node.halt(Verdict(Status.STOPPED))


def _freeze_deadlines(run: "Run") -> None:
    at_a_node = any(node.valve.holds and not node.state.has_ended for node in run.nodes.values())
    below = any(child.deadlines.frozen for child in run.children.values())
    is_held = not run.is_draining and (run.is_paused or at_a_node or below)
    run.deadlines.freeze(is_held or run.runtime.is_closing)
    run.callers_clocks.freeze(run.deadlines.frozen or run.open_waits > 0)
