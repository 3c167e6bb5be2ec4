"""What an operator can set, and how it is read from flags, the environment and a file."""

from ._faults import faults
from ._load import load_settings
from ._settings import (
    ExecutionSettings,
    HttpSettings,
    LoggingSettings,
    ScriptSettings,
    ServerSettings,
    Settings,
    SpelSettings,
    VariableSettings,
)
from ._values import parse_duration

__all__ = [
    "ExecutionSettings",
    "HttpSettings",
    "LoggingSettings",
    "ScriptSettings",
    "ServerSettings",
    "Settings",
    "SpelSettings",
    "VariableSettings",
    "faults",
    "load_settings",
    "parse_duration",
]
