"""What an operator can set, and how it is read from flags, the environment and a file."""

from ._load import load_settings
from ._settings import (
    ExecutionSettings,
    HttpSettings,
    LimitSettings,
    LoggingSettings,
    RecoverySettings,
    RetentionSettings,
    ScriptSettings,
    ServerSettings,
    SessionSettings,
    Settings,
    SpelSettings,
    StartSettings,
    StopSettings,
    VariableSettings,
)
from ._values import parse_duration

__all__ = [
    "ExecutionSettings",
    "HttpSettings",
    "LimitSettings",
    "LoggingSettings",
    "RecoverySettings",
    "RetentionSettings",
    "ScriptSettings",
    "ServerSettings",
    "SessionSettings",
    "Settings",
    "SpelSettings",
    "StartSettings",
    "StopSettings",
    "VariableSettings",
    "load_settings",
    "parse_duration",
]
