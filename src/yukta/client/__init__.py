"""Calls a running server's REST API. It loads none of the engine."""

from ._client import Client
from ._errors import ServerFault, Unreachable
from ._shapes import (
    Applied,
    Approval,
    CallCounts,
    Dismissal,
    Doubt,
    Doubts,
    FeedEvent,
    LogEntry,
    Outcome,
    ResultEvent,
    RunSummary,
    ServerSummary,
    Settlement,
    Snapshot,
    Task,
    Version,
)
from ._transport import path_of

__all__ = [
    "Applied",
    "Approval",
    "CallCounts",
    "Client",
    "Dismissal",
    "Doubt",
    "Doubts",
    "FeedEvent",
    "LogEntry",
    "Outcome",
    "ResultEvent",
    "RunSummary",
    "ServerFault",
    "ServerSummary",
    "Settlement",
    "Snapshot",
    "Task",
    "Unreachable",
    "Version",
    "path_of",
]
