"""Tools that steer runs and their nodes."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import Annotated

from msgspec import Meta

from yukta import commands, service
from yukta.engine import CallCounts
from yukta.model import Invalid, Json, StopMode, as_text
from yukta.service import Call, View

from ._tool import ExecutionId, NodeId, SessionId, WorkflowId, tool

Reason = Annotated[str, Meta(description="Why, for a stop or a dismissal")]
Latest = Annotated[bool, Meta(description="For a retry or a restart: use the current definition")]
DryRun = Annotated[
    bool, Meta(description="For a retry, recovery or restart: change nothing, and answer `calls`")
]
Doubts = Annotated[
    commands.Doubts,
    Meta(
        description="For a retry or recovery, what became of the calls in `inDoubt`: repeat (the "
        "default) makes them again, done says that they happened, and fail that they did not. "
        "Or an object from each `callKey` to its outcome and, with done, its `result`. "
        "Send only what the user has confirmed"
    ),
]


_ACTIONS_THAT_TAKE = {
    "latest": ("RETRY", "RESTART", "RESTART_FROM_NODE"),
    "doubts": ("RETRY", "RECOVER"),
    "dryRun": ("RETRY", "RECOVER", "RESTART", "RESTART_FROM_NODE"),
}


class RunAction(StrEnum):
    PAUSE = "PAUSE"
    RESUME = "RESUME"
    STOP = "STOP"
    STOP_ALL = "STOP_ALL"
    RESTART = "RESTART"
    RESTART_FROM_NODE = "RESTART_FROM_NODE"
    RECOVER = "RECOVER"
    RETRY = "RETRY"
    DISMISS = "DISMISS"


class NodeAction(StrEnum):
    PAUSE = "PAUSE"
    RESUME = "RESUME"
    STOP = "STOP"
    STEP_ENABLE = "STEP_ENABLE"
    STEP_DISABLE = "STEP_DISABLE"
    STEP = "STEP"
    SKIP = "SKIP"
    UNSKIP = "UNSKIP"
    RETRY = "RETRY"
    BREAKPOINT_CLEAR = "BREAKPOINT_CLEAR"


class Controlled(View, frozen=True, kw_only=True):
    """`resultExecutionIds` has the run that the action made, or those that STOP_ALL stopped."""

    action: str
    execution_id: str | None
    node_id: str | None
    result_execution_ids: list[str]
    message: str
    calls: CallCounts | None = None


@tool(service.send_command, "destroys", runs_nodes=True)
async def control_workflow(
    call: Call,
    *,
    session_id: SessionId,
    action: RunAction,
    execution_id: ExecutionId | None = None,
    workflow_id: WorkflowId | None = None,
    from_node_id: NodeId | None = None,
    reason: Reason | None = None,
    mode: Annotated[StopMode, Meta(description="DRAIN lets work in hand finish")] = StopMode.DRAIN,
    latest: Latest = False,
    doubts: Doubts | None = None,
    dry_run: DryRun = False,
) -> Controlled:
    """Steer a run. Every action needs `executionId`, except STOP_ALL, which needs `workflowId`.

    RETRY goes on from wherever the run failed, and RECOVER continues an ABORTED run. Neither
    repeats a call that succeeded; both repeat the calls in doubt, unless `doubts` settles them.
    RESTART and RESTART_FROM_NODE (with `fromNodeId`) do repeat calls that succeeded: call them
    with `dryRun` first, and tell the user `calls.repeated` before you go ahead. All four make a
    new run, whose id is in `resultExecutionIds`. DISMISS marks an unresolved run as dealt with.
    """
    _refuse_strays(action, latest=latest, doubts=doubts, dryRun=dry_run)

    def required(name: str, value: str | None) -> str:
        if not value:
            raise Invalid(f"{name} is required for action {action}.")
        return value

    if action is RunAction.STOP_ALL:
        stopped = await service.stop_workflow(
            call,
            session_id=session_id,
            workflow_id=required("workflowId", workflow_id),
            mode=mode,
            reason=reason,
        )
        return Controlled(
            action=action,
            execution_id=None,
            node_id=None,
            result_execution_ids=stopped.execution_ids,
            message=f"Runs told to stop: {len(stopped.execution_ids)}",
        )
    makers: dict[RunAction, Callable[[], commands.Command]] = {
        RunAction.PAUSE: commands.PauseWorkflow,
        RunAction.RESUME: commands.ResumeWorkflow,
        RunAction.STOP: partial(commands.StopWorkflow, mode, reason),
        RunAction.RESTART: partial(commands.Restart, latest),
        RunAction.RESTART_FROM_NODE: lambda: commands.RestartFromNode(
            required("fromNodeId", from_node_id), latest
        ),
        RunAction.RECOVER: partial(commands.Recover, doubts),
        RunAction.RETRY: partial(commands.Retry, latest, doubts),
        RunAction.DISMISS: partial(commands.Dismiss, reason),
    }
    return await _send(
        call, session_id, required("executionId", execution_id), action, makers[action](), dry_run
    )


@tool(service.send_command, "destroys", runs_nodes=True)
async def control_node(
    call: Call,
    *,
    session_id: SessionId,
    execution_id: ExecutionId,
    node_id: NodeId,
    action: NodeAction,
    immediate: Annotated[
        bool, Meta(description="For STOP: do not finish the work in hand")
    ] = False,
    reason: Reason | None = None,
    count: Annotated[int, Meta(ge=1, description="For STEP: messages to let through")] = 1,
    latest: Latest = False,
    doubts: Doubts | None = None,
    dry_run: DryRun = False,
) -> Controlled:
    """Steer one node of a run. SKIP passes a processor's input through untouched.

    RETRY is that of control_workflow, for this node's failed messages alone. The new run's id is
    in `resultExecutionIds`. After fixing the node with create_session, RETRY with `latest`.
    """
    _refuse_strays(action, latest=latest, doubts=doubts, dryRun=dry_run)
    by_action = {
        NodeAction.PAUSE: commands.PauseNode(node_id),
        NodeAction.RESUME: commands.ResumeNode(node_id),
        NodeAction.STOP: commands.StopNode(node_id, immediate, reason or "Stopped via MCP"),
        NodeAction.STEP_ENABLE: commands.EnableStepMode(node_id),
        NodeAction.STEP_DISABLE: commands.DisableStepMode(node_id),
        NodeAction.STEP: commands.StepNode(node_id, count),
        NodeAction.SKIP: commands.SkipNode(node_id, skip=True),
        NodeAction.UNSKIP: commands.SkipNode(node_id, skip=False),
        NodeAction.RETRY: commands.RetryNode(node_id, latest, doubts),
        NodeAction.BREAKPOINT_CLEAR: commands.ClearBreakpoint(node_id),
    }
    return await _send(call, session_id, execution_id, action, by_action[action], dry_run)


@tool(service.send_command, "adds")
async def set_node_breakpoint(
    call: Call,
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
    call: Call,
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


def _refuse_strays(action: str, **given: object) -> None:
    """An argument that was ignored could turn a trial into the real thing."""
    for name, actions in _ACTIONS_THAT_TAKE.items():
        if given[name] and action not in actions:
            raise Invalid(f"{name} is not for action {action}, only for {', '.join(actions)}.")


async def _send(
    call: Call,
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
