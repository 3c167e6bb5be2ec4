"""Yukta runs workflows written as data: streamed, steered live, and durable by default."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from yukta import commands
    from yukta._open import open_engine
    from yukta.client import Client
    from yukta.engine import Engine, Execution
    from yukta.expressions import Expression, Fillable, Text
    from yukta.model import (
        BadInput,
        CallFailed,
        Conflict,
        Fatal,
        Forbidden,
        InDoubt,
        Invalid,
        Message,
        NotFound,
        Outcome,
        Overloaded,
        Refusal,
        Status,
        StopMode,
        Unavailable,
        YuktaError,
        encode_json,
        read_json,
    )
    from yukta.plugin import (
        DROP,
        KEEP,
        Context,
        Entry,
        Fallback,
        Many,
        NodeType,
        OptionError,
        Output,
        Question,
        Signal,
        Stream,
        option,
        processor,
        stream_processor,
        terminal,
        trigger,
    )
    from yukta.supervisors import reviewer, supervisor

__all__ = [
    "DROP",
    "KEEP",
    "BadInput",
    "CallFailed",
    "Client",
    "Conflict",
    "Context",
    "Engine",
    "Entry",
    "Execution",
    "Expression",
    "Fallback",
    "Fatal",
    "Fillable",
    "Forbidden",
    "InDoubt",
    "Invalid",
    "Many",
    "Message",
    "NodeType",
    "NotFound",
    "OptionError",
    "Outcome",
    "Output",
    "Overloaded",
    "Question",
    "Refusal",
    "Signal",
    "Status",
    "StopMode",
    "Stream",
    "Text",
    "Unavailable",
    "YuktaError",
    "commands",
    "encode_json",
    "open_engine",
    "option",
    "processor",
    "read_json",
    "reviewer",
    "stream_processor",
    "supervisor",
    "terminal",
    "trigger",
]

# Cheapest to import first. Names load on first use, so that `yukta --help` loads none of them.
_HOMES = (
    "yukta.model",
    "yukta.expressions",
    "yukta.plugin",
    "yukta.engine",
    "yukta.supervisors",
    "yukta._open",
)


def __getattr__(name: str) -> object:
    if name == "commands":
        return import_module("yukta.commands")
    if name in __all__:
        for home in map(import_module, ["yukta.client"] if name == "Client" else _HOMES):
            if hasattr(home, name):
                value = globals()[name] = getattr(home, name)
                return value
    raise AttributeError(f"module 'yukta' has no attribute {name!r}")
