"""A node's notes on the messages it has in hand: enough to never make a recorded call again.

Each note is filed under a message's input id and a name, and replaces the one filed there before.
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
    RETRY_RESET,
    SENT,
    AttemptPending,
    Intent,
    Note,
    OutputSent,
    Rekeyed,
    is_step,
)
from ._state import InputId, NodeState
from ._upgrades import upgraded

_decode = json_decoder(tuple[InputId, str, Note]).decode_lines


class Ledger(Struct, eq=False):
    """The notes of one node."""

    _journal: Journal
    _name: str
    feed: Feed | None = None  # Most nodes never have a note, and so need none.
    notes: dict[InputId, dict[str, Note]] = {}
    _first: dict[InputId, int] = {}  # Where each input's notes begin, lowest first.

    def move_to(self, journal: Journal) -> None:
        self._journal = journal
        self.open()

    def open(self) -> Feed:
        feed = self.feed = self._journal[self._name]
        return feed

    async def load(self, state: NodeState) -> None:
        if state.intent is not None:
            input_id, intent = state.intent
            self.notes[input_id] = {MAIN: intent}
        # A copy with no notes left in it has no row to say where it ends.
        (feed := self.open()).skip_to(max(feed.end, state.ledger_from))
        async for page in feed.pages(state.ledger_from, feed.end):
            for position, (input_id, name, note) in enumerate(_decode(page.body), page.position):
                if position >= state.ledger_from and not state.is_settled(input_id):
                    self._first.setdefault(input_id, position)
                    notes = self.notes.setdefault(input_id, {})
                    notes.update(list(upgraded(state.type, notes, name, note)))

    def trim(self, keep: int) -> int:
        """Drop old notes, and say from where a replay would need them."""
        feed = self.feed or self.open()
        first = next(iter(self._first.values())) if self._first else feed.end
        if feed.size > keep:
            feed.trim(keep, lambda: first)
        return first

    def find(self, input_id: InputId, name: str) -> Note | None:
        notes = self.notes.get(input_id)
        return notes.get(name) if notes else None

    def write(self, input_id: InputId, name: str, note: Note, *, remember: bool = True) -> None:
        """File a note. One that only a replay will want need not stay in memory."""
        line = encode_json((input_id, name, note))
        feed = self.feed or self.open()
        self._first.setdefault(input_id, feed.end)
        feed.append(line)
        notes = self.notes.setdefault(input_id, {})
        if remember:
            notes[name] = note
        else:
            notes.pop(name, None)

    def close(self, input_id: InputId) -> dict[str, Note]:
        self._first.pop(input_id, None)
        return self.notes.pop(input_id, {})

    def has_steps(self, input_id: InputId) -> bool:
        return any(map(is_step, self.notes.get(input_id, ())))

    def steps(self, input_id: InputId) -> Iterator[tuple[str, Note]]:
        """Those since the call's last cursor. A replay may have read earlier ones too."""
        notes = self.notes.get(input_id, {})
        sent = notes.get(SENT)
        prefix = f"{sent.cursors if isinstance(sent, OutputSent) else 0}/"
        return ((name, note) for name, note in list(notes.items()) if name.startswith(prefix))

    def forget_steps(self, input_id: InputId) -> None:
        """Move a long call's notes to the end, less its steps, so the ledger can be trimmed."""
        for name, note in self.close(input_id).items():
            if name in (MAIN, RETRY_RESET, KEY + MAIN):
                self.write(input_id, name, note)

    def entries(self) -> Iterator[tuple[InputId, str, Note]]:
        for input_id, notes in self.notes.items():
            for name, note in list(notes.items()):
                yield input_id, name, note

    def new_key(self, input_id: InputId, name: str) -> str | None:
        """The key that an edit gave the call, in place of the one that its message gives."""
        note = self.find(input_id, KEY + name)
        return note.key if isinstance(note, Rekeyed) else None

    def repeat_doubts(self) -> None:
        """Allow the calls that a crash cut off to be made again."""
        for input_id, name, note in self.entries():
            if isinstance(note, Intent):
                self.write(input_id, name, AttemptPending(note.attempt))
