"""Gathers settings from a file, the environment and flags, each beating the one before."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from yukta.model import Invalid, Problem, Steps, did_you_mean

from ._faults import faults
from ._keys import keys_of, spell
from ._settings import Settings, default_data_dir
from ._values import converter

Root = TypeVar("Root")

# Secrets, workflow variables, the client's own two, and those that child processes are given.
_OTHER_VARIABLES = re.compile(
    r"YUKTA_((SECRET|VAR|METADATA)_.*|SERVER_URL|TOKEN|PAYLOAD|MESSAGE_ID|ATTEMPT)"
)


class Entry(NamedTuple):
    """One value, under the name that its source gave it."""

    name: str
    value: object
    file: Path | None = None

    def problem(self, message: str) -> Problem:
        return Problem(self.name, f"{message} (in {self.file})" if self.file else message)


def load_settings(
    overrides: Mapping[str, object] = {},
    *,
    config_file: Path | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Settings:
    """Raises `Invalid`, naming every unknown or invalid setting. An override of `None` is unset."""
    loader = Loader(Settings)
    loader.add([Entry("data-dir", default_data_dir(environ))])
    if config_file is not None:
        loader.add(entries(_read_toml(config_file), file=config_file))
    loader.add(variables(environ))
    loader.add(entries(overrides))
    return loader.build()


def entries(value: object, name: str = "", file: Path | None = None) -> Iterator[Entry]:
    """Nested tables, flattened to dotted keys."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from entries(inner, f"{name}.{key}" if name else key, file)
    elif isinstance(value, list | tuple) and any(isinstance(item, Mapping) for item in value):
        for index, inner in enumerate(value):
            yield from entries(inner, f"{name}[{index}]", file)
    elif value is not None:
        yield Entry(name, value, file)


def variables(environ: Mapping[str, str]) -> Iterator[Entry]:
    """The environment variables that are meant as settings."""
    for name, value in environ.items():
        if name.startswith("YUKTA_") and not _OTHER_VARIABLES.fullmatch(name):
            yield Entry(name, value)


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise Invalid(f"Cannot read the settings file {file}: {error}") from error


class Loader(Generic[Root]):
    """Lays sources over each other, knowing nothing of the settings but their classes."""

    def __init__(self, root: type[Root]) -> None:
        self._root = root
        self._keys = list(keys_of(root))
        self._entries: dict[Steps, Entry] = {}
        self._problems: list[Problem] = []

    def add(self, source: Iterable[Entry]) -> None:
        """Add a source that beats the earlier ones.

        It replaces a list whole: mixing items by index could give one key another's rights.
        """
        added = {steps: entry for entry in source if (steps := self._place(entry))}
        replaced = set(map(_outside_lists, added))
        kept = {
            steps: entry
            for steps, entry in self._entries.items()
            if _outside_lists(steps) not in replaced
        }
        self._entries = kept | added

    def build(self) -> Root:
        try:
            settings = converter.structure(self._tree(), self._root)
        except ExceptionGroup as group:
            for steps, error in faults(group):
                self._problems += self._explain(steps, error)
        if self._problems:
            raise Invalid("The settings are invalid", self._problems)
        return settings

    def _place(self, entry: Entry) -> Steps | None:
        is_variable = entry.name.startswith("YUKTA_")
        for key in self._keys:
            if steps := key.match(entry.name.lower() if is_variable else entry.name):
                return steps
        known = [str(key) for key in self._keys]
        if is_variable:
            known = [re.sub(r"\W+", "_", key).upper() for key in known]
        prefix = "YUKTA_" if is_variable else "yukta."
        hint = did_you_mean(entry.name.removeprefix(prefix), known, prefix)
        self._problems.append(entry.problem(f"unknown setting{hint}"))
        return None

    def _tree(self) -> dict[str | int, Any]:
        tree: dict[str | int, Any] = {}
        for steps, entry in self._entries.items():
            if whole := self._entries.get(steps[:-1]):
                self._problems.append(entry.problem(f"is also set by {whole.name}"))
                continue
            table = tree
            for step in steps[:-1]:
                table = table.setdefault(step, {})
            table[steps[-1]] = entry.value
        return tree

    def _explain(self, steps: Steps, error: Exception) -> list[Problem]:
        if isinstance(error, Invalid):
            return error.problems
        message = "is required" if isinstance(error, KeyError) else str(error)
        entry = self._entries.get(steps) or self._entries.get(steps[:-1])
        return [entry.problem(message) if entry else Problem(f"yukta.{spell(steps)}", message)]


def _outside_lists(steps: Steps) -> Steps:
    return tuple(takewhile(lambda step: isinstance(step, str), steps))
