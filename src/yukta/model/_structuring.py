"""What settings and node options have in common as cattrs builds them."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from cattrs.errors import AttributeValidationNote, IterableValidationNote

from ._wording import Steps, did_you_mean, quoted

Choice = TypeVar("Choice")


def choose(value: object, choices: Mapping[str, Choice]) -> Choice:
    """The choice that a word names, in any letter case."""
    for word, choice in choices.items():
        if isinstance(value, str) and word.lower() == value.lower():
            return choice
    expected = f"expected one of {', '.join(choices)}, not {quoted(value)}"
    raise ValueError(expected + did_you_mean(value, choices))


def faults(error: Exception, steps: Steps = ()) -> Iterator[tuple[Steps, Exception]]:
    """Each error in the nested groups that cattrs raises, with the fields and keys above it."""
    for note in getattr(error, "__notes__", ()):
        if isinstance(note, AttributeValidationNote):
            steps = (*steps, note.name)
        elif isinstance(note, IterableValidationNote):
            steps = (*steps, note.index)
    if isinstance(error, ExceptionGroup):
        for inner in error.exceptions:
            yield from faults(inner, steps)
    else:
        yield steps, error
