"""What callers are shown of runs. On the wire, these are the REST objects."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType, structs

from yukta.engine.journal import (
    Counts,
    Dismissal,
    Doubt,
    Event,
    ListedWait,
    Logged,
    NodeChanged,
    NodeState,
    RunDetail,
    ValveState,
    failed_messages,
)
from yukta.model import UNFINISHED, ControlState, Json, JsonObject, Message, Status, iso_time
from yukta.store import RunRow


class _View(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    pass


class Task(_View, frozen=True, kw_only=True):
    """One node of a run. Its metadata has its counts, its error, and how it is being steered."""

    node_id: str
    module: str
    status: Status
    start_time: str | None
    end_time: str | None
    metadata: JsonObject


class RunSummary(_View, frozen=True, kw_only=True):
    """A row of history."""

    execution_id: str
    session_id: str
    workflow_id: str
    status: Status
    start_time: str
    end_time: str | None = None
    failed_messages: int
    parent_execution_id: str | None = None
    continued_from: str | None = None
    continued_by: str | None = None
    unresolved: bool = False
    outcome: str | None = None


class Snapshot(_View, frozen=True, kw_only=True):
    """A run and its nodes at one moment."""

    execution_id: str
    session_id: str
    workflow_id: str
    status: Status
    tasks: list[Task]
    start_time: str
    end_time: str | None
    control_state: ControlState | None
    definition_version: str
    in_doubt: list[Doubt]
    failed_messages: int
    paused: bool = False
    error: str | None = None
    waiting_for: str | None = None  # What keeps it in a queue.
    parent_execution_id: str | None = None
    continued_from: str | None = None
    continued_by: str | None = None
    recovered_by: str | None = None
    children: list[str] = []  # The ids of the newest child runs, oldest first.
    unresolved: bool = False
    dismissed: Dismissal | None = None
    outcome: str | None = None

    def task(self, node_id: str) -> Task:
        return {task.node_id: task for task in self.tasks}[node_id]


class CallCounts(Struct, frozen=True, rename="camel"):
    """What a repair does with the `once` calls that succeeded, and how many are in doubt."""

    kept: int
    repeated: int
    in_doubt: int


class ResultEvent(_View, frozen=True, kw_only=True):
    """A message that reached a terminal, a terminal's end, or the run's."""

    kind: Literal["RESULT", "NODE_END", "EXECUTION_END"]
    node_id: str | None = None
    sequence: int
    payload: Json | UnsetType = UNSET
    status: Status | None = None
    truncated: bool
    timestamp: str


class Results(_View, frozen=True, kw_only=True):
    """A page of a run's results. It is `truncated` if earlier ones are no longer kept."""

    execution_id: str
    complete: bool
    status: Status | None = None
    truncated: bool
    next_cursor: int
    events: list[ResultEvent]


class LogEntry(_View, frozen=True, kw_only=True):
    """A line of a run's log. `plugin_id` is the node, and `plugin_name` its type."""

    position: int
    execution_id: str
    plugin_id: str | None
    plugin_name: str | None
    stream: str
    message: str
    level: str
    timestamp: str

    def __str__(self) -> str:
        source = f"{self.plugin_id}/{self.plugin_name}" if self.plugin_id else "run/ENGINE"
        return f"[{self.timestamp}] [{self.level}] [{source}] {self.stream}: {self.message}"


class Log(_View, frozen=True, kw_only=True):
    """A page of a run's log."""

    entries: list[LogEntry]
    next_cursor: int
    complete: bool


class Changes(_View, frozen=True, kw_only=True):
    """A page of a run's snapshots, each with the position of the change that led to it."""

    snapshots: list[tuple[int, Snapshot]]
    next_cursor: int
    complete: bool


class RecordedMessage(_View, frozen=True, kw_only=True):
    """A message as it left a node."""

    position: int
    id: str
    port: str
    payload: Json
    metadata: JsonObject
    timestamp: str
    trace_id: str
    correlation_id: str | None = None
    failure_reason: str | None = None
    exception_detail: str | None = None


class NodeOutput(_View, frozen=True, kw_only=True):
    """A page of what a node emitted, as far as it is still kept."""

    execution_id: str
    node_id: str
    messages: list[RecordedMessage]
    next_cursor: int


