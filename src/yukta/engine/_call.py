"""One message's way through a plugin: its attempts, and the back-offs between them."""

import traceback
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

import trio

from yukta.graph import OnError
from yukta.model import BadInput, CallFailed, Json, Message, YuktaError, now
from yukta.plugin import DROP, KEEP, Effect, Fallback, Many

from ._batches import BATCH_SIZE, Columns
from ._clocks import Clock, ran_out
from ._context import CallContext
from ._dispatch import Dispatch
from ._effects import Activity, perform, prepare
from ._failures import (
    Abandoned,
    CutOffEarlier,
    DidNotHappen,
    cause_of,
    checking_result,
    chief,
    explain,
    holds,
    interruption_in,
    is_interruption,
    kinds_of,
    retry_delay,
    routes_as_doubt,
    timed_out,
)
from ._invoke import SEVERAL, invoke, unroll
from ._node import Node
from ._notes import (
    MAIN,
    PARDON,
    ChildFailed,
    Cleared,
    Done,
    Intent,
    Pardon,
    Returned,
    Settled,
    Threw,
    result_of,
)
from ._record import storable
from ._state import Ticket
from ._step_history import StepHistory

if TYPE_CHECKING:
    from ._line import Line


class Begun(NamedTuple):
    """A head start: what the plugin gave in the inline loop, or that it is not to be called."""

    result: Json = None
    error: BaseException | None = None
    skipped: bool = False


