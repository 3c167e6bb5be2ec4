"""What each command does to a live run. None of it waits, so its checks hold when it acts."""

from collections.abc import Callable
from typing import Any

from yukta import commands
from yukta.model import (
    DEFAULT_PORT,
    Conflict,
    ControlState,
    Forbidden,
    Invalid,
    Json,
    NotFound,
    StopMode,
    copy_json,
)
from yukta.plugin import Category, Signal

from ._context import CallContext
from ._failures import explain
from ._holds import save_steering, stop_node, stop_run
from ._node import Node
from ._record import storable
from ._run import Run
from ._valve import field_reader
from ._waits import answer


def steer(run: Run, command: commands.Command, actor: str | None) -> Json:
    """Returns the node's reply, for a command that has one."""
    if not isinstance(command, commands.NodeCommand):
        save_steering(run, _ON_A_RUN[type(command)](run, command))
        return None
    node = run.nodes.get(command.node_id)
    if node is None:
        raise NotFound(f"Node not found: {command.node_id}")
    is_over = node.state.has_ended or node.verdict is not None or run.verdict is not None
    if isinstance(command, commands.SignalNode):
        if is_over:
            raise Conflict(f"Node {node.id} has ended, so it is not waiting")
        answer(
            node,
            Signal(command.name, command.decision, copy_json(command.data), actor),
            command.wait_id,
        )
    elif is_over:
        raise NotFound(f"Node {node.id} has ended, so it cannot be steered")
    elif isinstance(command, commands.TellNode):
        return _tell(node, command)
    else:
        save_steering(run, _ON_A_NODE[type(command)](node, command))
    return None


def _pause(run: Run, _: commands.PauseWorkflow) -> ControlState:
    _refuse_if_stopping(run)
    run.record.detail.paused = True
    for valve in run.record.detail.valves.values():
        valve.finishing = 0
    return ControlState.PAUSED


def _resume(run: Run, _: commands.ResumeWorkflow) -> ControlState:
    _refuse_if_stopping(run)
    run.record.detail.paused = False
    for node in run.nodes.values():
        _drop_unused_steps(node)
    return ControlState.RESUMED


def _stop(run: Run, command: commands.StopWorkflow) -> ControlState:
    if command.reason:
        run.record.detail.error = storable(command.reason)
    stop_run(run, command.mode)
    return ControlState.STOPPING


def _set_priority(run: Run, command: commands.SetPriority) -> None:
    admission = run.runtime.admission
    if not admission.is_queued(run):
        raise Invalid(f"Only a QUEUED run has a priority to change; {run.id} is not waiting")
    if abs(command.priority) >= 2**53:
        raise Invalid("The priority is too large")
    run.record.detail.priority = command.priority
    admission.requeue(run)


def _pause_node(node: Node, _: commands.PauseNode) -> ControlState:
    valve = node.valve_to_change()
    valve.paused, valve.until, valve.finishing = True, 0, 0
    return ControlState.NODE_PAUSED


def _resume_node(node: Node, _: commands.ResumeNode) -> ControlState:
    valve = node.valve_to_change()
    valve.paused, valve.stepping, valve.until = False, False, 0
    return ControlState.NODE_RESUMED


def _stop_node(node: Node, command: commands.StopNode) -> ControlState:
    node.log("WARN", f"Stopping: {command.reason}" if command.reason else "Stopping")
    stop_node(node, StopMode.CANCEL if command.immediate else StopMode.DRAIN)
    return ControlState.NODE_STOPPED


def _skip(node: Node, command: commands.SkipNode) -> ControlState:
    if node.plugin.type.category is not Category.PROCESSOR:
        raise Invalid(f"Only a processor can be skipped, and {node.id} is not one")
    if command.skip and not any(link.carries(DEFAULT_PORT) for link in node.vertex.outbound):
        raise Invalid(
            f"No edge carries the default port of {node.id}, so skipping would lose messages"
        )
    node.valve_to_change().skipping = command.skip
    return ControlState.NODE_SKIPPED if command.skip else ControlState.NODE_UNSKIPPED


def _enable_steps(node: Node, _: commands.EnableStepMode) -> ControlState:
    node.valve_to_change().stepping = True
    return ControlState.STEP_MODE_ENABLED


def _disable_steps(node: Node, _: commands.DisableStepMode) -> ControlState:
    node.valve_to_change().stepping = False
    _drop_unused_steps(node)
    return ControlState.STEP_MODE_DISABLED


def _step(node: Node, command: commands.StepNode) -> ControlState:
    if not 0 < command.count < 2**53:
        raise Invalid(f"The count of steps must be a positive number, not {command.count}")
    node.step(command.count)
    return ControlState.NODE_STEPPED


def _set_breakpoint(node: Node, command: commands.SetBreakpoint) -> None:
    field_reader(command.field)
    node.valve_to_change().breakpoint = (command.field, command.equals)


def _clear_breakpoint(node: Node, _: commands.ClearBreakpoint) -> None:
    node.valve_to_change().breakpoint = None


def _tell(node: Node, command: commands.TellNode) -> Json:
    if node.waits or node.plugin.question:
        raise Forbidden(f"Node {node.id} waits for signals, which only the signal command gives")
    if (on_command := node.plugin.type.on_command) is None:
        raise Invalid(f"{node.plugin.type.name} takes no commands")
    try:
        return node.stamper.clean(
            on_command(command.body, node.plugin.options, CallContext.without_call(node))
        )
    except Exception as error:
        raise Invalid(f"Node {node.id} refused: {node.stamper.mask(explain(error))}") from error


def _refuse_if_stopping(run: Run) -> None:
    if run.record.detail.stop:
        raise Conflict(f"Execution {run.id} is stopping")


def _drop_unused_steps(node: Node) -> None:
    if node.valve.state.until and not node.valve.holds:
        node.valve_to_change().until = 0


_ON_A_RUN: dict[type, Callable[[Run, Any], ControlState | None]] = {
    commands.PauseWorkflow: _pause,
    commands.ResumeWorkflow: _resume,
    commands.StopWorkflow: _stop,
    commands.SetPriority: _set_priority,
}
_ON_A_NODE: dict[type, Callable[[Node, Any], ControlState | None]] = {
    commands.PauseNode: _pause_node,
    commands.ResumeNode: _resume_node,
    commands.StopNode: _stop_node,
    commands.SkipNode: _skip,
    commands.EnableStepMode: _enable_steps,
    commands.DisableStepMode: _disable_steps,
    commands.StepNode: _step,
    commands.SetBreakpoint: _set_breakpoint,
    commands.ClearBreakpoint: _clear_breakpoint,
}
