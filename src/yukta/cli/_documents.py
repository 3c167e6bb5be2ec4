"""Files and arguments that hold JSON or YAML, with each problem at its line and column."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from yukta.expressions import MASK
from yukta.graph import (
    MAX_DOCUMENT_BYTES,
    Document,
    Registry,
    as_session_document,
    check_session,
)
from yukta.model import Invalid, Json, Problem, Session, encode_json
from yukta.settings import Settings

_WHICH_WORKFLOW = re.compile(r"^workflows\S+?\.(?=(nodes|edges)\b)")  # The line tells that.


class Checked(NamedTuple):
    """A valid session, and what is doubtful in it."""

    session: Session
    warnings: list[Problem]


class Input(Document):
    """A document that a command was given: as a file, on standard input or as an argument."""

    is_a_file = True

    @classmethod
    def named(cls, path: str) -> "Input":
        """`-` is standard input."""
        if path != "-":
            return cls.read(path)
        return _Fileless(sys.stdin.buffer.read(MAX_DOCUMENT_BYTES + 1), "stdin")

    @classmethod
    def inline(cls, text: str, name: str) -> "Input":
        return _Fileless(text.encode(errors="surrogateescape"), name)

    @classmethod
    def given(cls, argument: str) -> "Input":
        """A file or, if there is none and the argument opens as JSON does, the argument itself."""
        if argument.lstrip().startswith(("{", "[")) and not os.access(argument, os.F_OK):
            return cls.inline(argument, "argument")
        return cls.named(argument)

    @property
    def session(self) -> Json:
        """A lone workflow becomes a session that is named after its file."""
        return as_session_document(self.value, Path(self.source).stem)

    @property
    def is_unnamed_workflow(self) -> bool:
        return not self.is_a_file and self.session is not self.value

    def check(self, registry: Registry, settings: Settings) -> Checked:
        try:
            session, graphs = check_session(self.session, registry, settings)
            self._refuse_masks(registry)
        except Invalid as error:
            raise self.refusal(error.problems) from error
        return Checked(
            session, self._locate(found for graph in graphs.values() for found in graph.warnings)
        )

    def refusal(self, problems: Iterable[Problem]) -> Invalid:
        return Invalid(f"{self.source} is invalid", self._locate(problems))

    def _refuse_masks(self, registry: Registry) -> None:
        """A file that was read from a server has them, and here nothing can fill them in."""
        if MASK.encode() in encode_json(self.session):
            from yukta.service import unmasked  # Loading the engine would double a check's time.

            unmasked(self.session, None, registry)

    def _locate(self, problems: Iterable[Problem]) -> list[Problem]:
        """The same problems in the order of the file, with `file:line:column` for a path."""
        return [
            Problem(self.place(problem.path), _WHICH_WORKFLOW.sub("", str(problem)))
            for problem in sorted(problems, key=lambda problem: self.position(problem.path))
        ]


class _Fileless(Input):
    is_a_file = False
