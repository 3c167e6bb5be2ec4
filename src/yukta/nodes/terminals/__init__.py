"""The node types that end a path."""

from ._console import console_terminal
from ._notify import notify_terminal
from ._outcome import outcome_terminal

__all__ = ["console_terminal", "notify_terminal", "outcome_terminal"]
