"""Files and arguments that hold JSON or YAML, with each problem at its line and column."""

import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import click

from yukta.graph import (
    MAX_DOCUMENT_BYTES,
    Locator,
    Registry,
    as_session_document,
    check_session,
    parse_document,
)
from yukta.model import Invalid, Json, Problem, Session
from yukta.settings import Settings

_WHICH_WORKFLOW = re.compile(r"^workflows\S+?\.(?=(nodes|edges)\b)")  # The line tells that.


class Checked(NamedTuple):
    """A valid session, and what is doubtful in it."""

    session: Session
    warnings: list[Problem]


class Document:
    """Some JSON or YAML, and the name to call it by."""

    def __init__(self, data: bytes, source: str) -> None:
        self.source = source
        self.value = parse_document(data, source)
        self._data = data

    @classmethod
    def read(cls, path: str) -> "Document":
        """`-` is standard input."""
        try:
            with click.open_file(path, "rb") as file:
                data = file.read(MAX_DOCUMENT_BYTES + 1)
        except OSError as error:
            raise Invalid(f"Cannot read {path}: {error.strerror}") from error
        return cls(data, "stdin" if path == "-" else path)

    @classmethod
    def inline(cls, text: str, name: str) -> "Document":
        return cls(text.encode(errors="surrogateescape"), name)

    @classmethod
    def given(cls, argument: str) -> "Document":
        """A file or, if there is none and the argument opens as JSON does, the argument itself."""
        if argument.lstrip().startswith(("{", "[")) and not os.access(argument, os.F_OK):
            return cls.inline(argument, "argument")
        return cls.read(argument)

    @property
    def session(self) -> Json:
        """A lone workflow becomes a session that is named after its file."""
        return as_session_document(self.value, Path(self.source).stem)

    def check(self, registry: Registry, settings: Settings) -> Checked:
        try:
            session, graphs = check_session(self.session, registry, settings)
        except Invalid as error:
            raise self.refusal(error.problems) from error
        return Checked(
            session, self._locate(found for graph in graphs.values() for found in graph.warnings)
        )

    def refusal(self, problems: Iterable[Problem]) -> Invalid:
        return Invalid(f"{self.source} is invalid", self._locate(problems))

    def _locate(self, problems: Iterable[Problem]) -> list[Problem]:
        """The same problems in the order of the file, with `file:line:column` for a path."""
        placed = [(self._locator.find(problem.path), problem) for problem in problems]
        return [
            Problem(f"{self.source}:{line}:{column}", _WHICH_WORKFLOW.sub("", str(problem)))
            for (line, column), problem in sorted(placed, key=lambda pair: pair[0])
        ]

    @cached_property
    def _locator(self) -> Locator:
        return Locator(self._data, self.source)
