"""Drives a node that takes its whole input as a stream, and keeps state."""

import math
from collections.abc import AsyncIterator
from typing import Self

import trio

from yukta.model import Fatal, Json, Message, Status, now
from yukta.plugin import KEEP

from ._batches import BATCH_SIZE, Batch, Columns
from ._context import CallContext
from ._effects import Activity
from ._endings import fail_run
from ._failures import explain, is_interruption, sole
from ._node import Node
from ._state import Verdict

# With no output to record, small state is still saved now and then, so that the parents' output
# can be trimmed. Large state is not: replaying the input that built it costs no more.
_SAVE_EVERY = 4096
_SMALL_STATE = 64 * 2**10


async def drive_stream(node: Node) -> None:
    if node.state.exhausted:
        return
    context = CallContext(node, activity=Activity(node, node.idle))
    stream = InputStream(node, context)
    try:
        with context.activity:
            await node.plugin.handler(stream, node.plugin.options, context)
    except BaseException as error:
        if is_interruption(error):
            raise
        why = node.stamper.mask(explain(sole(error)))
        stream.salvage()
        if isinstance(sole(error), Fatal):
            fail_run(node, Verdict(Status.FAILURE, why))
        node.halt(Verdict(Status.FAILURE, why), let_output_out=True)
        return
    node.state.exhausted = True
    await stream.checkpoint()


class InputStream(AsyncIterator[Message]):
    """Checkpoints only inside `receive`, where the plugin's state reflects all it was given."""

    def __init__(self, node: Node, context: CallContext) -> None:
        self._node = node
        self._context = context
        self._batch = Batch("", (), Columns.of([]))
        self._messages: list[Message] = []
        self._next = 0
        self._taken: dict[str, tuple[int, int]] = {}  # By parent: the last offset, and how many.
        self._counted = 0  # How much of the batch that covers.
        self._outputs: list[Message] = []
        self._saved_until: float | None = None
        self._already_left = node.state.ahead

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        try:
            message = await self.receive()
        except EOFError:
            raise StopAsyncIteration from None
        assert message is not None
        return message

    async def receive(self, until: float | None = None) -> Message | None:
        node = self._node
        while True:
            if (
                self._next == len(self._messages)
                or node.may_hold
                or len(self._outputs) >= BATCH_SIZE
            ):
                with self._context.waiting():
                    if not await self._replenish(until):
                        return None
            message = self._context.message = self._messages[self._next]
            self._next += 1
            node.valve.admitted += 1
            if not node.valve.state.skipping:
                return message if node.stamper.is_transparent else node.stamper.lend(message)
            self.emit(KEEP, message)

    def emit(self, result: Json, source: Message | None = None) -> None:
        stamper, last = self._node.stamper, self._context.message
        if self._already_left:
            self._already_left -= 1
            return
        if source is None:
            place = self._node.state.emitted + self._node.state.dropped + len(self._outputs)
            source = stamper.blank(f"{last and stamper.call_key(last)}/{place}")
        self._outputs.append(stamper.transformed(source, result))

    def salvage(self) -> None:
        """After a failure the state is no good, but what was emitted before it still leaves."""
        self._node.record(Columns.of(self._outputs))
        self._node.state.ahead += len(self._outputs)

    async def checkpoint(self) -> None:
        node = self._node
        self._count_taken()
        outputs, self._outputs = self._outputs, []
        node.record(Columns.of(outputs))
        for source, (offset, count) in self._taken.items():
            node.settle((source, offset), count)
        self._taken.clear()
        node.state.ahead = self._already_left
        node.remember()
        node.save()
        await node.flush()

    async def _replenish(self, until: float | None) -> bool:
        """Get a message past the valve, unless the time `until` comes first."""
        node = self._node
        self._count_taken()
        unsaved = sum(count for _, count in self._taken.values())
        is_new_timer = until is not None and until != self._saved_until and self._is_drained
        if (
            self._outputs
            or is_new_timer
            or (unsaved >= _SAVE_EVERY and len(node.state.memory) < _SMALL_STATE)
        ):
            self._saved_until = until
            await self.checkpoint()
            await node.carry_on()
        if self._is_drained and not await self._next_batch(until):
            while node.clocks.frozen:
                await node.changed.park()
            return False
        if node.may_hold:
            await node.admit(self._messages[self._next : self._next + 1], self._context)
        return True

    async def _next_batch(self, until: float | None) -> bool:
        node = self._node
        # Replayed input came before the crash, and so before any time that has passed since.
        patience = math.inf if until is None or node.inbox.is_replaying else max(0, until - now())
        with trio.move_on_after(patience):
            batch = await node.receive()
            if batch is not None:
                self._batch, self._next, self._counted = batch, 0, 0
                self._messages = batch.columns.messages()
                return True
            if not (node.inbox.is_broken or node.verdict):
                raise EOFError
            node.give_up(Verdict(Status.UPSTREAM_FAILED))
        await trio.lowlevel.checkpoint()
        return False

    @property
    def _is_drained(self) -> bool:
        return self._next == len(self._messages)

    def _count_taken(self) -> None:
        if self._next > self._counted:
            source, offsets = self._batch.source, self._batch.offsets
            _, count = self._taken.get(source, (0, 0))
            self._taken[source] = (offsets[self._next - 1], count + self._next - self._counted)
            self._counted = self._next
