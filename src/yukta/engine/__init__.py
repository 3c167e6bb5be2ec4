"""Admission, runs, the wrapper around each node, commands and recovery."""

from . import commands
from ._admission import Limits
from ._catalogue import Applied, Catalogue
from ._control import SCHEDULER, Review, Reviewer
from ._engine import MOST_IN_A_BATCH, Engine, running_engine
from ._history import History
from ._starts import Execution
from ._state import Doubt
from ._views import Approval, Log, LogEntry, ResultEvent, Results, RunSummary, Snapshot, Task

__all__ = [
    "MOST_IN_A_BATCH",
    "SCHEDULER",
    "Applied",
    "Approval",
    "Catalogue",
    "Doubt",
    "Engine",
    "Execution",
    "History",
    "Limits",
    "Log",
    "LogEntry",
    "ResultEvent",
    "Results",
    "Review",
    "Reviewer",
    "RunSummary",
    "Snapshot",
    "Task",
    "commands",
    "running_engine",
]
