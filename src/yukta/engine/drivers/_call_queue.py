"""Drives a node that is called per message: lets messages in, and settles their calls in order."""

from collections import deque
from time import perf_counter

import trio

from yukta.engine.journal import MAIN, Batch, Columns, InputId, Verdict
from yukta.engine.node import Cause, LiveNode, give_up_waits
from yukta.model import Message, Status
from yukta.plugin import KEEP

from ._attempts import Attempts, InlineResult
from ._call import Call
from ._context import NodeContext
from ._inline import ResumePoint, compute_inline
from ._invoke import TIME_SLICE
from ._last_failure import reason_to_fail, set_aside

_NO_OUTPUT = Columns([], [], [])


class CallQueue:
    """The calls that a node has in hand, oldest first. Each keeps its place until it is settled.

    With `workers` they run side by side in that nursery, and otherwise in the node's own task.
    """

    def __init__(self, node: LiveNode, workers: trio.Nursery | None) -> None:
        self._node = node
        self._workers = workers
        self._width = 1 if workers is None else node.plugin.concurrency
        # With one call at a time, output is in order already.
        self._ordered = workers is not None and node.plugin.ordered
        self._calls: dict[InputId, Attempts] = {}
        self._flushers: trio.Nursery | None = None
        self._is_flush_scheduled = False
        # People answer in any order, and one refusal must not cancel the other waits.
        self._defers_failure = not self._ordered and self._width > 1 and bool(node.plugin.question)
        self._deferred_failure: Verdict | None = None
        self._lacks_input = False
        if workers is not None:
            self._unstarted = deque[Attempts]()

    async def run(self, resume_at: ResumePoint | None) -> None:
        """Take input until it ends, or the node does."""
        node = self._node
        batch, taken, inline = resume_at or (await node.receive(), 0, None)
        while batch is not None:
            if taken or inline:
                taken = await self._after_inline(batch, taken, inline)
            else:
                taken = await self._take(batch, 0)
            if taken < len(batch.offsets):
                await self._take_rest(batch, taken)
            if not node.inbox.is_closed and node.outbox.is_unheard:
                await node.yield_or_stop()
            self._lacks_input = not node.inbox.is_replaying
            if self._deferred_failure:
                self._fail_if_idle()
            if node.verdict or node.inbox.is_exhausted:
                return
            batch, taken, inline = await node.receive(), 0, None
            self._lacks_input = batch is None

    # Letting messages in

    async def _take_rest(self, batch: Batch, taken: int) -> None:
        if self._workers is None and self._node.plugin.effect == "none":
            await self._run_pure_calls(batch, taken)
            return
        while taken < len(batch.offsets):
            if self._workers is None:
                await self._node.yield_or_stop()
            taken = await self._take(batch, taken)

    async def _run_pure_calls(self, batch: Batch, taken: int) -> None:
        """These calls seldom block, so their output is sent only when one does or time is up.

        That halves the time of a stream through an async function.
        """
        slice_ends = 0.0
        async with trio.open_nursery() as self._flushers:
            while taken < len(batch.offsets):
                if perf_counter() > slice_ends:
                    await self._node.flush()
                    await self._node.yield_or_stop()
                    slice_ends = perf_counter() + TIME_SLICE
                taken = await self._take(batch, taken)
        self._flushers = None

    async def _take(self, batch: Batch, start: int) -> int:
        """Begin on the batch from `start`, and say how far that got."""
        node, notes = self._node, self._node.ledger.notes
        while len(self._calls) >= self._width or node.is_sending or node.verdict:
            await node.wait_for_change()
        if (batch.source, batch.offsets[start]) in notes:  # It has passed the valve before.
            return await self._start_call(batch, start)

        is_inline = node.vertex.is_inline and not (notes or node.is_trigger)
        end = len(batch.offsets) if is_inline else start + 1
        if node.may_hold:
            end = start + await self._wait_at_valve(batch.columns[start:end].messages())
        if node.valve.state.skipping:
            return await self._skip(batch, start)
        if not is_inline:
            return await self._start_call(batch, start)
        return await self._after_inline(batch, *compute_inline(node, batch, start, end))

    async def _wait_at_valve(self, messages: list[Message]) -> int:
        node = self._node
        if not node.is_trigger:
            return await node.admit(messages, NodeContext.without_call(node))
        while node.clocks.frozen and not node.valve.allowance(1, node.run.is_paused):
            await node.wait_for_change()
        return 1

    async def _after_inline(self, batch: Batch, done: int, inline: InlineResult | None) -> int:
        """Send what `compute_inline` made, and give the message that it stopped at a call."""
        await self._flush()
        return done if inline is None else await self._start_call(batch, done, inline)

    def _add_call(self, batch: Batch, place: int) -> Attempts:
        node, input_id = self._node, (batch.source, batch.offsets[place])
        queue = self._calls if self._ordered else None
        call = Call(node, input_id, batch.message(place), node.valve.admitted, queue)
        node.valve.admitted += not node.is_trigger
        attempts = self._calls[input_id] = Attempts(call)
        return attempts

    async def _skip(self, batch: Batch, place: int) -> int:
        attempts = self._add_call(batch, place)
        attempts.output.end_with(KEEP)
        if self._finish(attempts):
            await self._flush()
        return place + 1

    async def _start_call(
        self, batch: Batch, place: int, inline: InlineResult | None = None
    ) -> int:
        attempts = self._add_call(batch, place)
        if self._workers is None:
            await self._run_call(attempts, inline)
        else:
            self._unstarted.append(attempts)
            self._workers.start_soon(self._run_next_call)
        return place + 1

    @trio.lowlevel.enable_ki_protection
    async def _run_next_call(self) -> None:
        """Trio starts tasks in no set order, and calls should begin in that of their messages."""
        await self._run_call(self._unstarted.popleft(), None)

    async def _run_call(self, attempts: Attempts, inline: InlineResult | None) -> None:
        await attempts.run(inline)
        node, call, output = self._node, attempts.call, attempts.output
        if attempts.failure is None and not attempts.was_abandoned:
            in_pieces = output.spilled is not None or (node.is_trigger and node.may_hold)
            if in_pieces or node.verdict or not call.is_next:  # It is not settled at once.
                call.write(MAIN, output.note(), remember=False)
                output.is_streaming = False
            if in_pieces:
                await output.send_spilled()
                await output.send_held()
            elif node.is_trigger:
                node.valve.admitted += len(output.held)
        if self._finish(attempts):
            await self._flush()

    # Letting their outcomes out

    def _finish(self, attempts: Attempts) -> bool:
        """Settle the call if it is next, and those behind it. Say if output is left to send."""
        node = self._node
        attempts.is_finished = True
        if node.verdict or not attempts.call.is_next:
            return False
        verdict = self._settle(attempts)
        if verdict and self._defers_failure and attempts.failure and not node.verdict:
            if not attempts.had_failed:
                node.log("ERROR", f"Message {attempts.call.message.id} failed: {verdict.error}")
            self._deferred_failure, verdict = self._deferred_failure or verdict, None
        while self._ordered and verdict is None and self._calls:
            oldest = next(iter(self._calls.values()))
            if not oldest.is_finished:
                break
            verdict = self._settle(oldest)
        node.notify()
        if verdict is not None:
            node.save()
            node.end_early(Cause.FAILURE, verdict)
        elif self._deferred_failure:
            self._fail_if_idle()
        if node.verdict or node.is_sending:
            return False
        return self._flushers is not None or not node.flush_nowait()

    def _settle(self, attempts: Attempts) -> Verdict | None:
        """Commit what came of a call, or say that the node must end with it still in hand."""
        node, call, output = self._node, attempts.call, _NO_OUTPUT
        if attempts.was_abandoned:
            if node.inbox.is_broken:
                return Verdict(Status.UPSTREAM_FAILED)
            if not node.run.may_drop_for_drain():
                return Verdict(Status.CANCELLED)
            node.state.dropped += not node.is_trigger
            node.state.was_cut_short = True
        elif attempts.failure is not None:
            if why := reason_to_fail(node, attempts.failure):
                return Verdict(Status.FAILURE, why)
            output = set_aside(node, call.message, attempts.failure)
        else:
            node.state.dropped += attempts.output.is_empty and not node.is_trigger
            output = attempts.output.take_rest()
        del self._calls[call.input_id]
        call.add_to_counts()
        if node.waits:
            give_up_waits(node, call.input_id)
        node.ledger.close(call.input_id)
        if node.may_have_spilled:
            attempts.output.discard_spilled()
        node.commit(output, [(call.input_id, 1)], () if self._ordered else self._calls)
        return None

    def _fail_if_idle(self) -> None:
        """Once only messages that failed are in hand, and no other is about to be."""
        failure, calls = self._deferred_failure, self._calls
        is_stalled = self._lacks_input or len(calls) >= self._width
        if failure and is_stalled and all(each.is_finished for each in calls.values()):
            self._node.state.lets_children_finish = True
            self._node.end_early(Cause.FAILURE, failure)

    async def _flush(self) -> None:
        if self._flushers is None:
            await self._node.flush()
        elif not self._is_flush_scheduled:
            self._is_flush_scheduled = True
            self._flushers.start_soon(self._flush_task)

    @trio.lowlevel.enable_ki_protection
    async def _flush_task(self) -> None:
        self._is_flush_scheduled = False
        await self._node.flush()

    def close(self) -> None:
        """As the node ends, say what came of the messages that are still in hand."""
        node, calls = self._node, [*self._calls.values()]
        self._calls.clear()  # They point back here, and a cycle would wait for the collector.
        if not calls or node.run.is_suspending:
            return
        failed = [each for each in calls if each.is_finished and each.failure]
        node.state.failed_in_hand = len(failed)
        for each in () if self._defers_failure else failed:
            if each.failure and not (node.verdict and node.verdict.error == each.failure.text):
                node.log("ERROR", f"Message {each.call.message.id} failed: {each.failure.text}")
        if acted := [
            "{}[{}]".format(*each.call.input_id) for each in calls if each.call.calls_made
        ]:
            node.log(
                "WARN",
                f"{len(acted)} of the dropped messages had side effects, which a restart would "
                f"repeat. By parent and position in its output: {', '.join(acted)}",
            )
