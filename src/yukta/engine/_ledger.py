"""A node's notes on the messages it has in hand: enough to never make a recorded call again.

Each note is filed under a message's ticket and a name, and replaces the one filed there before.
Once the message is settled its notes mean nothing, so a call whose output leaves at once needs no
note of its result. Changing the notes changes the format.
"""

from collections.abc import Iterator
from typing import TypeAlias

from msgspec import Struct, structs
from msgspec.json import Decoder

from yukta.model import Json, encode_json, now
from yukta.plugin import Question, Signal
from yukta.store import Feed, Journal

from ._batches import Packed
from ._state import NodeState, Ticket

# The names of the notes on the call as a whole. Those of its steps start with a digit.
MAIN = ""
SENT = "sent"
PARDON = "pardon"


class _Note(Struct, frozen=True, array_like=True, tag=True):
    pass


class Intent(_Note, frozen=True):
    """A `once` call is about to be made. If this is the last word on it, it is in doubt."""

    attempt: int
    message_id: str
    call_key: str


class Cleared(_Note, frozen=True):
    """This attempt is still to be made: it never began, or we were told to repeat it."""

    attempt: int


class Threw(_Note, frozen=True):
    """An attempt failed."""

    attempt: int
    time: float
    kinds: list[str]  # The error's class, then its bases.
    text: str
    retry_at: float | None = None


class Returned(_Note, frozen=True):
    """The call succeeded before its turn to leave. Its output is the spilled range, then `rest`."""

    position: int  # How many of its messages came before these.
    spilled: tuple[int, int] | None
    rest: Packed


class Sent(_Note, frozen=True):
    """How much of a call's output has left, and the last cursor it gave."""

    count: int
    cursor: Json = None
    count_at_cursor: int = 0
    cursors: int = 0


class Pardon(_Note, frozen=True):
    """The node was retried by a command, so this many attempts do not count against its policy."""

    attempts: int


class Done(_Note, frozen=True):
    """A step's value."""

    value: Json


class Asked(_Note, frozen=True):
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


class Answered(_Note, frozen=True):
    """A wait is over; with no signal, it expired."""

    signal: Signal | None


class Spawned(_Note, frozen=True):
    """A child run exists. `repeat_doubts` passes a recovery or a retry down to it."""

    execution_id: str
    repeat_doubts: bool = False


Note: TypeAlias = (
    Intent | Cleared | Threw | Returned | Sent | Pardon | Done | Asked | Answered | Spawned
)
_decode = Decoder(tuple[Ticket, str, Note]).decode_lines


class Ledger(Struct, eq=False):
    """The notes of one node."""

    _journal: Journal
    _name: str
    feed: Feed | None = None  # Most nodes never have a note, and so need none.
    notes: dict[Ticket, dict[str, Note]] = {}
    _first: dict[Ticket, int] = {}  # Where each ticket's notes begin, lowest first.

    def move_to(self, journal: Journal) -> None:
        self._journal = journal
        self.open()

    def open(self) -> Feed:
        feed = self.feed = self._journal[self._name]
        return feed

    async def load(self, state: NodeState) -> None:
        # A copy with no notes left in it has no row to say where it ends.
        (feed := self.open()).skip_to(max(feed.end, state.ledger_from))
        async for page in feed.pages(state.ledger_from, feed.end):
            for position, (ticket, name, note) in enumerate(_decode(page.body), page.position):
                if position >= state.ledger_from and not state.is_settled(ticket):
                    self._first.setdefault(ticket, position)
                    self.notes.setdefault(ticket, {})[name] = note

    def trim(self, keep: int) -> int:
        """Drop old notes, and say from where a replay would need them."""
        feed = self.feed or self.open()
        first = next(iter(self._first.values())) if self._first else feed.end
        if feed.size > keep:
            feed.trim(keep, lambda: first)
        return first

    def find(self, ticket: Ticket, name: str) -> Note | None:
        notes = self.notes.get(ticket)
        return notes.get(name) if notes else None

    def write(self, ticket: Ticket, name: str, note: Note, *, remember: bool = True) -> None:
        """File a note. One that only a replay will want need not stay in memory."""
        line = encode_json((ticket, name, note))
        feed = self.feed or self.open()
        self._first.setdefault(ticket, feed.end)
        feed.append(line)
        notes = self.notes.setdefault(ticket, {})
        if remember:
            notes[name] = note
        else:
            notes.pop(name, None)

    def close(self, ticket: Ticket) -> dict[str, Note]:
        self._first.pop(ticket, None)
        return self.notes.pop(ticket, {})

    def has_steps(self, ticket: Ticket) -> bool:
        return not self.notes.get(ticket, {}).keys() <= {MAIN, SENT, PARDON}

    def forget_steps(self, ticket: Ticket) -> None:
        """Move a long call's notes to the end, less its steps, so the ledger can be trimmed."""
        for name, note in self.close(ticket).items():
            if name in (MAIN, PARDON):
                self.write(ticket, name, note)

    def entries(self) -> Iterator[tuple[Ticket, str, Note]]:
        for ticket, notes in self.notes.items():
            for name, note in list(notes.items()):
                yield ticket, name, note

    def repeat_doubts(self, *, own: bool = True) -> None:
        """Allow the calls in doubt to be made again: in child runs, and the node's `own`."""
        for ticket, name, note in self.entries():
            if own and isinstance(note, Intent):
                self.write(ticket, name, Cleared(note.attempt))
            elif isinstance(note, Spawned):
                self.write(ticket, name, structs.replace(note, repeat_doubts=True))

    def pardon(self) -> None:
        """Give every call that did not succeed a fresh set of attempts."""
        self.repeat_doubts()
        for ticket, notes in self.notes.items():
            main = notes.get(MAIN)
            # A new attempt would start another child, rather than go on with one that was cut off.
            has_child = any(isinstance(note, Spawned) for note in notes.values())
            if isinstance(main, Threw) or not (has_child or isinstance(main, Returned)):
                made = max(getattr(note, "attempt", 1) for note in notes.values())
                self.write(ticket, PARDON, Pardon(made))
                self.write(ticket, MAIN, Cleared(made + 1))
