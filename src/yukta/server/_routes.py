"""The whole REST API. Dispatch and the OpenAPI document both follow this table."""

from collections.abc import Callable
from typing import Any

from yukta import commands
from yukta import service as ops
from yukta.model import as_text

from ._commands import REPAIRS, RUN_COMMANDS, name_of
from ._route import Route

_SESSION = "/api/sessions/{sessionId}"
_WORKFLOW = _SESSION + "/workflows/{workflowId}"
_OWN_RUN = _SESSION + "/executions/{executionId}"
_STATUS = "/api/workflow/{sessionId}/status/{executionId}"
_RUN = "/api/executions/{executionId}"
_NODES = "/api/control/workflows/{workflowId}/nodes"


def stop_node(
    node_id: str, immediate: bool = False, reason: str = "Stopped via REST API"
) -> commands.StopNode:
    """End the node as STOPPED: once it has finished what it has in hand, or at once."""
    return commands.StopNode(node_id, immediate, reason)


def set_breakpoint(
    node_id: str, field: str, equals: str | int | float | bool
) -> commands.SetBreakpoint:
    """Pause the node before the first message whose field, as text, equals this."""
    return commands.SetBreakpoint(node_id, field, as_text(equals))


# Where a request's arguments are not quite the command's fields.
_MAKERS: dict[type, Callable[..., commands.Command]] = {
    commands.StopNode: stop_node,
    commands.SetBreakpoint: set_breakpoint,
}
_IRREGULAR_ENDPOINTS: dict[type, tuple[str, str]] = {
    commands.RestartFromNode: ("POST", _RUN + "/restart/{nodeId}"),
    commands.ClearBreakpoint: ("DELETE", _RUN + "/nodes/{nodeId}/breakpoint"),
}
_MESSAGES: dict[type, str] = {
    commands.PauseWorkflow: "Execution paused",
    commands.ResumeWorkflow: "Execution resumed",
    commands.StopWorkflow: "Execution stopping",
    commands.Retry: "Execution retried",
    commands.Restart: "Execution restarted",
    commands.RestartFromNode: "Execution restarted",
    commands.Recover: "Execution recovered",
    commands.Dismiss: "Execution dismissed",
    commands.SetPriority: "Priority changed",
    commands.PauseNode: "Node paused",
    commands.ResumeNode: "Node resumed",
    commands.StopNode: "Node stopping",
    commands.SkipNode: "Skipping changed",
    commands.EnableStepMode: "Step mode enabled",
    commands.DisableStepMode: "Step mode disabled",
    commands.StepNode: "Node stepped",
    commands.RetryNode: "Node retried",
    commands.SetBreakpoint: "Breakpoint set",
    commands.ClearBreakpoint: "Breakpoint removed",
    commands.SignalNode: "Signal delivered",
}


def _command_route(kind: type[commands.Command]) -> Route:
    target = _RUN + "/nodes/{nodeId}" if issubclass(kind, commands.NodeCommand) else _RUN
    method, path = _IRREGULAR_ENDPOINTS.get(kind, ("POST", f"{target}/{name_of(kind)}"))
    operation: ops.Operation[..., Any] = ops.repair_run if kind in REPAIRS else ops.send_command
    message = _MESSAGES.get(kind, "Command applied")
    return Route(method, path, operation, message, _MAKERS.get(kind, kind))


