"""The contract between the engine and a node type."""

from ._context import Context, Effect, LogLevel, Stream
from ._node_type import (
    Category,
    Configured,
    NodeType,
    NoOptions,
    Site,
    processor,
    stream_processor,
    terminal,
    trigger,
)
from ._output import DROP, KEEP, Many, Marker, Output
from ._signals import Question, Signal

__all__ = [
    "DROP",
    "KEEP",
    "Category",
    "Configured",
    "Context",
    "Effect",
    "LogLevel",
    "Many",
    "Marker",
    "NoOptions",
    "NodeType",
    "Output",
    "Question",
    "Signal",
    "Site",
    "Stream",
    "processor",
    "stream_processor",
    "terminal",
    "trigger",
]
