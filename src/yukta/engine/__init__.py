"""Admission, runs, the wrapper around each node, commands and recovery."""

from yukta.engine.control import SCHEDULER, Execution, Review, Reviewer
from yukta.engine.definitions import Applied, Catalogue
from yukta.engine.drivers import SEVERAL, invoke, invoke_step, unroll
from yukta.engine.journal import (
    Dismissal,
    Doubt,
    Event,
    Logged,
    NodeChanged,
    RunChanged,
    RunRecord,
    decode_detail,
)
from yukta.engine.node import SharedResources, contains, unwrap_group
from yukta.engine.queries import (
    Approval,
    CallCounts,
    History,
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
from yukta.engine.runs import Limits, shutdown_grace

from ._engine import MOST_IN_A_BATCH, Engine, running_engine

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
    "contains",
    "decode_detail",
    "invoke",
    "invoke_step",
    "node_metadata",
    "running_engine",
    "shutdown_grace",
    "unroll",
    "unwrap_group",
]
