"""Tools that steer runs and their nodes."""

from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from yukta import commands, service
from yukta.engine import CallCounts
from yukta.model import Json, StopMode, as_text
from yukta.service import Invocation, View

from ._actions import NODE_ACTIONS, RUN_ACTIONS, required
from ._tool import ExecutionId, NodeId, SessionId, WorkflowId, tool


class Controlled(View, frozen=True, kw_only=True):
    """`resultExecutionIds` has the run that the action made, or those that STOP_ALL stopped."""

    action: str
    execution_id: str | None
    node_id: str | None
    result_execution_ids: list[str]
    message: str
    calls: CallCounts | None = None


@tool(
    service.send_command, "destroys", runs_nodes=True, also_takes=RUN_ACTIONS.parameters("STOP_ALL")
)
async def control_workflow(
    call: Invocation,
    *,
    session_id: SessionId,
    action: str,
    execution_id: ExecutionId | None = None,
    workflow_id: WorkflowId | None = None,
    from_node_id: NodeId | None = None,
    **given: Any,
) -> Controlled:
    """Steer a run. Every action needs `executionId`, except STOP_ALL, which needs `workflowId`.

    RETRY goes on from wherever the run failed, and RECOVER continues an ABORTED run. Neither
    repeats a call that succeeded; both repeat the calls in doubt, unless `doubts` settles them.
    RESTART and RESTART_FROM_NODE (with `fromNodeId`) do repeat calls that succeeded: call them
    with `dryRun` first, and tell the user `calls.repeated` before you go ahead. All four make a
    new run, whose id is in `resultExecutionIds`. DISMISS marks an unresolved run as dealt with.
    """
    RUN_ACTIONS.refuse_strays(action, given)
    if action == "STOP_ALL":
        stopped = await service.stop_workflow(
            call,
            session_id=session_id,
            workflow_id=required(action, "workflowId", workflow_id),
            mode=given.get("mode", StopMode.DRAIN),
            reason=given.get("reason"),
        )
        return Controlled(
            action=action,
            execution_id=None,
            node_id=None,
            result_execution_ids=stopped.execution_ids,
            message=f"Runs told to stop: {len(stopped.execution_ids)}",
        )
    execution_id = required(action, "executionId", execution_id)
    if action == "RESTART_FROM_NODE":
        given["node_id"] = required(action, "fromNodeId", from_node_id)
    command = RUN_ACTIONS.command(action, given)
    return await _send(call, session_id, execution_id, action, command, given.get("dry_run", False))


@tool(
    service.send_command, "destroys", runs_nodes=True, also_takes=NODE_ACTIONS.parameters("UNSKIP")
)
async def control_node(
    call: Invocation,
    *,
    session_id: SessionId,
    execution_id: ExecutionId,
    node_id: NodeId,
    action: str,
    **given: Any,
) -> Controlled:
    """Steer one node of a run. SKIP passes a processor's input through untouched.

    RETRY is that of control_workflow, for this node's failed messages alone. The new run's id is
    in `resultExecutionIds`. After fixing the node with create_session, RETRY with `latest`.
    """
    NODE_ACTIONS.refuse_strays(action, given)
    if action == "STOP":
        given["reason"] = given.get("reason") or "Stopped via MCP"
    command = (
        commands.SkipNode(node_id, skip=False)
        if action == "UNSKIP"
        else NODE_ACTIONS.command(action, {**given, "node_id": node_id})
    )
    return await _send(call, session_id, execution_id, action, command, given.get("dry_run", False))


@tool(service.send_command, "adds")
async def set_node_breakpoint(
    call: Invocation,
    *,
    session_id: SessionId,
    execution_id: ExecutionId,
    node_id: NodeId,
    field: Annotated[str, Meta(description="payload, payload.a.b or metadata.key")],
    equals_value: Annotated[str | bool | int | float, Meta(description="Compared as text")],
) -> Controlled:
    """Hold a node before the first message whose field has a value, until control_node RESUME."""
    command = commands.SetBreakpoint(node_id, field, as_text(equals_value))
    return await _send(call, session_id, execution_id, "BREAKPOINT_SET", command)


@tool(service.send_command, "destroys", runs_nodes=True)
async def signal_node(
    call: Invocation,
    *,
    session_id: SessionId,
    execution_id: ExecutionId,
    node_id: NodeId,
    signal_name: Annotated[str, Meta(description="The approval's `name`")],
    decision: Annotated[
        str, Meta(description="approve, reject, or one of the approval's `decisions`")
    ],
    data: Annotated[
        Json, Meta(description="Any JSON, passed on as the metadata `signal.data`")
    ] = None,
    wait_id: Annotated[str, Meta(description="The approval's `waitId`; by default the oldest")]
    | None = None,
) -> Controlled:
    """Answer a message that waits for a signal, as list_pending_approvals shows them.

    An approval is meant for a person: send only the decision that the user has made.
    """
    command = commands.SignalNode(node_id, signal_name, decision, data, wait_id or None)
    return await _send(call, session_id, execution_id, "SIGNAL", command)


async def _send(
    call: Invocation,
    session_id: str,
    execution_id: str,
    action: str,
    command: commands.Command,
    dry_run: bool = False,
) -> Controlled:
    node_id = command.node_id if isinstance(command, commands.NodeCommand) else None
    answer = partial(Controlled, action=action, execution_id=execution_id, node_id=node_id)
    if dry_run:
        trial = await service.repair_run(
            call, session_id=session_id, execution_id=execution_id, command=command, dry_run=True
        )
        message = "Dry run: nothing was changed"
        return answer(result_execution_ids=[], message=message, calls=trial.calls)
    steered = await service.send_command(
        call, session_id=session_id, execution_id=execution_id, command=command
    )
    made = [] if steered.execution_id == execution_id else [steered.execution_id]
    return answer(
        result_execution_ids=made,
        message=f"{action} started the run {made[0]}" if made else f"{action} applied",
    )
