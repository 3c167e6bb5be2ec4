"""The four things that the feed tells of. On the wire, each is the `event` of a feed item."""

from collections.abc import Iterator
from enum import IntEnum
from typing import TypeAlias, get_args

from msgspec import Struct

from yukta.engine import Logged, NodeChanged, RunChanged, node_metadata
from yukta.model import JsonObject, Status, iso_time
from yukta.store import AuditEntry, RunRow


class Severity(IntEnum):
    """Ordered, so that a reader can ask for a minimum. It is shown by its name."""

    INFO = 0
    WARN = 1
    ERROR = 2


_SEVERITIES: dict[str, Severity] = {
    **Severity.__members__,  # Log levels, and the status ERROR.
    Status.FAILURE: Severity.ERROR,
    Status.TIMED_OUT: Severity.ERROR,
    Status.ABORTED: Severity.ERROR,
    Status.CANCELLED: Severity.WARN,
}


class _Event(Struct, frozen=True, rename="camel"):
    execution_id: str
    timestamp: str

    @property
    def type(self) -> str:
        return type(self).__name__


class _StatusChanged(_Event, frozen=True):
    workflow_id: str
    status: Status

    @property
    def severity(self) -> Severity:
        return _SEVERITIES.get(self.status, Severity.INFO)


class WorkflowStatusChanged(_StatusChanged, frozen=True):
    """A run was queued, started or ended. A pause is no change of status."""


class NodeStatusChanged(_StatusChanged, frozen=True):
    """A node started or ended. `module` is its type."""

    node_id: str
    module: str
    metadata: JsonObject


class ControlOutcome(_Event, frozen=True):
    """A command was applied, or refused for a `reason`."""

    command: str
    actor: str | None
    applied: bool
    reason: str | None

    @property
    def severity(self) -> Severity:
        return Severity.INFO if self.applied else Severity.WARN


class LogLine(_Event, frozen=True):
    """One line of what a node logged."""

    node_id: str | None
    line: str
    level: str

    @property
    def severity(self) -> Severity:
        return _SEVERITIES.get(self.level, Severity.INFO)


FeedEvent: TypeAlias = NodeStatusChanged | WorkflowStatusChanged | ControlOutcome | LogLine

EVENT_TYPES: dict[str, type[FeedEvent]] = {kind.__name__: kind for kind in get_args(FeedEvent)}


def run_changed(row: RunRow, change: RunChanged) -> WorkflowStatusChanged:
    return WorkflowStatusChanged(row.id, iso_time(change.time), row.workflow_id, change.status)


def node_changed(row: RunRow, change: NodeChanged, module: str) -> NodeStatusChanged:
    return NodeStatusChanged(
        execution_id=row.id,
        timestamp=iso_time(change.time),
        workflow_id=row.workflow_id,
        status=change.status,
        node_id=change.node_id,
        module=module,
        metadata=node_metadata(change.counts, change.report, change.error),
    )


def log_lines(row: RunRow, logged: Logged) -> Iterator[LogLine]:
    timestamp = iso_time(logged.time)
    for line in logged.text.splitlines():
        yield LogLine(row.id, timestamp, logged.node_id, line, logged.level)


def control_outcome(entry: AuditEntry) -> ControlOutcome:
    return ControlOutcome(
        execution_id=entry.execution_id,
        timestamp=iso_time(entry.time),
        command=entry.command,
        actor=entry.actor,
        applied=entry.applied,
        reason=entry.reason,
    )