class Call:
    """When `conclude` returns, the call has a `failure`, was abandoned, or has its output."""

    def __init__(self, line: "Line", ticket: Ticket, message: Message) -> None:
        node = line.node
        self.line = line
        self.node: Node = node
        self.ticket = ticket
        self.message = message
        self.attempt = 1
        self.failure: Threw | None = None
        self.was_abandoned = False
        self.doubts = 0  # How often it, or a step of it, was listed in doubt.
        self.calls_made = 0  # The `once` calls that succeeded: its own, its steps' and children's.
        self.failed_below = 0  # The messages that its child runs routed or dropped.
        self.gates = 0  # In how many places it waits for its next attempt or step.
        self.task: trio.lowlevel.Task | None = None
        self.is_finished = False
        self.place = node.valve.admitted
        self.dispatch = Dispatch(self)
        self.context = CallContext(node, Activity(node, node.idle), message, self)
        self._steps: StepHistory | None = None
        self._has_spare_turn = False

    async def conclude(self, begun: Begun | None) -> None:
        if self.ticket in self.node.ledger.notes and self._pick_up():
            return
        self.task = trio.lowlevel.current_task()
        while True:
            try:
                if self.failure is not None:
                    if self.failure.retry_at is None:
                        return
                    await self._back_off(self.failure.retry_at)
                    begun = None
                await (self._attempt_in_room() if self.node.plugin.room else self._attempt(begun))
                return
            except BaseException as error:
                if is_interruption(error):
                    raise interruption_in(error) from None
                if holds(error, Abandoned):
                    self.was_abandoned = True
                    return
                self.failure = self._note_failure(error)
                if self.failure is None:
                    return

    def _pick_up(self) -> bool:
        """Stand where its notes say that the call stood, and say if it had already returned."""
        ledger = self.node.ledger
        self.dispatch = Dispatch.resuming(self)
        for _, step in ledger.steps(self.ticket):
            if isinstance(step, Done):
                self.calls_made += step.calls
                self.failed_below += step.failed
        note = ledger.find(self.ticket, MAIN)
        if isinstance(note, Cleared | Intent | Threw | Settled):
            self.attempt = note.attempt
        match note:
            case Returned():
                self.dispatch.restore(note)
                self.calls_made += self.node.plugin.effect == "once"
                return True
            case Settled(_, settlement) if settlement.outcome == "done":
                self.dispatch.end_with(result_of(settlement))
                self.calls_made += 1
                return True
            case Settled():
                self.failure = self._note_failure(DidNotHappen())
            case Intent():
                self.context.list_as_doubtful()
                self.failure = self._note_failure(CutOffEarlier())
            case Threw():
                self.failure = note
        return False

    async def _attempt_in_room(self) -> None:
        while room := self.node.plugin.room:
            await self.wait_while_paused()
            async with room(self.context):
                if not self._is_held:  # Or a paused run would sit on the slot.
                    await self._attempt(None)
                    return

    async def _attempt(self, begun: Begun | None) -> None:
        node, context = self.node, self.context
        policy, effect = node.vertex.policy, node.plugin.effect
        if effect == "once" and (target := node.plugin.type.target):
            context.aim(target(self.message, node.plugin.options, context))
        if policy.rate_limit or (effect != "none" and node.clocks.frozen):
            await self.clear(context, effect)
        elif effect != "none":
            await prepare(context, effect)
        with context.activity:
            if policy.element_timeout_ms is None:
                await perform(context, effect, self._produce, begun)
            else:
                await self._produce_within(policy.element_timeout_ms / 1000, begun)

    async def _produce_within(self, limit: float, begun: Begun | None) -> None:
        doubts = self.doubts
        with Clock(limit, self.node.run.deadlines):
            return await perform(self.context, self.node.plugin.effect, self._produce, begun)
        why = ran_out("element timeout", limit, "engine.elementTimeoutMs")
        raise timed_out(why, self.doubts > doubts)

    async def _produce(self, begun: Begun | None) -> None:
        node, plugin, threads = self.node, self.node.plugin, self.node.run.runtime.threads
        dispatch = self.dispatch
        if begun is None:
            lent = node.stamper.lend(self.message, self.attempt)
            result = await invoke(plugin, (lent, plugin.options, self.context), threads)
        elif begun.error is not None:
            raise begun.error
        else:
            result = begun.result

        if node.is_terminal:
            dispatch.hold(self.message)
        elif isinstance(result, SEVERAL):
            # A result that was paid for is stored whole before any of it waits for a child.
            is_paid = plugin.effect != "none" and isinstance(result, Many)
            is_guarded = node.vertex.policy.guards_messages and not plugin.resumable
            dispatch.is_streaming = not (is_paid or is_guarded)
            with checking_result(plugin.effect if is_paid else "none"):
                await unroll(plugin, result, dispatch.deliver, threads)
        elif result is not DROP:
            try:
                dispatch.hold(node.stamper.transformed(self.message, result))
            except BadInput:
                with checking_result(plugin.effect):  # Only now, since it is slow to enter.
                    raise

    def _note_failure(self, raised: BaseException) -> Threw | None:
        """`None` if the plugin's fallback takes the place of the failure."""
        node, policy, error = self.node, self.node.vertex.policy, cause_of(raised)
        pardon = node.ledger.find(self.ticket, PARDON)
        counted = self.attempt - (pardon.attempts if isinstance(pardon, Pardon) else 0)
        delay = retry_delay(policy, error, counted)
        note = self.describe(error, retry_at=None if delay is None else now() + delay)
        fallback = chief(raised)
        if isinstance(fallback, Fallback) and delay is None and not routes_as_doubt(policy, note):
            try:
                self.dispatch.end_with(fallback.output)
            except BadInput as refusal:
                return self._note_failure(refusal)
            node.log("WARN", f"Going on after a failure: {note.text}")
            return None
        if node.plugin.concurrency == 1:
            node.rewind_memory()
        node.ledger.write(self.ticket, MAIN, note)
        if delay is not None:
            node.log(
                "WARN", f"Attempt {self.attempt} failed: {note.text}. Retrying in {delay:.3g} s"
            )
            node.run.runtime.retries[node.plugin.type.name] += 1
        elif policy.on_error is OnError.FAIL and not isinstance(error, YuktaError | TimeoutError):
            node.log("DEBUG", "".join(traceback.format_exception(error, limit=-3)), "STDERR")
        return note

    def describe(self, error: BaseException, retry_at: float | None = None) -> Threw:
        text = storable(self.node.stamper.mask(explain(error)))
        status = error.status if isinstance(error, CallFailed) else None
        status = status if type(status) is int else None  # A plugin's error may hold anything.
        return Threw(self.attempt, now(), kinds_of(error), text, retry_at, status)

    async def _back_off(self, until: float) -> None:
        with self.node.interruptible(), self._at_a_gate():
            await trio.sleep(max(0, until - now()))
            await self.wait_while_paused()
        self.attempt += 1
        self.failure = self._steps = None
        self.dispatch = Dispatch.resuming(self)

    def skip(self) -> None:
        self.dispatch.hold(self.node.stamper.transformed(self.message, KEEP))

    def close(self) -> None:
        if self.node.may_have_spilled:
            self.dispatch.discard_spilled()
        del self.dispatch, self.context, self._steps  # They point back here, which makes cycles.

    # What its output and its steps wait for

    @property
    def has_the_turn(self) -> bool:
        return self.line.is_next(self)

    async def wait_for_turn(self) -> None:
        while not self.has_the_turn:
            await self.node.change()

    @property
    def _is_held(self) -> bool:
        return self.node.clocks.frozen and self.place >= self.node.valve.state.finishing

    async def wait_while_paused(self) -> None:
        while self._is_held:
            with self._at_a_gate():
                await self.node.change()

    async def clear(self, context: CallContext, effect: Effect) -> None:
        """Wait out a pause and the rate limit, and `prepare` the call or the step."""
        node, is_attempt = self.node, context is self.context
        has_turn = self._has_spare_turn and not is_attempt  # A first step uses its attempt's.
        self._has_spare_turn = is_attempt
        with self._at_a_gate():
            while True:
                await self.wait_while_paused()
                if effect != "none" and node.is_ending:
                    await trio.sleep_forever()  # Out here, where it holds up no other run.
                async with nullcontext() if has_turn else self._rate_limit():
                    if not (self._is_held or (effect != "none" and node.is_ending)):
                        return None if effect == "none" else await self._prepare(context, effect)

    async def _prepare(self, context: CallContext, effect: Effect) -> None:
        with self._at_a_gate(-1):  # From here on a pause no longer holds it.
            await prepare(context, effect)

    async def wait_for_rate_limit(self) -> None:
        async with self._rate_limit():
            pass

    def _rate_limit(self) -> AbstractAsyncContextManager[None]:
        node, row = self.node, self.node.run.record.row
        if (limit := node.vertex.policy.rate_limit) is None:
            return nullcontext()
        key = (row.session_id, limit.key or (row.workflow_id, node.id))
        return node.run.runtime.pacer.turn(key, limit.per_second)

    @contextmanager
    def _at_a_gate(self, change: int = 1) -> Iterator[None]:
        self.gates += change
        try:
            yield
        finally:
            self.gates -= change

    async def pass_gate(self, columns: Columns) -> int:
        """How many streamed messages may leave now. A trigger's valve is on its output."""
        node = self.node
        if node.run.runtime.is_closing and node.plugin.effect == "repeatable":
            await trio.sleep_forever()
        count = min(len(columns), BATCH_SIZE)
        if not (node.is_trigger and count):
            await self.wait_while_paused()
            return count
        if node.may_hold:
            count = await node.admit(columns[:count].messages(), self.context)
        node.valve.admitted += count
        return count

    # Steps

    @property
    def has_steps(self) -> bool:
        return self._steps is not None

    @property
    def steps(self) -> StepHistory:
        if self._steps is None:
            self._steps = StepHistory(self)
        return self._steps

    def forget_steps(self) -> None:
        self.add_to_counts()
        self._steps = None
        self.node.ledger.forget_steps(self.ticket)

    def add_to_counts(self) -> None:
        """Move what its notes tell of calls and failures into the node's state, as they go."""
        state = self.node.state
        if self.ticket in self.node.ledger.notes:
            steps = self.node.ledger.steps(self.ticket)
            state.calls += sum(note.calls for _, note in steps if isinstance(note, ChildFailed))
        state.calls += self.calls_made
        state.failed += self.failed_below
        self.calls_made = self.failed_below = 0
