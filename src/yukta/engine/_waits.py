"""Waits for a signal: one for each message, with an id and an expiry that outlast a restart."""

from typing import TYPE_CHECKING

import trio
from msgspec import structs

from yukta.model import Conflict, Invalid, Json, now
from yukta.plugin import Question, Signal

from ._clocks import Clock
from ._holds import count_wait
from ._node import Node
from ._notes import Answered, Asked
from ._state import Ticket

if TYPE_CHECKING:
    from ._context import CallContext

_MOST_EARLY_SIGNALS = 256


class Wait:
    """An open question about one message."""

    __slots__ = ("_context", "answer", "answered", "asked", "id")

    def __init__(self, context: "CallContext", asked: Asked) -> None:
        self.id = asked.wait_id
        self.asked = asked
        self.answer: Signal | None = None
        self.answered = trio.Event()
        self._context = context

    @property
    def ticket(self) -> Ticket:
        return self._context.call.ticket

    def follow_pause(self) -> None:
        """Hold the time left while the node is paused, and move the expiry when it goes on."""
        frozen, expiry = self._context.node.clocks.frozen, self.asked.expiry
        if frozen != (self.asked.left is not None):
            left = expiry - now() if frozen else None
            self.asked = structs.replace(self.asked, expires_at=expiry, left=left)
            self._context.write(self.asked)

    def close(self, answer: Signal | None) -> None:
        self.answer = answer
        self._context.write(Answered(answer))
        self._context.node.waits.pop(self.id, None)
        self.answered.set()


async def wait_for_signal(
    context: "CallContext", question: Question, timeout: float, subject: Json
) -> Signal | None:
    node, run = context.node, context.node.run
    note = node.ledger.find(context.call.ticket, context.name)
    if isinstance(note, Answered):
        return note.signal
    if isinstance(note, Asked):
        asked = note
    else:
        await context.call.steps.begin(context.name, acts=False)
        shown = node.stamper.clean(subject)
        asked = Asked(context.call_key, question, shown, since=now(), expires_at=now() + timeout)
    wait = node.waits[asked.wait_id] = Wait(context, asked)
    if asked is note:
        run.waits_to_reopen -= 1
    elif early := _take_early(node, question):
        wait.close(early)
        return early
    else:
        context.write(asked)
        node.log("INFO", f"Waiting for the signal {question.name!r} (wait {wait.id})")

    wait.follow_pause()
    count_wait(run, +1)
    try:
        with context.waiting(), node.interruptible(), Clock(wait.asked.expiry - now(), node.clocks):
            await wait.answered.wait()
    finally:
        node.waits.pop(wait.id, None)
        count_wait(run, -1)
    if not wait.answered.is_set():
        wait.close(None)
    return wait.answer


def answer(node: Node, signal: Signal, wait_id: str | None) -> None:
    """Give a signal to one wait, by default the oldest, or keep it if the node takes it early."""
    waits = [
        wait
        for wait in node.waits.values()
        if wait.asked.question.name == signal.name
        and wait_id in (None, wait.id)
        and not node.abandons_waits
    ]
    if waits:
        wait = min(waits, key=lambda wait: wait.asked.since)
        wait.close(_checked(signal, wait.asked.question))
        return
    question = node.plugin.question
    if (
        wait_id
        or node.abandons_waits
        or not (question and question.accept_early)
        or question.name != signal.name
    ):
        what = f"wait {wait_id}" if wait_id else f"the signal {signal.name!r}"
        raise Conflict(f"Node {node.id} is not waiting for {what}")
    if len(node.valve.state.early) >= _MOST_EARLY_SIGNALS:
        raise Conflict(f"Node {node.id} already keeps {_MOST_EARLY_SIGNALS} early signals")
    node.valve_to_change().early.append(_checked(signal, question))
    node.run.record.save()


def _checked(signal: Signal, question: Question) -> Signal:
    decision = question.spelling_of(signal.decision)
    if decision is None:
        words = ", ".join(question.decisions or ())
        raise Invalid(f"{signal.decision!r} is not a decision that this node accepts: {words}")
    return Signal(signal.name, decision, signal.data, signal.actor)


def _take_early(node: Node, question: Question) -> Signal | None:
    early = node.valve.state.early
    if not early or early[0].name != question.name:
        return None
    signal = early.pop(0)
    node.run.record.save()
    return signal
