"""One message's way through a plugin: its attempts, and the back-offs between them."""

import traceback
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

import trio

from yukta.graph import OnError
from yukta.model import InDoubt, Json, Message, YuktaError, now
from yukta.plugin import DROP, KEEP, Fallback, Many

from ._batches import BATCH_SIZE, Columns
from ._clocks import Clock, ran_out
from ._context import CallContext
from ._dispatch import Dispatch
from ._effects import Activity, perform, prepare
from ._failures import (
    Abandoned,
    CutOffEarlier,
    explain,
    holds,
    is_interruption,
    kinds_of,
    retry_delay,
    sole,
)
from ._invoke import SEVERAL, invoke, unroll
from ._node import Node
from ._notes import MAIN, PARDON, Cleared, Intent, Pardon, Returned, Threw
from ._record import storable
from ._state import Ticket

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
        self.is_doubtful = False
        self.has_acted = False  # It, or a step of it, has had a side effect, with success.
        self.is_finished = False
        self.place = node.valve.admitted
        self.dispatch = Dispatch(self)
        self.context = CallContext(node, Activity(node, node.idle), message, self)
        self._step_names: Counter[str] | None = None
        self._has_spare_turn = False

    async def conclude(self, begun: Begun | None) -> None:
        if self.ticket in self.node.ledger.notes and self._pick_up():
            return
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
                    raise
                if holds(error, Abandoned):
                    self.was_abandoned = True
                    return
                if isinstance(fallback := sole(error), Fallback):
                    self.failure = self._note_failure(fallback.__cause__ or fallback)
                    if self.failure.retry_at is None:
                        self.failure, node = None, self.node
                        self.dispatch.hold(
                            self.message
                            if node.is_terminal
                            else node.stamper.transformed(self.message, fallback.output)
                        )
                        return
                else:
                    self.failure = self._note_failure(sole(error))

    def _pick_up(self) -> bool:
        """Stand where its notes say that the call stood, and say if it had already returned."""
        self.dispatch = Dispatch.resuming(self)
        note = self.node.ledger.find(self.ticket, MAIN)
        if isinstance(note, Returned):
            self.dispatch.restore(note)
            self.has_acted = self.node.plugin.effect == "once"
            return True
        if isinstance(note, Cleared | Intent | Threw):
            self.attempt = note.attempt
        if isinstance(note, Intent):
            self.context.list_as_doubtful()
            note = self._note_failure(CutOffEarlier())
        self.failure = note if isinstance(note, Threw) else None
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
        if policy.rate_limit:
            await self.keep_pace(for_step=False)
        if effect != "none":
            if node.clocks.frozen:
                await self.wait_while_paused()
            await prepare(context, MAIN, effect)
        with context.activity:
            if policy.element_timeout_ms is None:
                await perform(context, effect, self._produce, begun)
            else:
                await self._produce_within(policy.element_timeout_ms / 1000, begun)

    async def _produce_within(self, limit: float, begun: Begun | None) -> None:
        self.is_doubtful = False
        with Clock(limit, self.node.run.deadlines):
            return await perform(self.context, self.node.plugin.effect, self._produce, begun)
        timeout = TimeoutError(ran_out("element timeout", limit, "engine.elementTimeoutMs"))
        if self.is_doubtful:
            raise InDoubt(f"{timeout}. The call may or may not have happened") from timeout
        raise timeout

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
            await unroll(plugin, result, dispatch.deliver, threads)
        elif result is not DROP:
            dispatch.hold(node.stamper.transformed(self.message, result))

    def _note_failure(self, error: BaseException) -> Threw:
        node, policy = self.node, self.node.vertex.policy
        if node.plugin.concurrency == 1:
            node.rewind_memory()
        pardon = node.ledger.find(self.ticket, PARDON)
        counted = self.attempt - (pardon.attempts if isinstance(pardon, Pardon) else 0)
        delay = retry_delay(policy, error, counted)
        note = self.describe(error, retry_at=None if delay is None else now() + delay)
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
        return Threw(self.attempt, now(), kinds_of(error), text, retry_at)

    async def _back_off(self, until: float) -> None:
        with self.node.interruptible():
            await trio.sleep(max(0, until - now()))
            await self.wait_while_paused()
        self.attempt += 1
        self.failure = self._step_names = None
        self.dispatch = Dispatch.resuming(self)

    def skip(self) -> None:
        self.dispatch.hold(self.node.stamper.transformed(self.message, KEEP))

    def close(self) -> None:
        if self.node.may_have_spilled:
            self.dispatch.discard_spilled()
        del self.dispatch, self.context  # Both point back here, and would wait for the collector.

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
            await self.node.change()

    async def keep_pace(self, for_step: bool) -> None:
        """Wait for the rate limit. An attempt's first step goes on the attempt's own turn."""
        node, row = self.node, self.node.run.record.row
        limit = node.vertex.policy.rate_limit
        has_turn, self._has_spare_turn = for_step and self._has_spare_turn, not for_step
        while limit is not None and not has_turn:
            await self.wait_while_paused()
            key = limit.key or (row.workflow_id, node.id)
            await node.run.runtime.pacer.wait((row.session_id, key), limit.per_second)
            has_turn = not self._is_held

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
        return self._step_names is not None

    def step_name(self, name: str) -> str:
        """Unique within the call, and the same when the call is made again from its cursor."""
        if self._step_names is None:
            self._step_names = Counter()
        self._step_names[name] += 1
        return f"{self.dispatch.sent.cursors}/{name}/{self._step_names[name]}"

    def forget_steps(self) -> None:
        self._step_names = None
        self.node.ledger.forget_steps(self.ticket)
