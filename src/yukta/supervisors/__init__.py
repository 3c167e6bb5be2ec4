"""The feed of all runs' events, the supervisors that answer it, and the reviewers of commands."""

from ._context import SupervisorContext
from ._events import (
    EVENT_TYPES,
    ControlOutcome,
    FeedEvent,
    LogLine,
    NodeStatusChanged,
    Severity,
    WorkflowStatusChanged,
)
from ._feed import EventFeed, Subscription
from ._plugins import Reviewer, Supervisor, Watcher, reviewer, supervisor
from ._supervision import Supervision, WatcherSummary, supervised_engine

__all__ = [
    "EVENT_TYPES",
    "ControlOutcome",
    "EventFeed",
    "FeedEvent",
    "LogLine",
    "NodeStatusChanged",
    "Reviewer",
    "Severity",
    "Subscription",
    "Supervision",
    "Supervisor",
    "SupervisorContext",
    "Watcher",
    "WatcherSummary",
    "WorkflowStatusChanged",
    "reviewer",
    "supervised_engine",
    "supervisor",
]
