"""Starts, commands, child runs, and taking up runs from the store."""

from ._children import ChildRuns
from ._commands import SCHEDULER, CommandBus, Review, Reviewer
from ._execution import Execution
from ._recovery import Recovery
from ._reruns import Reruns
from ._starts import Starter, StartRequest
from ._waker import Waker

__all__ = [
    "SCHEDULER",
    "ChildRuns",
    "CommandBus",
    "Execution",
    "Recovery",
    "Reruns",
    "Review",
    "Reviewer",
    "StartRequest",
    "Starter",
    "Waker",
]
