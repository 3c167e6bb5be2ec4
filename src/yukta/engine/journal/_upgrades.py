"""Reads notes of format 0001 as today's. What they did not say is told by their order."""

import re
from collections.abc import Iterator

import msgspec
from msgspec import structs

from yukta.model import ErrorData, Outcome, Status

from ._notes import (
    AttemptFailed,
    ChildFailed,
    ChildStarted,
    Intent,
    Note,
    StepDone,
    WaitOpened,
    is_step,
)

# SUB_WORKFLOW gave the child of each attempt a name of its own.
_CHILD_OF_AN_ATTEMPT = re.compile(r"0//child/\d+/1")


def upgraded(
    node_type: str, earlier: dict[str, Note], name: str, note: Note
) -> Iterator[tuple[str, Note]]:
    """What to file for a note that follows the `earlier` ones on its message."""
    if not is_step(name):
        for step, wait in earlier.items() if isinstance(note, AttemptFailed) else ():
            if isinstance(wait, WaitOpened):
                yield step, structs.replace(wait, is_given_up=True)
        yield name, note
        return
    if node_type == "SUB_WORKFLOW" and _CHILD_OF_AN_ATTEMPT.fullmatch(name):
        name = "0//child/1"
    match earlier.get(name), note:
        case Intent(), StepDone(value, calls=0):
            note = StepDone(value, calls=1)
        case ChildStarted(child), StepDone(value) if value["status"] != Status.SUCCESS:
            note = ChildFailed(child, "", 0, msgspec.convert(value, Outcome))
        case ChildStarted(child), AttemptFailed(attempt, text=text):
            outcome = Outcome(execution_id=child, status=Status.CANCELLED, results=[])
            note = ChildFailed(child, "", attempt, outcome, timeout=text)
        case None, _ if earlier:
            yield from _handled_by(name, earlier)
    yield name, note


def error_of(note: AttemptFailed) -> ErrorData:
    """Only the names of its classes were kept, and its text as the log showed it."""
    classes = tuple(("", kind) for kind in note.kinds)
    return note.error or ErrorData(note.text.removeprefix(f"{note.kinds[0]}: "), classes)


def _handled_by(name: str, earlier: dict[str, Note]) -> Iterator[tuple[str, Note]]:
    """A step that began right after another had failed shows that its caller went on."""
    last, note = next(reversed(earlier.items()))
    is_old_failure = (isinstance(note, AttemptFailed) and note.error is None) or (
        isinstance(note, ChildFailed) and not note.request
    )
    if is_old_failure and is_step(last) and f"/{name}/" not in last:
        yield last, structs.replace(note, is_handled=True)
