"""The output of one call on its way out: streamed, or held back until the call has succeeded."""

from typing import TYPE_CHECKING

import trio
from msgspec import structs

from yukta.model import Json, Message, encode_json
from yukta.store import Feed

from ._batches import BATCH_SIZE, Columns, Packed, decode_columns
from ._feeds import SPILL
from ._notes import PARDON, SENT, Pardon, Returned, Sent

if TYPE_CHECKING:
    from ._call import Call

_NOTHING_SENT = Sent(0)
_NOTHING = Columns([], [], [])


class Dispatch:
    """Holds at most a batch or two; the rest has left, or is spilled to the journal.

    A replay may make messages again that had already left. They are recognised by their number.
    """

    __slots__ = ("_call", "_position", "held", "is_streaming", "made", "sent", "spilled")

    def __init__(self, call: "Call", sent: Sent = _NOTHING_SENT) -> None:
        self.sent = sent
        self.is_streaming = False
        self.made = self._position = self.sent.count_at_cursor  # Position: the first held one's.
        self.held = _NOTHING
        self.spilled: tuple[int, int] | None = None
        self._call = call

    @classmethod
    def resuming(cls, call: "Call") -> "Dispatch":
        """After an earlier attempt, or an earlier life, which may have sent some output."""
        sent = call.node.ledger.find(call.ticket, SENT)
        return cls(call, sent) if isinstance(sent, Sent) else cls(call)

    def note(self) -> Returned:
        return Returned(self._position, self.spilled, Packed.of(self.held))

    def restore(self, note: Returned) -> None:
        self._position, self.spilled, self.held = note.position, note.spilled, note.rest.unpacked()

    def hold(self, message: Message) -> None:
        """The call's one output."""
        self.held = Columns([message.payload], [message.envelope], [message.index])

    def end_with(self, result: Json) -> None:
        """An output in place of whatever else the call would have made."""
        node, message = self._call.node, self._call.message
        if node.is_terminal:
            self.hold(message)
        elif not (self.made or self.sent.count):
            self.hold(node.stamper.transformed(message, result))
        else:
            not_made_again = max(0, self.sent.count - self.made)
            self._position += not_made_again
            pieces = node.stamper.pieces(message, [result], self.made + not_made_again)
            self.held = Columns.joined([self.held, *(piece for piece, _ in pieces)])

    @property
    def is_empty(self) -> bool:
        return not (self.held.payloads or self.sent.count)

    async def deliver(self, results: list[Json]) -> None:
        """Take what the plugin yielded."""
        call, node = self._call, self._call.node
        with call.context.waiting():
            for piece, cursor in node.stamper.pieces(call.message, results, self.made):
                self.made += len(piece)
                self.held = Columns.joined([self.held, piece]) if self.held else piece
                if self.is_streaming:
                    if cursor is not None or len(self.held) >= BATCH_SIZE or call.has_the_turn:
                        await self.send_held(cursor)
                elif len(self.held) > BATCH_SIZE:
                    await self._spill()
                await node.carry_on()
                if len(piece.payloads) > 1:
                    # With a tick between two batches, each node behind finds its child waiting.
                    await trio.lowlevel.checkpoint()

    async def send_spilled(self) -> None:
        if self.spilled is None:
            return
        start, end = self.spilled
        await self._call.node.run.store.barrier()
        async for page in self._spill_feed.pages(start, end):
            await self._send(
                decode_columns(page)[max(0, start - page.position) : end - page.position]
            )
        self.spilled = None

    async def send_held(self, cursor: Json = None) -> None:
        held, self.held = self.held, _NOTHING
        await self._send(held, cursor)

    def take_rest(self) -> Columns:
        """What is still to leave when the call is settled."""
        return self._unsent(self.held)

    def discard_spilled(self) -> None:
        """Once the call is settled, with whatever its failed attempts left behind."""
        self._call.node.run.record.journal.discard(self._spill_name)

    async def _send(self, columns: Columns, cursor: Json = None) -> None:
        call, node = self._call, self._call.node
        await call.wait_for_turn()
        columns = self._unsent(columns)
        while columns or cursor is not None:
            count = await call.pass_gate(columns)
            is_last = count == len(columns)
            node.record(columns if is_last else columns[:count])
            self._note_sent(count, cursor if is_last else None)
            node.save()
            await node.flush()
            if is_last:
                return
            columns = columns[count:]

    def _unsent(self, columns: Columns) -> Columns:
        already = self.sent.count - self._position
        self._position += len(columns.payloads)
        return columns[already:] if already > 0 else columns

    def _note_sent(self, count: int, cursor: Json) -> None:
        call, old = self._call, self.sent
        if cursor is None:
            self.sent = structs.replace(old, count=old.count + count)
        else:
            self.sent = Sent(old.count + count, cursor, self._position, old.cursors + 1)
            if call.attempt > 1:
                call.node.ledger.write(call.ticket, PARDON, Pardon(call.attempt - 1))
        # A replay may send this before it has come to the steps that were made earlier.
        has_steps = call.has_steps or call.node.ledger.has_steps(call.ticket)
        if self.is_streaming and (cursor is not None or not has_steps):
            call.forget_steps()
        call.node.ledger.write(call.ticket, SENT, self.sent)

    async def _spill(self) -> None:
        feed, self._call.node.may_have_spilled = self._spill_feed, True
        start = self.spilled[0] if self.spilled else feed.end
        feed.append(encode_json(Packed.of(self.held)), len(self.held))
        self.spilled, self.held = (start, feed.end), _NOTHING
        await self._call.node.run.store.make_room()

    @property
    def _spill_feed(self) -> Feed:
        return self._call.node.run.record.journal[self._spill_name]

    @property
    def _spill_name(self) -> str:
        source, offset = self._call.ticket
        return f"{SPILL}{self._call.node.id}/{source}/{offset}"
