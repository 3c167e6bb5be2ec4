"""Scripted answers in place of a node's own work."""

from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import NoReturn

import attrs
import trio

from yukta.expressions import Expression
from yukta.model import BadInput, Json, Message
from yukta.plugin import Category, Configured, Context, Output

from ._format import Answers, Emitted, listed

Spoil = Callable[[str], NoReturn]  # Ends the test, whatever the node's policy would forgive.


class Stub:
    """An answer with a `when` serves every call it fits. The others go in turn; the last stays."""

    def __init__(self, answers: Answers, spoil: Spoil) -> None:
        self._answers = listed(answers)
        self._in_turn = deque(answer for answer in self._answers if answer.when is None)
        self._spoil = spoil

    def in_place_of(self, real: Configured) -> Configured:
        """The same effect, ports and timeout, so that the engine cannot tell the difference."""
        is_trigger = real.type.category is Category.TRIGGER
        # Calls that overlap arrive in no fixed order, so they do only where it shows: in a delay.
        overlaps = len(self._in_turn) <= 1 and any(answer.delay for answer in self._answers)
        return attrs.evolve(
            real,
            type=attrs.evolve(real.type, takes_stream=False, careful=False),
            handler=self._begin if is_trigger else self._answer,
            concurrency=real.concurrency if overlaps else 1,
        )

    async def _begin(self, options: object, context: Context) -> Json:
        return await self._answer(None, options, context)

    async def _answer(self, message: Message | None, _: object, context: Context) -> Json:
        for answer in self._answers:
            if answer.when and self._fits(answer.when, message, context):
                break
        else:
            if not self._in_turn:
                self._spoil("has no answer whose `when` fits its input; add one without `when`")
            answer = self._in_turn.popleft() if len(self._in_turn) > 1 else self._in_turn[0]
        await trio.sleep(answer.delay.total_seconds())
        if (failure := answer.failure) is not None:
            raise failure
        return answer.output if answer.outputs is None else _each(answer.outputs)

    def _fits(self, condition: Expression, message: Message | None, context: Context) -> bool:
        payload, metadata = (message.payload, message.metadata) if message else ({}, {})
        root = {"payload": payload, "metadata": metadata, "start": context.start}
        try:
            return condition.evaluate_on(root) is True
        except BadInput as error:
            self._spoil(f"has a stub whose `when` failed: {error}")


async def _each(outputs: list[Emitted]) -> AsyncIterator[Output]:
    for emitted in outputs:
        yield emitted.output
