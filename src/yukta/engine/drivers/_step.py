"""Acting on the outside world: the intent, the barrier, and the doubt if the call is cut off.

A `once` call goes through `prepare`, which returns only when its intent is on disk, and then
through `perform`. Until another note replaces that intent, the call is in doubt.
"""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import TypeVar

import trio
from msgspec import Struct, structs

from yukta.engine.journal import (
    MAIN,
    AttemptPending,
    Doubt,
    Intent,
    Note,
    StepDone,
    is_step,
    storable,
)
from yukta.engine.node import (
    Activity,
    EngineFault,
    cause_of,
    explain,
    is_interruption,
    primary_error,
)
from yukta.model import ErrorData, InDoubt, copy_json, reach
from yukta.plugin import Effect

from ._call import Call

Given = TypeVar("Given")
Result = TypeVar("Result")


class Step(Struct, eq=False):
    """A part of a call that has a key and a note of its own. The whole call is the step `MAIN`."""

    call: Call
    activity: Activity
    name: str = MAIN
    scope: str = MAIN  # What the names of the steps inside it begin with.
    _target: str | None = None
    _key: str | None = None

    @property
    def key(self) -> str:
        if self._key is None:
            call = self.call
            new_key = call.node.ledger.new_key(call.input_id, self.name)
            self._key = new_key or call.node.factory.call_key(call.message, self.name)
        return self._key

    def set_target(self, target: str | None) -> None:
        self._target = target and storable(self.call.node.factory.mask(str(target)))

    # Its note

    @property
    def note(self) -> Note | None:
        return self.call.find(self.name)

    def write(self, note: Note) -> None:
        self.call.write(self.name, note)

    def write_value(self, note: StepDone) -> None:
        """It stays in memory only if a retry, or a loop's next round, might ask for it."""
        is_nested = is_step(self.name.partition("/")[2])
        if remember := is_nested or self.call.node.vertex.policy.retry is not None:
            note = structs.replace(note, value=copy_json(note.value))
        self.call.write(self.name, note, remember=remember)

    def write_failure(self, error: BaseException) -> BaseException:
        """Returns the error, to be raised."""
        data = ErrorData.of(error, self.call.node.factory.mask_strictly)
        self.write(structs.replace(self.call.describe(primary_error(error)), error=data))
        return error

    def list_in_doubt(self) -> None:
        call, node, note = self.call, self.call.node, self.note
        call.doubts += 1
        target = note.target if isinstance(note, Intent) else self._target
        payload = node.factory.mask_all(call.message.payload)
        node.run.add_doubt(Doubt(node.run.id, node.id, call.message.id, self.key, payload, target))

    # Making it

    async def prepare_when_allowed(self, effect: Effect) -> None:
        """Wait out a pause and the rate limit, and then `prepare`."""
        call, node = self.call, self.call.node
        has_turn = not node.vertex.policy.rate_limit or (call.has_spare_turn and self.name != MAIN)
        call.has_spare_turn = self.name == MAIN
        while True:
            await call.wait_while_paused()
            if effect != "none" and node.is_ending:
                await trio.sleep_forever()  # Before the rate limit, which other runs share.
            if has_turn:
                return None if effect == "none" else await self.prepare(effect)
            async with AsyncExitStack() as turn:
                with call.steppable():
                    await turn.enter_async_context(call.rate_limit())
                if not (call.is_paused or (effect != "none" and node.is_ending)):
                    return None if effect == "none" else await self.prepare(effect)

    async def prepare(self, effect: Effect) -> None:
        """Write a `once` call's intent, and wait until all that led to the call is on disk."""
        call, node = self.call, self.call.node
        if node.is_ending:
            await trio.sleep_forever()  # Until the node's end, or the shutdown, cancels it.
        try:
            if effect == "once":
                envelope, index = call.message.envelope, call.message.index
                intent = Intent(call.attempt, envelope.seed, index, envelope.path, self._target)
                node.write_intent(call.input_id, self.name, intent)
            reach("call.prepared")
            await (store := node.services.store).barrier()
            if store.fence is not None:
                await store.confirm_lease()
            await trio.lowlevel.checkpoint_if_cancelled()
            if node.services.is_closing:
                self.write(AttemptPending(call.attempt))
                await trio.sleep_forever()  # Until the shutdown cancels it.
        except trio.Cancelled:
            self.write(AttemptPending(call.attempt))
            raise
        except Exception as error:
            self.write(AttemptPending(call.attempt))
            raise EngineFault(explain(error)) from error

    async def perform(
        self, effect: Effect, work: Callable[[Given], Awaitable[Result]], given: Given
    ) -> Result:
        """Make a call that has been prepared."""
        node = self.call.node
        node.in_flight[self] = (effect, self.activity)
        try:
            result = await work(given)
        except BaseException as error:
            node.services.halt_if_interrupted(error)
            is_cut_off = is_interruption(error) and not node.run.is_suspending
            if effect == "once" and (is_cut_off or isinstance(cause_of(error), InDoubt)):
                self.list_in_doubt()
            raise
        finally:
            del node.in_flight[self]
        try:
            reach("call.returned")
            if effect == "once":
                self.call.calls_made += 1
                if node.run.record.detail.repeating:
                    node.run.resolve_doubts([self.key])
        except Exception as error:
            if effect == "once":
                self.list_in_doubt()
            raise EngineFault(explain(error)) from error
        return result
