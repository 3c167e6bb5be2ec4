"""Drives a node that takes its whole input as a stream, and keeps state."""

import math
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterator, MutableMapping
from contextlib import nullcontext
from typing import Self

import trio

from yukta.engine.journal import BATCH_SIZE, MAIN, START, Batch, Columns, StepDone, Verdict
from yukta.engine.node import (
    Activity,
    Cause,
    LiveNode,
    explain,
    interruption_in,
    is_interruption,
    unwrap_group,
)
from yukta.model import Fatal, Json, JsonObject, Message, Status, now
from yukta.plugin import KEEP, Output

from ._context import NodeContext

# With no output to record, small state is still saved now and then, so that the parents' output
# can be trimmed. Large state is not: replaying the input that built it costs no more.
_SAVE_EVERY = 4096
_SMALL_STATE = 64 * 2**10
_NO_TIMER = nullcontext()
_STALE_ENTRIES = 1024  # A shelf's notes may hold this many, plus twice what the shelf holds.


async def drive_stream(node: LiveNode) -> None:
    if node.state.exhausted:
        return
    context = NodeContext(node, Activity(node.idle, node.notify))
    stream = InputStream(node, context)
    try:
        with context.activity:
            await node.plugin.handler(stream, node.plugin.options, context)
    except BaseException as error:
        if is_interruption(error):
            node.services.halt_if_interrupted(error)
            raise interruption_in(error) from None
        why = node.factory.mask(explain(unwrap_group(error)))
        stream.commit_output_before_failure()
        if isinstance(unwrap_group(error), Fatal):
            node.run.fail(node.id, Verdict(Status.FAILURE, why))
        node.end_early(Cause.END_OF_OUTPUT, Verdict(Status.FAILURE, why))
        return
    node.state.exhausted = True
    await stream.checkpoint()


class InputStream(AsyncIterator[Message]):
    """Checkpoints only inside `receive`, where the plugin's state reflects all it was given."""

    def __init__(self, node: LiveNode, context: NodeContext) -> None:
        self._node = node
        self._context = context
        self._batch = Batch("", (), Columns.of([]))
        self._messages: list[Message] = []
        self._next = 0
        self._taken: dict[str, tuple[int, int]] = {}  # By parent: the last offset, and how many.
        self._counted = 0  # How much of the batch that covers.
        self._outputs: list[Message] = []
        self._unused: Message | None = None  # The last one taken, until it is a source.
        self._saved_until: float | None = None
        self._already_left = node.state.ahead
        self.shelf = Shelf(node)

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
                    if not await self._wait_for_message(until):
                        return None
            message = self._context.message = self._messages[self._next]
            self._next += 1
            node.valve.admitted += 1
            self._unused = message
            if not node.valve.state.skipping:
                if not node.factory.is_transparent:
                    message = self._unused = node.factory.for_plugin(message)
                return message
            self.emit(KEEP, message)

    def emit(self, result: Json, source: Message | None = None) -> None:
        factory, last = self._node.factory, self._context.message
        is_first_use = source is not None and source is self._unused
        if is_first_use:
            self._unused = None
        if self._already_left:
            self._already_left -= 1
            return
        copy = 0
        if not is_first_use:
            place = self._node.state.emitted + self._node.state.dropped + len(self._outputs)
            if source is None:
                source = factory.blank(f"{last and factory.call_key(last)}/{place}")
            else:  # Perhaps not its only copy, and each needs call keys of its own.
                result, copy = result if isinstance(result, Output) else Output(result), place + 1
        assert source is not None
        self._outputs.append(factory.transformed(source, result, copy))

    def commit_output_before_failure(self) -> None:
        """After a failure the state is no good, but what was emitted before it still leaves."""
        node = self._node
        node.state.ahead += len(self._outputs)
        if self._outputs and self._next:  # A replay must begin with this parent, to emit the same.
            input_id = (self._batch.source, self._batch.offsets[self._next - 1])
            node.ledger.write(input_id, MAIN, StepDone(None))
        node.commit(Columns.of(self._outputs))

    async def checkpoint(self) -> None:
        node = self._node
        self._count_taken()
        outputs, self._outputs = self._outputs, []
        settled = [((source, last), count) for source, (last, count) in self._taken.items()]
        self._taken.clear()
        node.state.ahead = self._already_left
        self.shelf.save()
        node.commit(Columns.of(outputs), settled)
        for input_id in list(filter(node.state.is_settled, node.ledger.notes)):
            node.ledger.close(input_id)
        await node.flush()

    async def _wait_for_message(self, until: float | None) -> bool:
        """Get a message past the valve, unless the time `until` comes first."""
        node = self._node
        self._count_taken()
        unsaved = sum(count for _, count in self._taken.values())
        is_new_timer = until is not None and until != self._saved_until and self._is_drained
        if (
            self._outputs
            or is_new_timer
            or (self.shelf.has_changed and self._is_drained)
            or (unsaved >= _SAVE_EVERY and len(node.state.plugin_state) < _SMALL_STATE)
        ):
            self._saved_until = until
            await self.checkpoint()
            await node.yield_or_stop()
        if self._is_drained and not await self._next_batch(until):
            while node.clocks.frozen:
                await node.wait_for_change()
            return False
        if node.may_hold:
            await node.admit(self._messages[self._next : self._next + 1], self._context)
        return True

    async def _next_batch(self, until: float | None) -> bool:
        node = self._node
        # Replayed input came before the crash, and so before any time that has passed since.
        patience = math.inf if until is None or node.inbox.is_replaying else max(0, until - now())
        timer = _NO_TIMER if until is None else node.timer(until)
        with trio.move_on_after(patience), timer:
            batch = await node.receive()
            if batch is not None:
                self._batch, self._next, self._counted = batch, 0, 0
                self._messages = batch.columns.messages()
                return True
            if not (node.inbox.is_broken or node.verdict):
                raise EOFError
            node.end_early(Cause.NOT_NEEDED, Verdict(Status.UPSTREAM_FAILED))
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


class Shelf(MutableMapping[str, Json]):
    """State of which only the changes are saved, as notes on an input that is never settled."""

    def __init__(self, node: LiveNode) -> None:
        self._node = node
        self._entries = OrderedDict[str, Json]()  # Unlike a dict, it finds its first key at once.
        self._removed: list[str] = []
        self._written: JsonObject = {}
        self._noted = 0
        notes = node.ledger.notes.get(START, {})
        for note in notes.values():
            if isinstance(note, StepDone):
                self._replay(*note.value)
        notes.clear()

    def __getitem__(self, key: str) -> Json:
        return self._entries[key]

    def __setitem__(self, key: str, value: Json) -> None:
        self._entries[key] = self._written[key] = value

    def __delitem__(self, key: str) -> None:
        del self._entries[key]
        self._written.pop(key, None)
        self._removed.append(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def has_changed(self) -> bool:
        return bool(self._removed or self._written)

    def save(self) -> None:
        """Note the changes or, once most of the notes are stale, start them afresh."""
        node, removed, written = self._node, self._removed, self._written
        self._removed, self._written = [], {}
        self._noted += len(removed) + len(written)
        if self._noted > 2 * len(self) + _STALE_ENTRIES:
            node.ledger.close(START)
            removed, written, self._noted = [], dict(self._entries), len(self)
        if removed or written:
            note = StepDone([removed, node.factory.clean(written)])
            node.ledger.write(START, str(node.ledger.open().end), note, remember=False)

    def _replay(self, removed: list[str], written: JsonObject) -> None:
        for key in removed:
            self._entries.pop(key, None)
        self._entries.update(written)
        self._noted += len(removed) + len(written)
