"""What a node notes about a call in hand. Changing these changes the format."""

import re
from collections.abc import Iterator
from typing import TypeAlias

from msgspec import UNSET, Struct

from yukta.commands import Settlement
from yukta.model import ErrorData, InDoubt, Json, Outcome, now
from yukta.plugin import KEEP, Question, Signal

from ._batches import Packed

# The names of the notes on the call as a whole. Those of its steps start with a digit.
MAIN = ""
SENT = "sent"
RETRY_RESET = "pardon"
KEY = "key:"  # Followed by the name of the call or step.


class _Note(Struct, frozen=True, array_like=True, omit_defaults=True):
    """Stored as its tag, then its fields in order. A tag stays when its class is renamed."""


class Intent(_Note, frozen=True, tag="Intent"):
    """A `once` call is about to be made. If no later note replaces this one, it is in doubt."""

    attempt: int
    # What its message's id and its call key derive from. Only a recovery needs to work them out.
    seed: str
    index: int
    path: str
    target: str | None = None


class AttemptPending(_Note, frozen=True, tag="Cleared"):
    """This attempt is still to be made: it never began, or a repair allows it to be repeated."""

    attempt: int


class AttemptFailed(_Note, frozen=True, tag="Threw"):
    """An attempt failed."""

    attempt: int
    time: float
    kinds: list[str]  # The error's class, then its bases.
    text: str
    retry_at: float | None = None
    status: int | None = None
    error: ErrorData | None = None  # Of a step, whose caller may catch it.
    is_handled: bool = False  # The caller has gone on to another step, so it is never tried again.


class CallReturned(_Note, frozen=True, tag="Returned"):
    """The call succeeded before its turn to leave. Its output is the spilled range, then `rest`."""

    position: int  # How many of its messages came before these.
    spilled: tuple[int, int] | None
    rest: Packed


class OutputSent(_Note, frozen=True, tag="Sent"):
    """How much of a call's output has left, and the last cursor it gave."""

    count: int
    cursor: Json = None
    count_at_cursor: int = 0
    cursors: int = 0


class RetryReset(_Note, frozen=True, tag="Pardon"):
    """The node was retried by a command, so this many attempts do not count against its policy."""

    attempts: int


class StepDone(_Note, frozen=True, tag="Done"):
    """A step's value."""

    value: Json
    calls: int = 0  # The `once` calls that it made: its own, or those of its child run.
    failed: int = 0  # The messages that its child run routed or dropped.
    is_update: bool = False


class WaitOpened(_Note, frozen=True, tag="Asked"):
    """A wait is open. While it is paused, `left` holds and `expires_at` does not."""

    wait_id: str
    question: Question
    subject: Json
    since: float
    expires_at: float
    left: float | None = None
    is_given_up: bool = False  # It was cancelled. A call that asks again opens it again.

    @property
    def expiry(self) -> float:
        return self.expires_at if self.left is None else now() + self.left


class ListedWait(Struct, frozen=True, array_like=True):
    """An open wait, as the store lists it."""

    execution_id: str
    workflow_id: str
    node_id: str
    asked: WaitOpened


class WaitClosed(_Note, frozen=True, tag="Answered"):
    """A wait is over; with no signal, it expired."""

    signal: Signal | None


class ChildStarted(_Note, frozen=True, tag="Spawned"):
    """A child run exists. The fields after `request` pass a repair of its parent down to it."""

    execution_id: str
    repeat_doubts: bool = False  # Those that have no settlement.
    request: str = ""  # A digest of its workflow and payload.
    retry: bool = False  # Continue it even if it ended by itself.
    settlements: dict[str, Settlement] = {}
    latest: bool = False
    is_edited: bool = False  # The node that started it has changed, or its input has.


class ChildFailed(_Note, frozen=True, tag="ChildFailed"):
    """A child run did not succeed. The next attempt continues it, unless that `is_handled`."""

    execution_id: str
    request: str
    attempt: int
    outcome: Outcome
    calls: int = 0
    timeout: str | None = None  # The error, if its parent's time for it ran out.
    is_handled: bool = False
    is_open: bool = True  # No later step has taken it over.

    @property
    def is_closed(self) -> bool:
        """If so, this step never continues the child."""
        return self.is_handled or not self.is_open


class DoubtSettled(_Note, frozen=True, tag="Settled"):
    """A person has said whether a call in doubt happened."""

    attempt: int
    settlement: Settlement


class Rekeyed(_Note, frozen=True, tag="Rekeyed"):
    """A call that failed has been edited, so the other side must not take it for a repeat."""

    key: str


Note: TypeAlias = (
    Intent
    | AttemptPending
    | AttemptFailed
    | DoubtSettled
    | Rekeyed
    | CallReturned
    | OutputSent
    | RetryReset
) | (StepDone | WaitOpened | WaitClosed | ChildStarted | ChildFailed)


def result_of(settlement: Settlement) -> Json:
    return KEEP if settlement.result is UNSET else settlement.result


def is_step(name: str) -> bool:
    return name[:1].isdigit()


def enclosing_steps(step: str) -> Iterator[str]:
    """The steps that it lies in, among other prefixes of their names, which may hold slashes."""
    while is_step(step := step.partition("/")[2]):
        yield from (step[: slash.start()] for slash in re.finditer("/", step))


def has_acted(note: Note) -> bool:
    """Whether a call or step has changed, or may have changed, something outside its run."""
    match note:
        case StepDone():
            return bool(note.calls or note.is_update)
        case ChildFailed():
            return bool(note.calls or note.outcome.in_doubt)
        case AttemptFailed():
            return InDoubt.__name__ in note.kinds
    return isinstance(note, Intent | DoubtSettled | ChildStarted)
