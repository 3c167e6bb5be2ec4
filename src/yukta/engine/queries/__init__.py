"""What people read about runs."""

from ._history import History
from ._views import (
    Approval,
    CallCounts,
    Log,
    LogEntry,
    NodeOutput,
    RecordedMessage,
    ResultEvent,
    Results,
    RunSummary,
    Snapshot,
    Task,
    node_metadata,
)

__all__ = [
    "Approval",
    "CallCounts",
    "History",
    "Log",
    "LogEntry",
    "NodeOutput",
    "RecordedMessage",
    "ResultEvent",
    "Results",
    "RunSummary",
    "Snapshot",
    "Task",
    "node_metadata",
]