ROUTES = (
    Route("POST", "/api/sessions", ops.apply_session, "Session applied"),
    Route("POST", "/api/sessions/validate", ops.validate_workflow, "Workflow checked"),
    Route("GET", "/api/sessions", ops.list_sessions),
    Route("GET", "/api/sessions/summaries", ops.list_session_summaries),
    Route("GET", _SESSION, ops.get_session),
    Route("DELETE", _SESSION, ops.delete_session, "Session deleted"),
    Route("GET", _SESSION + "/config", ops.get_session_config),
    Route("GET", _SESSION + "/workflows", ops.list_workflows),
    Route("GET", _SESSION + "/approvals", ops.list_approvals),
    # Workflows and versions
    Route("GET", _WORKFLOW, ops.get_workflow),
    Route("GET", _WORKFLOW + "/graph", ops.get_graph),
    Route("GET", _WORKFLOW + "/executions", ops.list_workflow_runs, make=ops.RunQuery),
    Route("GET", _WORKFLOW + "/versions", ops.list_versions),
    Route("GET", _WORKFLOW + "/versions/diff", ops.diff_versions),
    Route("POST", _WORKFLOW + "/rollback", ops.roll_back, "Workflow rolled back"),
    Route("POST", _WORKFLOW + "/versions/note", ops.note_version, "Note saved"),
    # Schedules
    Route("GET", _SESSION + "/schedules", ops.list_schedules),
    Route("POST", _WORKFLOW + "/schedule/suspend", ops.suspend_schedule, "Schedule suspended"),
    Route("POST", _WORKFLOW + "/schedule/resume", ops.resume_schedule, "Schedule resumed"),
    # Runs
    Route(
        "POST",
        "/api/workflow/start",
        ops.start_run,
        "Workflow start accepted",
        fields=("sessionId", "workflowId", "payload"),
    ),
    Route(
        "POST",
        "/api/workflow/start/batch",
        ops.start_batch,
        "Workflow starts accepted",
        fields=("sessionId", "workflowId", "payloads"),
    ),
    Route("GET", "/api/executions", ops.list_runs, make=ops.RunQuery),
    Route("GET", "/api/workflow/{sessionId}/history", ops.list_history, make=ops.RunQuery),
    Route("GET", _RUN, ops.get_run),
    Route("GET", _STATUS, ops.get_run),
    Route("GET", _RUN + "/nodes/{nodeId}/output", ops.get_node_output),
    Route("GET", _OWN_RUN + "/results", ops.get_results),
    # Streams. Of two routes on one path, the `Accept` header chooses.
    Route("GET", _OWN_RUN + "/results", ops.follow_results),
    Route("GET", _OWN_RUN + "/logs", ops.follow_log),
    Route("GET", _OWN_RUN + "/logs/entries", ops.follow_log_entries),
    Route("GET", _RUN + "/status/stream", ops.follow_status),
    Route("GET", _STATUS + "/stream", ops.follow_status),
    Route("GET", "/api/events/stream", ops.follow_events),
    # Control
    *map(_command_route, RUN_COMMANDS),
    Route("POST", "/api/workflow/{sessionId}/{workflowId}/stop", ops.stop_workflow, "Stopping"),
    Route("GET", "/api/scheduler/limits", ops.get_limits),
    Route("POST", "/api/scheduler/limits", ops.set_limits, "Limits set", commands.SetLimits),
    Route("GET", "/api/control/audit", ops.list_audit),
    Route("GET", "/api/control/nodes", ops.list_beating_nodes),
    Route("GET", _NODES, ops.list_beating_nodes),
    Route("GET", _NODES + "/{nodeId}/heartbeat", ops.get_heartbeat),
    Route("POST", _NODES + "/{nodeId}/command", ops.tell_node, "Command delivered"),
    # The server
    Route("GET", "/api/plugins", ops.list_plugins),
    Route("GET", "/api/plugins/{type}", ops.get_plugin),
    Route("GET", "/api/servers", ops.list_servers),
    Route("GET", "/api/supervisors", ops.list_supervisors),
    Route("GET", "/api/workers", ops.list_workers),
    Route("GET", "/actuator/info", ops.get_info),
    Route("GET", "/actuator/prometheus", ops.get_meters),
)

# Answered without the envelope.
BARE = (ops.get_results, ops.get_info)
# Answered with 202, unless the run has finished.
STARTS = (ops.start_run, ops.start_batch)
