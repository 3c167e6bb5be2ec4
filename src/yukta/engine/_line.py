"""Drives a node that is called per message: lets messages in, and their outcomes out in turn."""

from collections import deque
from time import perf_counter

import trio

from yukta.graph import OnError
from yukta.model import ERROR_PORT, Failure, Message, Status, iso_time
from yukta.plugin import Output

from ._batches import Batch, Columns
from ._call import Begun, Call
from ._context import CallContext
from ._endings import fail_run
from ._failures import routes_as_doubt, spend
from ._inline import Stall, compute
from ._invoke import TIME_SLICE
from ._node import Node
from ._notes import MAIN, Threw
from ._state import Ticket, Verdict


class Line:
    """The calls that a node has in hand, oldest first. Each keeps its place until it is settled."""

    def __init__(self, node: Node, workers: trio.Nursery | None) -> None:
        self.node = node
        self._workers = workers
        self._couriers: trio.Nursery | None = None
        self._courier_is_due = False
        self._width = 1 if workers is None else node.plugin.concurrency
        self._ordered = workers is not None and node.plugin.ordered  # Or it has no order to keep.
        self._calls = node.calls = dict[Ticket, Call]()
        # People answer in any order, and one refusal must not cost the others their turn.
        self._defers_failure = not self._ordered and self._width > 1 and bool(node.plugin.question)
        self._failure: Verdict | None = None
        self._lacks_input = False
        if workers is not None:
            self._unstarted = deque[Call]()

    def is_next(self, call: Call) -> bool:
        return not self._ordered or next(iter(self._calls)) == call.ticket

    def log_unsent_effects(self) -> None:
        """As the node ends. These messages will count as dropped, yet the world has seen them."""
        acted = [f"{source}[{at}]" for (source, at), call in self._calls.items() if call.calls_made]
        if acted and not self.node.run.runtime.is_halting:
            self.node.log(
                "WARN",
                f"{len(acted)} of the dropped messages had side effects, which a restart would "
                f"repeat. By parent and position in its output: {', '.join(acted)}",
            )

    async def take_input(self, stall: Stall | None) -> None:
        node = self.node
        batch, taken, begun = stall or (await node.receive(), 0, None)
        while batch is not None:
            was_computed = taken or begun
            taking = self._follow_up(batch, taken, begun) if was_computed else self._take(batch, 0)
            if (taken := await taking) < len(batch.offsets):
                await self._take_rest(batch, taken)
            if not node.inbox.is_closed and node.outlet.is_unheard:
                await node.carry_on()
            self._lacks_input = not node.inbox.is_replaying
            if self._failure:
                self._fail_if_idle()
            if node.verdict or node.inbox.is_spent:
                return
            batch, taken, begun = await node.receive(), 0, None
            self._lacks_input = batch is None

    async def _take_rest(self, batch: Batch, taken: int) -> None:
        if self._workers is None and self.node.plugin.effect == "none":
            await self._hurry_through(batch, taken)
            return
        while taken < len(batch.offsets):
            if self._workers is None:
                await self.node.carry_on()
            taken = await self._take(batch, taken)

    async def _hurry_through(self, batch: Batch, taken: int) -> None:
        """These calls seldom block, so their output gathers until one does or time is up."""
        slice_ends = 0.0
        async with trio.open_nursery() as self._couriers:
            while taken < len(batch.offsets):
                if perf_counter() > slice_ends:
                    await self.node.flush()
                    await self.node.carry_on()
                    slice_ends = perf_counter() + TIME_SLICE
                taken = await self._take(batch, taken)
        self._couriers = None

    async def _send_output(self) -> None:
        if self._couriers is None:
            await self.node.flush()
        elif not self._courier_is_due:
            self._courier_is_due = True
            self._couriers.start_soon(self._courier)

    @trio.lowlevel.enable_ki_protection
    async def _courier(self) -> None:
        self._courier_is_due = False
        await self.node.flush()

    async def _take(self, batch: Batch, start: int) -> int:
        """Begin on the batch from `start`, and say how far that got."""
        node, notes = self.node, self.node.ledger.notes
        while len(self._calls) >= self._width or node.is_sending or node.verdict:
            await node.change()
        if (batch.source, batch.offsets[start]) in notes:  # It has passed the valve before.
            return await self._begin(batch, start)

        in_bulk = node.is_inline and not (notes or node.is_trigger)
        end = len(batch.offsets) if in_bulk else start + 1
        if node.may_hold:
            end = start + await self._wait_at_valve(batch.columns[start:end].messages())
        if node.valve.state.skipping:
            return await self._begin(batch, start, Begun(skipped=True))
        if not in_bulk:
            return await self._begin(batch, start)
        return await self._follow_up(batch, *compute(node, batch, start, end))

    async def _follow_up(self, batch: Batch, done: int, begun: Begun | None) -> int:
        """After `compute`: send what it made, and see to the message that it stopped at."""
        await self._send_output()
        return done if begun is None else await self._begin(batch, done, begun)

    async def _begin(self, batch: Batch, place: int, begun: Begun | None = None) -> int:
        ticket = (batch.source, batch.offsets[place])
        call = self._calls[ticket] = Call(self, ticket, batch.message(place))
        self.node.valve.admitted += not self.node.is_trigger
        if begun is not None and begun.skipped:
            call.skip()
            if self._finish(call):
                await self._send_output()
        elif self._workers is None:
            await self._see_through(call, begun)
        else:
            self._unstarted.append(call)
            self._workers.start_soon(self._see_to_next)
        return place + 1

    @trio.lowlevel.enable_ki_protection
    async def _see_to_next(self) -> None:
        """Trio starts tasks in no set order, and calls should begin in that of their messages."""
        await self._see_through(self._unstarted.popleft(), None)

    async def _wait_at_valve(self, messages: list[Message]) -> int:
        node = self.node
        if not node.is_trigger:
            return await node.admit(messages, CallContext.without_call(node))
        while node.clocks.frozen and not node.valve.allowance(1, node.run.is_paused):
            await node.change()
        return 1

    async def _see_through(self, call: Call, begun: Begun | None) -> None:
        node = self.node
        await call.conclude(begun)
        dispatch = call.dispatch
        if call.failure is None and not call.was_abandoned:
            by_the_piece = dispatch.spilled is not None or (node.is_trigger and node.may_hold)
            if by_the_piece or node.verdict or not self.is_next(call):
                node.ledger.write(call.ticket, MAIN, dispatch.note(), remember=False)
                dispatch.is_streaming = False
            if by_the_piece:
                await dispatch.send_spilled()
                await dispatch.send_held()
            elif node.is_trigger:
                node.valve.admitted += len(dispatch.held)
        if self._finish(call):
            await self._send_output()

    def _finish(self, call: Call) -> bool:
        """Settle the call in its turn, and those behind it. Say if output is left to send."""
        node = self.node
        call.is_finished = True
        if node.verdict or not self.is_next(call):
            return False
        verdict = self._settle(call)
        if verdict and self._defers_failure and call.failure and not node.verdict:
            node.log("ERROR", f"Message {call.message.id} failed: {verdict.error}")
            self._failure, verdict = self._failure or verdict, None
        while self._ordered and verdict is None and self._calls:
            head = next(iter(self._calls.values()))
            if not head.is_finished:
                break
            verdict = self._settle(head)
        node.save()
        node.wake()
        if verdict is not None:
            node.give_up(verdict, let_output_out=True)
        elif self._failure:
            self._fail_if_idle()
        return not (
            node.verdict or node.is_sending or (self._couriers is None and node.flush_nowait())
        )

    def _fail_if_idle(self) -> None:
        """Once only messages that failed are in hand, and no other is about to be."""
        is_stalled = self._lacks_input or len(self._calls) >= self._width
        if self._failure and is_stalled and all(call.is_finished for call in self._calls.values()):
            self.node.state.lets_children_finish = True
            self.node.give_up(self._failure, let_output_out=True)

    def _settle(self, call: Call) -> Verdict | None:
        """Record what came of a call, or say that the node must end with it still in hand."""
        node = self.node
        if call.was_abandoned:
            if node.inbox.is_broken:
                return Verdict(Status.UPSTREAM_FAILED)
            if node.run.is_forsaken:
                node.run.halt(Verdict(Status.CANCELLED))
                return Verdict(Status.CANCELLED)
            node.run.cut_short()
            node.state.dropped += not node.is_trigger
            node.state.was_cut_short = True
        elif call.failure is not None:
            if why := self._reason_to_fail(call.failure):
                return Verdict(Status.FAILURE, why)
            self._set_aside(call.message, call.failure)
        else:
            node.state.dropped += call.dispatch.is_empty and not node.is_trigger
            node.record(call.dispatch.take_rest())
        del self._calls[call.ticket]
        call.add_to_counts()
        node.ledger.close(call.ticket)
        call.close()
        node.settle(call.ticket, in_hand=() if self._ordered else self._calls)
        node.remember()
        return None

    def _reason_to_fail(self, failure: Threw) -> str | None:
        node, policy = self.node, self.node.vertex.policy
        if "Fatal" in failure.kinds:
            fail_run(node, Verdict(Status.FAILURE, failure.text))
            return failure.text
        if policy.on_error is OnError.FAIL and not routes_as_doubt(policy, failure):
            return failure.text
        budget = policy.failure_budget
        if budget and not spend(budget, node.state.failures, failure.time):
            return (
                f"More than {budget.max_failures} messages failed within {budget.window_ms:g} ms "
                f"(engine.failureBudget). The last: {failure.text}"
            )
        return None

    def _set_aside(self, message: Message, failure: Threw) -> None:
        node = self.node
        node.state.failed += 1
        is_doubt = routes_as_doubt(node.vertex.policy, failure)
        if node.vertex.policy.on_error is OnError.CONTINUE and not is_doubt:
            node.state.dropped += 1
            node.log("WARN", f"Dropped message {message.id}: {failure.text}")
            return
        node.log("WARN", f"Routed message {message.id} to the error port: {failure.text}")
        dead_letter = Output(
            port=ERROR_PORT,
            failure=Failure(node.id, "IN_DOUBT" if is_doubt else "PROCESSING_FAILED", failure.text),
            metadata={
                "failure.attempts": failure.attempt,
                "failure.exception": failure.kinds[0],
                "failure.time": iso_time(failure.time),
                **({} if failure.status is None else {"failure.status": failure.status}),
            },
        )
        node.record(Columns.of([node.stamper.transformed(message, dead_letter)]))
