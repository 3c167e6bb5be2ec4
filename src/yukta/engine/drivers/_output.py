"""The output of one call on its way out: streamed, or held back until the call has succeeded."""

import trio
from msgspec import structs

from yukta.engine.journal import (
    BATCH_SIZE,
    RETRY_RESET,
    SENT,
    SPILL,
    CallReturned,
    Columns,
    OutputSent,
    Packed,
    RetryReset,
    decode_columns,
)
from yukta.model import Json, Message, encode_json
from yukta.store import Feed

from ._call import Call
from ._context import NodeContext

_NOTHING = Columns([], [], [])


class CallOutput:
    """Holds at most a batch or two; the rest has left, or is spilled to the journal.

    A replay may make messages again that had already left. They are recognised by their number.
    """

    __slots__ = ("_call", "_context", "_position", "held", "is_streaming", "made", "spilled")

    def __init__(self, call: Call, context: NodeContext) -> None:
        self.is_streaming = False
        self.made = self._position = call.sent.count_at_cursor  # Position: the first held one's.
        self.held = _NOTHING
        self.spilled: tuple[int, int] | None = None
        self._call = call
        self._context = context

    def note(self) -> CallReturned:
        return CallReturned(self._position, self.spilled, Packed.of(self.held))

    def restore(self, note: CallReturned) -> None:
        self._position, self.spilled, self.held = note.position, note.spilled, note.rest.unpacked()

    def hold(self, message: Message) -> None:
        """The call's one output."""
        self.held = Columns([message.payload], [message.envelope], [message.index])

    def end_with(self, result: Json) -> None:
        """An output in place of whatever else the call would have made."""
        node, message = self._call.node, self._call.message
        if node.is_terminal:
            self.hold(message)
        elif not (self.made or self._call.sent.count):
            self.hold(node.factory.transformed(message, result))
        else:
            not_made_again = max(0, self._call.sent.count - self.made)
            self._position += not_made_again
            pieces = node.factory.pieces(message, [result], self.made + not_made_again)
            self.held = Columns.joined([self.held, *(piece for piece, _ in pieces)])

    @property
    def is_empty(self) -> bool:
        return not (self.held.payloads or self._call.sent.count)

    async def deliver(self, results: list[Json]) -> None:
        """Take what the plugin yielded."""
        call, node = self._call, self._call.node
        with self._context.activity.waiting():
            for piece, cursor in node.factory.pieces(call.message, results, self.made):
                self.made += len(piece)
                self.held = Columns.joined([self.held, piece]) if self.held else piece
                if self.is_streaming:
                    if cursor is not None or len(self.held) >= BATCH_SIZE or call.is_next:
                        await self.send_held(cursor)
                elif len(self.held) > BATCH_SIZE:
                    await self._spill()
                await node.yield_or_stop()
                if len(piece.payloads) > 1:
                    # With a tick between two batches, each node behind finds its child waiting
                    # and can stay inline, which saves a stream a tenth of its time.
                    await trio.lowlevel.checkpoint()

    async def send_spilled(self) -> None:
        if self.spilled is None:
            return
        start, end = self.spilled
        await self._call.node.services.store.barrier()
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
        while not call.is_next:
            await node.wait_for_change()
        columns = self._unsent(columns)
        while columns or cursor is not None:
            count = await self._wait_for_allowance(columns)
            is_last = count == len(columns)
            self._note_sent(count, cursor if is_last else None)
            node.commit(columns if is_last else columns[:count])
            await node.flush()
            if is_last:
                return
            columns = columns[count:]

    async def _wait_for_allowance(self, columns: Columns) -> int:
        """How many of these may leave now. A trigger's valve is on its output."""
        node = self._call.node
        if node.services.is_closing and node.plugin.effect == "repeatable":
            await trio.sleep_forever()
        count = min(len(columns), BATCH_SIZE)
        if not (node.is_trigger and count):
            await self._call.wait_while_paused()
            return count
        if node.may_hold:
            count = await node.admit(columns[:count].messages(), self._context)
        node.valve.admitted += count
        return count

    def _unsent(self, columns: Columns) -> Columns:
        already = self._call.sent.count - self._position
        self._position += len(columns.payloads)
        return columns[already:] if already > 0 else columns

    def _note_sent(self, count: int, cursor: Json) -> None:
        call, old = self._call, self._call.sent
        if self.is_streaming and (cursor is not None or not call.has_steps):
            call.forget_steps()
        if cursor is None:
            call.sent = structs.replace(old, count=old.count + count)
        else:
            call.sent = OutputSent(old.count + count, cursor, self._position, old.cursors + 1)
            if call.attempt > 1:  # Each cursor brings a fresh set of attempts.
                call.write(RETRY_RESET, RetryReset(call.attempt - 1))
        call.write(SENT, call.sent)

    async def _spill(self) -> None:
        feed, self._call.node.may_have_spilled = self._spill_feed, True
        start = self.spilled[0] if self.spilled else feed.end
        feed.append(encode_json(Packed.of(self.held)), len(self.held))
        self.spilled, self.held = (start, feed.end), _NOTHING
        await self._call.node.services.store.wait_for_capacity()

    @property
    def _spill_feed(self) -> Feed:
        return self._call.node.run.record.journal[self._spill_name]

    @property
    def _spill_name(self) -> str:
        source, offset = self._call.input_id
        return f"{SPILL}{self._call.node.id}/{source}/{offset}"