class Approval(_View, frozen=True, kw_only=True):
    """An open wait for a signal. `payload` is what is being decided."""

    execution_id: str
    workflow_id: str
    node_id: str
    name: str
    since: str
    wait_id: str
    expires_at: str
    decisions: list[str] | None
    payload: Json


def summary_of(row: RunRow, detail: RunDetail) -> RunSummary:
    return RunSummary(
        execution_id=row.id,
        session_id=row.session_id,
        workflow_id=row.workflow_id,
        status=row.status,
        start_time=iso_time(row.started_at),
        end_time=_time(row.ended_at),
        failed_messages=detail.failed_messages,
        parent_execution_id=detail.parent_id,
        continued_from=detail.continued_from,
        continued_by=row.continued_by,
        unresolved=row.unresolved is not None,
        outcome=detail.outcome,
    )


def snapshot_of(row: RunRow, detail: RunDetail, states: dict[str, NodeState]) -> Snapshot:
    failed = failed_messages(states) if row.ended_at is None else detail.failed_messages
    return Snapshot(
        **structs.asdict(structs.replace(summary_of(row, detail), failed_messages=failed)),
        tasks=[task_of(name, state, detail.valves.get(name)) for name, state in states.items()],
        control_state=detail.control_state,
        definition_version=row.content_hash,
        in_doubt=list(detail.in_doubt),
        paused=detail.paused and not detail.stop and row.status in UNFINISHED,
        error=detail.hold_reasons[0] if detail.hold_reasons and not row.ended_at else detail.error,
        recovered_by=row.continued_by if row.status is Status.ABORTED else None,
        dismissed=detail.dismissal,
    )


def approval_of(wait: ListedWait) -> Approval:
    asked, decisions = wait.asked, wait.asked.question.decisions
    return Approval(
        execution_id=wait.execution_id,
        workflow_id=wait.workflow_id,
        node_id=wait.node_id,
        name=asked.question.name,
        since=iso_time(asked.since),
        wait_id=asked.wait_id,
        expires_at=iso_time(asked.expiry),
        decisions=None if decisions is None else list(decisions),
        payload=asked.subject,
    )


def node_metadata(counts: Counts, report: JsonObject, error: str | None) -> JsonObject:
    return {**report, **structs.asdict(counts), **({"error": error} if error else {})}


def task_of(node_id: str, state: NodeState, valve: ValveState | None = None) -> Task:
    metadata = node_metadata(state.counts(), state.report, state.error)
    if valve is not None and not state.has_ended:
        held = {"paused": valve.paused, "stepping": valve.stepping, "skipping": valve.skipping}
        metadata |= {name: True for name, is_on in held.items() if is_on}
        if valve.breakpoint is not None:
            metadata["breakpoint"] = dict(zip(("field", "equals"), valve.breakpoint, strict=True))
    return Task(
        node_id=node_id,
        module=state.type,
        status=state.status,
        start_time=_time(state.started_at),
        end_time=_time(state.ended_at),
        metadata=metadata,
    )


def recorded(position: int, message: Message, time: float) -> RecordedMessage:
    failure = message.failure
    return RecordedMessage(
        position=position,
        id=message.id,
        port=message.source_port,
        payload=message.payload,
        metadata=message.metadata,
        timestamp=iso_time(time),
        trace_id=message.trace_id,
        correlation_id=message.correlation_id,
        failure_reason=failure.reason if failure else None,
        exception_detail=failure.detail if failure else None,
    )


def as_logged(event: Event) -> Logged:
    """Every change of status is a line of the log too."""
    if isinstance(event, Logged):
        return event
    level = _LEVELS.get(event.status, "INFO")
    why = f": {event.error}" if event.error else ""
    if isinstance(event, NodeChanged):
        text = "Started" if event.status is Status.RUNNING else f"Ended {event.status}{why}"
        return Logged(event.time, event.node_id, level, "ENGINE", text)
    steered = (
        f" ({event.control_state})" if event.control_state and event.status in UNFINISHED else ""
    )
    return Logged(event.time, None, level, "ENGINE", f"Run is {event.status}{steered}{why}")


_LEVELS = {
    Status.FAILURE: "ERROR",
    Status.ERROR: "ERROR",
    Status.TIMED_OUT: "ERROR",
    Status.ABORTED: "ERROR",
    Status.CANCELLED: "WARN",
}


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else iso_time(seconds)
