"""Acting on the outside world: the intent, the barrier, and the doubt if the call is cut off."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

import trio
from msgspec import Struct

from yukta.model import InDoubt, reach
from yukta.plugin import Effect

from ._clocks import Clock
from ._failures import EngineFault, cause_of, explain, is_interruption
from ._node import Node
from ._notes import Cleared, Intent

if TYPE_CHECKING:
    from ._context import CallContext

Given = TypeVar("Given")
Result = TypeVar("Result")


class Activity(Struct, eq=False):
    """Keeps an idle clock running while a call works, and not while it waits."""

    _node: Node
    _clock: Clock | None
    _pauses: int = 1  # Outside its `with` block, a call is not at work.

    @property
    def is_waiting(self) -> bool:
        return self._pauses > 0

    @property
    def time_limit(self) -> float:
        return self._clock.limit if self._clock else 0

    def __enter__(self) -> None:
        self._pauses -= 1
        if self._clock and not self._pauses:
            self._clock.restart(+1)

    def __exit__(self, *_: object) -> None:
        self._pauses += 1
        if self._clock and self._pauses == 1:
            self._clock.restart(-1)
        self._node.wake()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def beat(self) -> None:
        if self._clock and not self._pauses:
            self._clock.restart()


async def prepare(context: "CallContext", effect: Effect) -> None:
    """Make durable all that the call is about to reveal, and for a `once` call, that it is made."""
    node, call = context.node, context.call
    if node.is_ending:
        await trio.sleep_forever()
    try:
        if effect == "once":
            message, target = call.message, context.target
            seed, path = message.envelope.seed, message.envelope.path
            intent = Intent(call.attempt, seed, message.index, path, target)
            node.note_intent(call.ticket, context.name, intent)
        reach("call.prepared")
        await node.run.store.barrier()
        await trio.lowlevel.checkpoint_if_cancelled()
        if node.run.runtime.is_closing:
            context.write(Cleared(call.attempt))
            await trio.sleep_forever()
    except trio.Cancelled:
        context.write(Cleared(call.attempt))
        raise
    except Exception as error:
        context.write(Cleared(call.attempt))
        raise EngineFault(explain(error)) from error


async def perform(
    context: "CallContext", effect: Effect, work: Callable[[Given], Awaitable[Result]], given: Given
) -> Result:
    """Make a call that `prepare` has cleared."""
    node = context.node
    node.in_flight[context] = effect
    try:
        result = await work(given)
    except BaseException as error:
        runtime = node.run.runtime
        runtime.halt_if_interrupted(error)
        cut_off = is_interruption(error) and not runtime.is_halting
        if effect == "once" and (cut_off or isinstance(cause_of(error), InDoubt)):
            context.list_as_doubtful()
        raise
    finally:
        del node.in_flight[context]
    try:
        reach("call.returned")
        if effect == "once":
            context.call.calls_made += 1
            if node.run.record.detail.repeating:
                node.run.resolve_doubts([context.call_key])
    except Exception as error:
        if effect == "once":
            context.list_as_doubtful()
        raise EngineFault(explain(error)) from error
    return result
