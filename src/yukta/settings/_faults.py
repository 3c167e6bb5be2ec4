"""The errors of cattrs, which builds both settings and node options, each at its place."""

from collections.abc import Iterator

from cattrs.errors import AttributeValidationNote, IterableValidationNote

from yukta.model import Steps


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
