"""A node's notes on the messages it has in hand: enough to never make a recorded call again.

Each note is filed under a message's ticket and a name, and replaces the one filed there before.
Once the message is settled its notes mean nothing, so a call whose output leaves at once needs no
note of its result. Most calls thus have only their intent, and one intent at a time can go with
the node's state instead, where it counts as older than any note here.
"""

from collections.abc import Iterator

from msgspec import Struct

from yukta.model import encode_json, json_decoder
from yukta.store import Feed, Journal

from ._notes import (
    KEY,
    MAIN,
    PARDON,
    SENT,
    Cleared,
    Intent,
    Note,
    Rekeyed,
    Sent,
    is_step,
)
from ._state import NodeState, Ticket
from ._upgrades import upgraded

_decode = json_decoder(tuple[Ticket, str, Note]).decode_lines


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
        if state.intent is not None:
            ticket, intent = state.intent
            self.notes[ticket] = {MAIN: intent}
        # A copy with no notes left in it has no row to say where it ends.
        (feed := self.open()).skip_to(max(feed.end, state.ledger_from))
        async for page in feed.pages(state.ledger_from, feed.end):
            for position, (ticket, name, note) in enumerate(_decode(page.body), page.position):
                if position >= state.ledger_from and not state.is_settled(ticket):
                    self._first.setdefault(ticket, position)
                    notes = self.notes.setdefault(ticket, {})
                    notes.update(list(upgraded(state.type, notes, name, note)))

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
        return any(map(is_step, self.notes.get(ticket, ())))

    def steps(self, ticket: Ticket) -> Iterator[tuple[str, Note]]:
        """Those since the call's last cursor. A replay may have read earlier ones too."""
        notes = self.notes.get(ticket, {})
        sent = notes.get(SENT)
        prefix = f"{sent.cursors if isinstance(sent, Sent) else 0}/"
        return ((name, note) for name, note in list(notes.items()) if name.startswith(prefix))

    def forget_steps(self, ticket: Ticket) -> None:
        """Move a long call's notes to the end, less its steps, so the ledger can be trimmed."""
        for name, note in self.close(ticket).items():
            if name in (MAIN, PARDON, KEY + MAIN):
                self.write(ticket, name, note)

    def entries(self) -> Iterator[tuple[Ticket, str, Note]]:
        for ticket, notes in self.notes.items():
            for name, note in list(notes.items()):
                yield ticket, name, note

    def new_key(self, ticket: Ticket, name: str) -> str | None:
        """The key that an edit gave the call, in place of the one that its message gives."""
        note = self.find(ticket, KEY + name)
        return note.key if isinstance(note, Rekeyed) else None

    def repeat_doubts(self) -> None:
        """Allow the calls that a crash cut off to be made again."""
        for ticket, name, note in self.entries():
            if isinstance(note, Intent):
                self.write(ticket, name, Cleared(note.attempt))
