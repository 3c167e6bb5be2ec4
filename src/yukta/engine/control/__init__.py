"""Starts, commands, child runs and recovery at boot."""

from ._children import ChildRuns
from ._commands import SCHEDULER, CommandBus, Review, Reviewer
from ._execution import Execution
from ._recovery import recover
from ._reruns import Reruns
from ._starts import Starter, StartRequest

__all__ = [
    "SCHEDULER",
    "ChildRuns",
    "CommandBus",
    "Execution",
    "Reruns",
    "Review",
    "Reviewer",
    "StartRequest",
    "Starter",
    "recover",
]
