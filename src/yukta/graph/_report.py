"""Where the checks write down what they find."""

from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from yukta.model import Invalid, Problem, extend_path, quoted
from yukta.plugin import problems_in


@attrs.frozen
class Report:
    """A place in a document. All the places of a document share their two lists."""

    path: str = ""
    subject: str = ""  # Opens each message.
    problems: list[Problem] = attrs.Factory(list)
    warnings: list[Problem] = attrs.Factory(list)

    def at(self, *steps: str | int) -> "Report":
        return Report(extend_path(self.path, *steps), self.subject, self.problems, self.warnings)

    def about(self, node_id: str) -> "Report":
        return attrs.evolve(self, subject=f"node {quoted(node_id)}: ")

    def refuse(self, message: str) -> None:
        self.problems.append(Problem(self.path, self.subject + message))

    def warn(self, message: str) -> None:
        self.warnings.append(Problem(self.path, self.subject + message))

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Turn whatever a block raises into problems, since it may run a plugin's code."""
        try:
            yield
        except Exception as error:
            for problem in problems_in(error, self.path):
                self.problems.append(Problem(problem.path, self.subject + problem.message))

    def raise_problems(self, subject: str) -> None:
        if self.problems:
            raise Invalid(f"The {subject} is invalid", self.problems)
