"""What can go wrong, and the wording that the messages share."""

from collections.abc import Iterable

from yukta.model import BadInput, did_you_mean


class ParseError(ValueError):
    """The text is not a valid expression, placeholder or pattern. Columns count from 1."""

    def __init__(self, problem: str, column: int | None = None, hint: str = "") -> None:
        self.problem, self.column, self.hint = problem, column, hint
        place = "" if column is None else f" at column {column}"
        super().__init__(f"{problem}{place}{'; ' if hint else ''}{hint}")


class EvaluationError(BadInput):
    """A valid expression has no value for this message."""


class MissingValue(BadInput):
    """A placeholder without a fallback found nothing, or null."""


class Fault(BadInput):
    """The cause of an `EvaluationError`, raised where the expression's text is not known."""


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """`did_you_mean` as a hint of its own, or `otherwise` if no name is near."""
    return did_you_mean(word, known).removeprefix("; ") or otherwise


def require_unicode(source: str) -> None:
    """Refuse half of a surrogate pair, which no JSON document can hold."""
    try:
        source.encode()
    except UnicodeEncodeError as error:
        raise ParseError("Half of a surrogate pair", error.start + 1) from None
