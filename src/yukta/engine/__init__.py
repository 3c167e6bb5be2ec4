"""Admission, runs, the wrapper around each node, commands and recovery."""

from ._admission import Limits
from ._catalogue import Applied, Catalogue
from ._control import SCHEDULER, Review, Reviewer
from ._engine import MOST_IN_A_BATCH, Engine, running_engine
from ._failures import chief, holds, sole
from ._feeds import Event, Logged, NodeChanged, RunChanged
from ._history import History
from ._invoke import SEVERAL, invoke, invoke_step, unroll
from ._record import RunRecord, decode_detail
from ._shared import SharedResources
from ._starts import Execution
from ._state import Dismissal, Doubt
from ._turns import Turns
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
    "MOST_IN_A_BATCH",
    "SCHEDULER",
    "SEVERAL",
    "Applied",
    "Approval",
    "CallCounts",
    "Catalogue",
    "Dismissal",
    "Doubt",
    "Engine",
    "Event",
    "Execution",
    "History",
    "Limits",
    "Log",
    "LogEntry",
    "Logged",
    "NodeChanged",
    "NodeOutput",
    "RecordedMessage",
    "ResultEvent",
    "Results",
    "Review",
    "Reviewer",
    "RunChanged",
    "RunRecord",
    "RunSummary",
    "SharedResources",
    "Snapshot",
    "Task",
    "Turns",
    "chief",
    "decode_detail",
    "holds",
    "invoke",
    "invoke_step",
    "node_metadata",
    "running_engine",
    "sole",
    "unroll",
]
