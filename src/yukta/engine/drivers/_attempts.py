"""One call's attempts, and the back-offs between them."""

import traceback
from typing import NamedTuple

import trio

from yukta.engine.journal import (
    MAIN,
    RETRY_RESET,
    AttemptFailed,
    AttemptPending,
    CallReturned,
    DoubtSettled,
    Intent,
    RetryReset,
    result_of,
)
from yukta.engine.node import (
    Abandoned,
    Activity,
    CutOffEarlier,
    DidNotHappen,
    cause_of,
    checking_result,
    contains,
    interruption_in,
    is_interruption,
    primary_error,
    retry_delay,
    routes_as_doubt,
    timed_out,
    timeout_text,
)
from yukta.graph import OnError
from yukta.model import BadInput, Json, YuktaError, now
from yukta.plugin import DROP, Fallback, Many

from ._call import Call
from ._context import NodeContext
from ._invoke import SEVERAL, invoke, unroll
from ._output import CallOutput
from ._step import Step


class InlineResult(NamedTuple):
    """What the plugin has already given or raised for a message, in the inline loop."""

    result: Json = None
    error: BaseException | None = None


class Attempts:
    """When `run` returns, the call has a `failure`, was abandoned, or has its `output`."""

    __slots__ = (
        "_context",
        "_step",
        "call",
        "failure",
        "had_failed",
        "is_finished",
        "output",
        "was_abandoned",
    )

    def __init__(self, call: Call) -> None:
        node = call.node
        self.call = call
        self._step = Step(call, Activity(node.idle, node.notify))
        self._context = NodeContext(node, self._step.activity, call.message, self._step)
        self.output = CallOutput(call, self._context)
        self.failure: AttemptFailed | None = None
        self.was_abandoned = False
        self.had_failed = False  # For good, before the run was parked.
        self.is_finished = False

    async def run(self, inline: InlineResult | None) -> None:
        call, node = self.call, self.call.node
        if call.input_id in node.ledger.notes and self._restore():
            return
        call.task = trio.lowlevel.current_task()
        while True:
            try:
                if self.failure is not None:
                    if self.failure.retry_at is None:
                        return
                    await self._back_off(self.failure.retry_at)
                    inline = None
                await (self._attempt_in_room() if node.plugin.room else self._attempt(inline))
                return
            except BaseException as error:
                if is_interruption(error):
                    raise interruption_in(error) from None
                if contains(error, Abandoned):
                    self.was_abandoned = True
                    return
                self.failure = self._handle_failure(error)
                if self.failure is None:
                    return

    def _restore(self) -> bool:
        """Go on from the call's notes, and say whether it had already returned."""
        call, note = self.call, self._step.note
        call.restore()
        self.output = CallOutput(call, self._context)
        if isinstance(note, AttemptPending | Intent | AttemptFailed | DoubtSettled):
            call.attempt = note.attempt
        match note:
            case CallReturned():
                self.output.restore(note)
                call.calls_made += call.node.plugin.effect == "once"
                return True
            case DoubtSettled(_, settlement) if settlement.outcome == "done":
                self.output.end_with(result_of(settlement))
                call.calls_made += 1
                return True
            case DoubtSettled():
                self.failure = self._handle_failure(DidNotHappen())
            case Intent():
                self._step.list_in_doubt()
                self.failure = self._handle_failure(CutOffEarlier())
            case AttemptFailed():
                self.failure = note
                self.had_failed = call.node.run.was_parked and note.retry_at is None
        return False

    async def _attempt_in_room(self) -> None:
        while room := self.call.node.plugin.room:
            await self.call.wait_while_paused()
            async with room(self._context):
                if not self.call.is_paused:  # A paused run must not sit on a slot.
                    await self._attempt(None)
                    return

    async def _attempt(self, inline: InlineResult | None) -> None:
        call, node, step = self.call, self.call.node, self._step
        policy, effect = node.vertex.policy, node.plugin.effect
        if effect == "once" and (target := node.plugin.type.target):
            step.set_target(target(call.message, node.plugin.options, self._context))
        if policy.rate_limit or (effect != "none" and node.clocks.frozen):
            await step.prepare_when_allowed(effect)
        elif effect != "none":
            await step.prepare(effect)
        with step.activity:
            if policy.element_timeout_ms is None:
                await step.perform(effect, self._call_plugin, inline)
            else:
                await self._perform_within(policy.element_timeout_ms / 1000, inline)

    async def _perform_within(self, limit: float, inline: InlineResult | None) -> None:
        call, doubts = self.call, self.call.doubts
        run, name = call.node.run, "element/{}/{}/{}".format(call.node.id, *call.input_id)
        with run.clock_named(name, limit, run.deadlines):
            return await self._step.perform(call.node.plugin.effect, self._call_plugin, inline)
        why = timeout_text("element timeout", limit, "engine.elementTimeoutMs")
        raise timed_out(why, call.doubts > doubts)

    async def _call_plugin(self, inline: InlineResult | None) -> None:
        call, node, output = self.call, self.call.node, self.output
        plugin, threads = node.plugin, node.services.threads
        if inline is None:
            message = node.factory.for_plugin(call.message, call.attempt)
            result = await invoke(plugin, (message, plugin.options, self._context), threads)
        elif inline.error is not None:
            raise inline.error
        else:
            result = inline.result

        if node.is_terminal:
            output.hold(call.message)
        elif isinstance(result, SEVERAL):
            # A result that was paid for is stored whole before any of it waits for a child.
            is_paid = plugin.effect != "none" and isinstance(result, Many)
            is_guarded = node.vertex.policy.guards_messages and not plugin.resumable
            output.is_streaming = not (is_paid or is_guarded)
            # A replay might not yield the same, and a schedule would take the wait for downtime.
            if not isinstance(result, Many) and (node.is_trigger or not plugin.type.is_built_in):
                self._step.activity.prevents_parking = True
            with checking_result(plugin.effect if is_paid else "none"):
                await unroll(plugin, result, output.deliver, threads)
        elif result is not DROP:
            try:
                output.hold(node.factory.transformed(call.message, result))
            except BadInput:
                with checking_result(plugin.effect):  # Only now, since it is slow to enter.
                    raise

    def _handle_failure(self, raised: BaseException) -> AttemptFailed | None:
        """Decide on a retry, and note the failure. `None` if a fallback takes its place."""
        call, node, error = self.call, self.call.node, cause_of(raised)
        policy, reset = node.vertex.policy, call.find(RETRY_RESET)
        counted = call.attempt - (reset.attempts if isinstance(reset, RetryReset) else 0)
        delay = retry_delay(policy, error, counted)
        note = call.describe(error, retry_at=None if delay is None else now() + delay)
        fallback = primary_error(raised)
        if isinstance(fallback, Fallback) and delay is None and not routes_as_doubt(policy, note):
            try:
                self.output.end_with(fallback.output)
            except BadInput as refusal:
                return self._handle_failure(refusal)
            node.log("WARN", f"Going on after a failure: {note.text}")
            return None
        if node.plugin.concurrency == 1:
            node.plugin_state.rewind()
        call.write(MAIN, note)
        if delay is not None:
            node.log(
                "WARN", f"Attempt {call.attempt} failed: {note.text}. Retrying in {delay:.3g} s"
            )
            node.services.retries[node.plugin.type.name] += 1
        elif policy.on_error is OnError.FAIL and not isinstance(error, YuktaError | TimeoutError):
            node.log("DEBUG", "".join(traceback.format_exception(error, limit=-3)), "STDERR")
        return note

    async def _back_off(self, until: float) -> None:
        call = self.call
        with call.node.abandonable(), call.steppable():
            await call.node.sleep_until(until)
            await call.wait_while_paused()
        call.next_attempt()
        self._step.activity.prevents_parking = False
        self.failure, self.output = None, CallOutput(call, self._context)
