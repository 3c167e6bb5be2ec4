"""A node's open waits, and the signals that answer them or are kept for a wait yet to open."""

from yukta.engine.journal import InputId, Note, WaitOpened
from yukta.model import Conflict, Invalid, now
from yukta.plugin import Question, Signal

from ._node import LiveNode
from ._wait import Wait

_MOST_EARLY_SIGNALS = 256


def open_wait(node: LiveNode, input_id: InputId, step: str, asked: WaitOpened) -> Wait:
    """Take signals for a wait that is noted and listed, even before its call is replayed."""

    def write(note: Note) -> None:
        node.ledger.write(input_id, step, note)
        if isinstance(note, WaitOpened) and not note.is_given_up:
            node.run.record.list_wait(node.id, input_id, note)
        else:
            node.run.record.unlist_wait(input_id, asked)
            del node.waits[asked.wait_id]
            node.run.count_wait(-1)

    wait = node.waits[asked.wait_id] = Wait(asked, write)
    node.run.count_wait(+1)
    return wait


def reopen_waits(node: LiveNode) -> None:
    """Those that its ledger shows as open."""
    for input_id, step, note in node.ledger.entries():
        if isinstance(note, WaitOpened) and not note.is_given_up:
            wait = open_wait(node, input_id, step, note)
            if note.left is None and note.expires_at <= now():
                expire_wait(node, wait)
            elif not node.run.was_parked:
                node.run.record.list_wait(node.id, input_id, note)


def expire_wait(node: LiveNode, wait: Wait) -> None:
    wait.close(None)
    node.log("WARN", f"The wait {wait.note.wait_id} has expired")


def give_up_waits(node: LiveNode, input_id: InputId) -> None:
    """Those for this message that were reopened, and that its call has not asked for again."""
    for note in list(node.ledger.notes.get(input_id, {}).values()):
        if isinstance(note, WaitOpened) and (wait := node.waits.get(note.wait_id)):
            wait.give_up()


def deliver_signal(node: LiveNode, signal: Signal, wait_id: str | None) -> None:
    """Give a signal to one wait, by default the oldest, or keep it if the node takes it early."""
    time = now()
    waits = [
        wait
        for wait in node.waits.values()
        if wait.note.question.name == signal.name
        and wait_id in (None, wait.note.wait_id)
        and wait.note.expiry >= time
        and not node.abandons_waits
    ]
    if waits:
        wait = min(waits, key=lambda wait: wait.note.since)
        wait.close(_checked(signal, wait.note.question))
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
