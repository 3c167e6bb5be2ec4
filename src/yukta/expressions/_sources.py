"""The sources that a placeholder can name, and how each is read."""

import getpass
import os
import platform
import re
import time
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import TypeAlias

from yukta.model import BadInput, Json, Message

from ._scope import Scope
from ._secrets import read_environment

Keys: TypeAlias = Sequence[str | int]
Reader: TypeAlias = Callable[[Message | None, Scope], Json]  # Gives `None` for what is missing.

_ENVIRONMENT = frozenset({"HOME", "USER", "LANG", "TZ", "HOSTNAME", "PWD", "PATH"})
_SYSTEM: dict[str, Callable[[], str]] = {
    "user.name": getpass.getuser,
    "user.home": lambda: str(Path.home()),
    "user.dir": lambda: str(Path.cwd()),
    "user.timezone": lambda: os.environ.get("TZ") or time.tzname[0],
    "os.name": platform.system,
    "file.separator": lambda: os.sep,
    "path.separator": lambda: os.pathsep,
    "line.separator": lambda: os.linesep,
}
_SENSITIVE = re.compile("PASSWORD|PASSWD|SECRET|TOKEN|CREDENTIAL|PRIVATE|KEY", re.IGNORECASE)


def _follow(value: Json, keys: Keys) -> Json:
    for key in keys:
        if type(value) is dict:
            value = value.get(key)
        elif type(value) is list and type(key) is int and key < len(value):
            value = value[key]
        else:
            return None
    return value


def _payload(keys: Keys) -> Reader:
    return lambda message, _: None if message is None else _follow(message.payload, keys)


def _start(keys: Keys) -> Reader:
    return lambda _, scope: _follow(scope.start, keys)


def _metadata(keys: Keys) -> Reader:
    """Metadata keys have dots of their own, so the longest key that exists is taken."""
    names = next((place for place, key in enumerate(keys) if type(key) is int), len(keys))
    splits = [(".".join(map(str, keys[:end])), keys[end:]) for end in range(names, 0, -1)]

    def read(message: Message | None, _: Scope) -> Json:
        if message is None:
            return None
        metadata = message.envelope.metadata
        for key, rest in splits:
            if key in metadata:
                return _follow(metadata[key], rest)
        return None if keys else metadata

    return read


def _environment(name: str) -> Reader:
    def read(_: Message | None, scope: Scope) -> str | None:
        _require_allowed("env", name, name in _ENVIRONMENT or name.startswith("YUKTA_VAR_"), scope)
        return read_environment(name)

    return read


def _system(name: str) -> Reader:
    variable = name.removeprefix("yukta.var.")

    def read(_: Message | None, scope: Scope) -> str | None:
        _require_allowed("sys", name, name in _SYSTEM or variable != name, scope)
        return _SYSTEM[name]() if name in _SYSTEM else scope.settings.var.get(variable)

    return read


def _require_allowed(source: str, name: str, by_default: bool, scope: Scope) -> None:
    if _SENSITIVE.search(name):
        raise BadInput(
            f"${{{source}.{name}}} is refused, since its name suggests a credential; "
            "make it a secret, and read it with ${decrypted:name}"
        )
    if not by_default and name not in scope.settings.variables.allowed:
        raise BadInput(
            f"${{{source}.{name}}} is not allowed; add {name} to the setting "
            "yukta.variables.allowed (YUKTA_VARIABLES_ALLOWED)"
        )


def secret(name: str) -> Reader:
    return lambda _, scope: scope.secret(name)


def _of_run(attribute: str) -> Reader:
    read = attrgetter(attribute)
    return lambda _, scope: read(scope)


MESSAGE_DATA: dict[str, Callable[[Keys], Reader]] = {
    "payload": _payload,
    "metadata": _metadata,
    "start": _start,
}
VARIABLES: dict[str, Callable[[str], Reader]] = {"env": _environment, "sys": _system}
IDS: dict[str, Reader] = {
    "context.executionId": _of_run("execution_id"),
    "context.sessionId": _of_run("session_id"),
    "context.workflowId": _of_run("workflow_id"),
    "context.nodeId": _of_run("node_id"),
    "run.id": _of_run("execution_id"),
    "message.id": lambda message, _: None if message is None else message.id,
}
