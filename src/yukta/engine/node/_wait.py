"""An open wait for a signal, with an id and an expiry that outlast a restart."""

from collections.abc import Callable

import trio
from msgspec import Struct, field, structs

from yukta.engine.journal import Note, WaitClosed, WaitOpened
from yukta.model import now
from yukta.plugin import Signal


class Wait(Struct, eq=False):
    """A question about one message. Each change to it is noted in the ledger."""

    note: WaitOpened
    _write: Callable[[Note], None]
    answer: Signal | None = None
    closed: trio.Event = field(default_factory=trio.Event)

    def follow_pause(self, is_paused: bool) -> None:
        """Keep the time that is left while the node is paused, and move the expiry afterwards."""
        if is_paused != (self.note.left is not None):
            expiry = self.note.expiry
            left = expiry - now() if is_paused else None
            self.note = structs.replace(self.note, expires_at=expiry, left=left)
            self._write(self.note)

    def give_up(self) -> None:
        self._write(structs.replace(self.note, is_given_up=True))

    def close(self, answer: Signal | None) -> None:
        """With no answer, it has expired."""
        self.answer = answer
        self._write(WaitClosed(answer))
        self.closed.set()
