"""A test or a workflow as it was given, so that a problem's path can be turned into a line."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from yukta.graph import MAX_DOCUMENT_BYTES, Locator, Position, parse_document
from yukta.model import Invalid, Json, Problem
from yukta.plugin import problems_in


class Source:
    """A value from a program, in which a path is all the place there is."""

    def __init__(self, value: Json, name: str) -> None:
        self.value = value
        self.name = name

    def locate(self, problem: Problem, within: str = "") -> Problem:
        """`within` is the start of the path, which the reader knows already."""
        return Problem(problem.path.removeprefix(within).lstrip("."), problem.message)

    def refuse(self, problems: Iterable[Problem]) -> None:
        ordered = sorted(dict.fromkeys(problems), key=self._position)
        if located := [self.locate(problem) for problem in ordered]:
            raise Invalid(f"{self.name} is invalid", located) from None

    @contextmanager
    def blamed(self, path: str = "") -> Iterator[None]:
        """Place what a block finds invalid in this source: at `path`, if it is given."""
        try:
            yield
        except Invalid as error:
            problems = problems_in(error)
            self.refuse(Problem(path, str(found)) if path else found for found in problems)

    def _position(self, problem: Problem) -> tuple[int, ...]:
        return ()


class SourceFile(Source):
    def __init__(self, path: Path) -> None:
        try:
            with path.open("rb") as file:
                self._data = file.read(MAX_DOCUMENT_BYTES + 1)
        except OSError as error:
            raise Invalid(f"Cannot read {path}: {error.strerror}") from error
        super().__init__(parse_document(self._data, str(path)), str(path))

    def locate(self, problem: Problem, within: str = "") -> Problem:
        line, column = self._position(problem)
        return Problem(f"{self.name}:{line}:{column}", str(super().locate(problem, within)))

    def _position(self, problem: Problem) -> Position:
        return self._locator.find(problem.path)

    @cached_property
    def _locator(self) -> Locator:
        return Locator(self._data, self.name)
