"""What each command does to a live run. None of it waits, so its checks hold when it acts."""

from collections.abc import Callable
from typing import Any

from yukta import commands
from yukta.engine.drivers import NodeContext
from yukta.engine.journal import storable
from yukta.engine.node import LiveNode, deliver_signal, explain, field_reader
from yukta.engine.runs import Admission, Run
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


def steer(run: Run, command: commands.Command, actor: str | None, admission: Admission) -> Json:
    """Returns the node's reply, for a command that has one."""
    if isinstance(command, commands.SetPriority):
        _set_priority(run, command, admission)
        run.save_steering(None)
        return None
    if not isinstance(command, commands.NodeCommand):
        run.save_steering(_ON_A_RUN[type(command)](run, command))
        return None
    node = run.nodes.get(command.node_id)
    if node is None:
        raise NotFound(f"Node not found: {command.node_id}")
    is_over = (
        node.state.has_ended or node.verdict is not None or run.termination.verdict is not None
    )
    if isinstance(command, commands.SignalNode):
        if is_over:
            raise Conflict(f"Node {node.id} has ended, so it is not waiting")
        deliver_signal(
            node,
            Signal(command.name, command.decision, copy_json(command.data), actor),
            command.wait_id,
        )
    elif is_over:
        raise NotFound(f"Node {node.id} has ended, so it cannot be steered")
    elif isinstance(command, commands.TellNode):
        return _tell(node, command)
    else:
        run.save_steering(_ON_A_NODE[type(command)](run, node, command))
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
    run.stop(command.mode)
    return ControlState.STOPPING


def _set_priority(run: Run, command: commands.SetPriority, admission: Admission) -> None:
    if run.parent or run.has_slot.is_set():
        raise Invalid(f"Only a QUEUED run has a priority to change; {run.id} is not waiting")
    if abs(command.priority) >= 2**53:
        raise Invalid("The priority is too large")
    run.record.detail.priority = command.priority
    admission.set_priority(run)


def _pause_node(run: Run, node: LiveNode, _: commands.PauseNode) -> ControlState:
    valve = node.valve_to_change()
    valve.paused, valve.until, valve.finishing = True, 0, 0
    return ControlState.NODE_PAUSED


def _resume_node(run: Run, node: LiveNode, _: commands.ResumeNode) -> ControlState:
    valve = node.valve_to_change()
    valve.paused, valve.stepping, valve.until = False, False, 0
    return ControlState.NODE_RESUMED


def _stop_node(run: Run, node: LiveNode, command: commands.StopNode) -> ControlState:
    node.log("WARN", f"Stopping: {command.reason}" if command.reason else "Stopping")
    run.stop_node(node, StopMode.CANCEL if command.immediate else StopMode.DRAIN)
    return ControlState.NODE_STOPPED


def _skip(run: Run, node: LiveNode, command: commands.SkipNode) -> ControlState:
    if node.plugin.type.category is not Category.PROCESSOR:
        raise Invalid(f"Only a processor can be skipped, and {node.id} is not one")
    if command.skip and not any(link.carries(DEFAULT_PORT) for link in node.vertex.outbound):
        raise Invalid(
            f"No edge carries the default port of {node.id}, so skipping would lose messages"
        )
    node.valve_to_change().skipping = command.skip
    return ControlState.NODE_SKIPPED if command.skip else ControlState.NODE_UNSKIPPED


def _enable_steps(run: Run, node: LiveNode, _: commands.EnableStepMode) -> ControlState:
    node.valve_to_change().stepping = True
    return ControlState.STEP_MODE_ENABLED


def _disable_steps(run: Run, node: LiveNode, _: commands.DisableStepMode) -> ControlState:
    node.valve_to_change().stepping = False
    _drop_unused_steps(node)
    return ControlState.STEP_MODE_DISABLED


def _step(run: Run, node: LiveNode, command: commands.StepNode) -> ControlState:
    if not 0 < command.count < 2**53:
        raise Invalid(f"The count of steps must be a positive number, not {command.count}")
    node.step(command.count)
    return ControlState.NODE_STEPPED


def _set_breakpoint(run: Run, node: LiveNode, command: commands.SetBreakpoint) -> None:
    field_reader(command.field)
    node.valve_to_change().breakpoint = (command.field, command.equals)


def _clear_breakpoint(run: Run, node: LiveNode, _: commands.ClearBreakpoint) -> None:
    node.valve_to_change().breakpoint = None


def _tell(node: LiveNode, command: commands.TellNode) -> Json:
    if node.waits or node.plugin.question:
        raise Forbidden(f"Node {node.id} waits for signals, which only the signal command gives")
    if (on_command := node.plugin.type.on_command) is None:
        raise Invalid(f"{node.plugin.type.name} takes no commands")
    try:
        return node.factory.clean(
            on_command(command.body, node.plugin.options, NodeContext.without_call(node))
        )
    except Exception as error:
        raise Invalid(f"Node {node.id} refused: {node.factory.mask(explain(error))}") from error


def _refuse_if_stopping(run: Run) -> None:
    if run.record.detail.stop:
        raise Conflict(f"Execution {run.id} is stopping")


def _drop_unused_steps(node: LiveNode) -> None:
    if node.valve.state.until and not node.valve.is_holding:
        node.valve_to_change().until = 0


_ON_A_RUN: dict[type, Callable[[Run, Any], ControlState | None]] = {
    commands.PauseWorkflow: _pause,
    commands.ResumeWorkflow: _resume,
    commands.StopWorkflow: _stop,
}
_ON_A_NODE: dict[type, Callable[[Run, LiveNode, Any], ControlState | None]] = {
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
