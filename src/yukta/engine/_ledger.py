"""A node's notes on the messages it has in hand: enough to never make a recorded call again.

Each note is filed under a message's ticket and a name, and replaces the one filed there before.
Once the message is settled its notes mean nothing, so a call whose output leaves at once needs no
note of its result. Most calls thus have only their intent, and one intent at a time can go with
the node's state instead, where it counts as older than any note here.
"""

from collections.abc import Iterator

from msgspec import Struct, structs

from yukta.model import encode_json, json_decoder
from yukta.store import Feed, Journal

from ._notes import MAIN, PARDON, SENT, Cleared, Intent, Note, Pardon, Returned, Spawned, Threw
from ._state import NodeState, Ticket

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
