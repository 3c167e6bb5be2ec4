"""A test or a workflow as it was given, so that a problem's path can be turned into a line."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from yukta.graph import Document, Position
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
        self._document = Document.read(path)
        super().__init__(self._document.value, self._document.source)

    def locate(self, problem: Problem, within: str = "") -> Problem:
        return Problem(self._document.place(problem.path), str(super().locate(problem, within)))

    def _position(self, problem: Problem) -> Position:
        return self._document.position(problem.path)
