"""What a node notes about a call in hand. Changing these changes the format."""

from typing import TypeAlias

from msgspec import Struct

from yukta.model import Json, now
from yukta.plugin import Question, Signal

from ._batches import Packed

# The names of the notes on the call as a whole. Those of its steps start with a digit.
MAIN = ""
SENT = "sent"
PARDON = "pardon"


class _Note(Struct, frozen=True, array_like=True):
    """Stored as its tag, then its fields in order. A tag stays when its class is renamed."""


class Intent(_Note, frozen=True, tag="Intent"):
    """A `once` call is about to be made. If this is the last word on it, it is in doubt."""

    attempt: int
    # What its message's id and its call key derive from. Only a recovery needs to work them out.
    seed: str
    index: int
    path: str


class Cleared(_Note, frozen=True, tag="Cleared"):
    """This attempt is still to be made: it never began, or we were told to repeat it."""

    attempt: int


class Threw(_Note, frozen=True, tag="Threw"):
    """An attempt failed."""

    attempt: int
    time: float
    kinds: list[str]  # The error's class, then its bases.
    text: str
    retry_at: float | None = None


class Returned(_Note, frozen=True, tag="Returned"):
    """The call succeeded before its turn to leave. Its output is the spilled range, then `rest`."""

    position: int  # How many of its messages came before these.
    spilled: tuple[int, int] | None
    rest: Packed


class Sent(_Note, frozen=True, tag="Sent"):
    """How much of a call's output has left, and the last cursor it gave."""

    count: int
    cursor: Json = None
    count_at_cursor: int = 0
    cursors: int = 0


class Pardon(_Note, frozen=True, tag="Pardon"):
    """The node was retried by a command, so this many attempts do not count against its policy."""

    attempts: int


class Done(_Note, frozen=True, tag="Done"):
    """A step's value."""

    value: Json


class Asked(_Note, frozen=True, tag="Asked"):
    """A wait is open. While it is paused, `left` holds and `expires_at` does not."""

    wait_id: str
    question: Question
    subject: Json
    since: float
    expires_at: float
    left: float | None = None

    @property
    def expiry(self) -> float:
        return self.expires_at if self.left is None else now() + self.left


class Answered(_Note, frozen=True, tag="Answered"):
    """A wait is over; with no signal, it expired."""

    signal: Signal | None


class Spawned(_Note, frozen=True, tag="Spawned"):
    """A child run exists. `repeat_doubts` passes a recovery or a retry down to it."""

    execution_id: str
    repeat_doubts: bool = False


Note: TypeAlias = (
    Intent | Cleared | Threw | Returned | Sent | Pardon | Done | Asked | Answered | Spawned
)
