"""Hands a signal to the wait that it answers, or keeps it for a wait that is yet to open."""

from yukta.model import Conflict, Invalid
from yukta.plugin import Question, Signal

from ._node import LiveNode

_MOST_EARLY_SIGNALS = 256


def deliver_signal(node: LiveNode, signal: Signal, wait_id: str | None) -> None:
    """Give a signal to one wait, by default the oldest, or keep it if the node takes it early."""
    waits = [
        wait
        for wait in node.waits.values()
        if wait.note.question.name == signal.name
        and wait_id in (None, wait.note.wait_id)
        and not node.abandons_waits
    ]
    if waits:
        wait = min(waits, key=lambda wait: wait.note.since)
        wait.close(_checked(signal, wait.note.question))
        del node.waits[wait.note.wait_id]
        by = f" by {signal.actor}" if signal.actor else ""
        node.log("INFO", f"The wait {wait.note.wait_id} was answered {signal.decision!r}{by}")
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


def take_early_signal(node: LiveNode, question: Question) -> Signal | None:
    early = node.valve.state.early
    if not early or early[0].name != question.name:
        return None
    signal = early.pop(0)
    node.run.record.save()
    return signal
