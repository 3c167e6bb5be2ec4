"""The contract between the engine and a node type."""

from ._backoff import backoff_delay
from ._contract import (
    Bulk,
    Category,
    Configured,
    Context,
    Effect,
    LogLevel,
    NodeType,
    NoOptions,
    Room,
    Site,
)
from ._decorators import processor, stream_processor, terminal, trigger
from ._entries import Entry
from ._keyed_lock import KeyedLock
from ._options import COMMON_KEYS, OptionError, declared_options, option
from ._output import DROP, KEEP, Fallback, Many, Marker, Output
from ._rate_limiter import RateLimiter, open_rate_limiter
from ._schemas import describe_options, options_schema
from ._signals import Question, Signal
from ._stream import Stream
from ._structure import problems_in, structure_options
from ._threads import awaiting_thread, in_thread, threads_are_busy

__all__ = [
    "COMMON_KEYS",
    "DROP",
    "KEEP",
    "Bulk",
    "Category",
    "Configured",
    "Context",
    "Effect",
    "Entry",
    "Fallback",
    "KeyedLock",
    "LogLevel",
    "Many",
    "Marker",
    "NoOptions",
    "NodeType",
    "OptionError",
    "Output",
    "Question",
    "RateLimiter",
    "Room",
    "Signal",
    "Site",
    "Stream",
    "awaiting_thread",
    "backoff_delay",
    "declared_options",
    "describe_options",
    "in_thread",
    "open_rate_limiter",
    "option",
    "options_schema",
    "problems_in",
    "processor",
    "stream_processor",
    "structure_options",
    "terminal",
    "threads_are_busy",
    "trigger",
]
