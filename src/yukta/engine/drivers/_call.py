"""One message that a node has in hand: all that its attempts and their steps share."""

from collections.abc import Collection, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext

import trio
from msgspec import Struct

from yukta.engine.journal import (
    SENT,
    AttemptFailed,
    ChildFailed,
    InputId,
    Note,
    OutputSent,
    StepDone,
    storable,
)
from yukta.engine.node import LiveNode, explain, kinds_of
from yukta.model import CallFailed, Message, now

from ._step_history import StepHistory

_NOTHING_SENT = OutputSent(0)


class Call(Struct, eq=False):
    node: LiveNode
    input_id: InputId
    message: Message
    place: int  # Among the messages that the node's valve has admitted.
    _queue: Collection[InputId] | None  # The calls in hand, oldest first, if they leave in order.
    attempt: int = 1
    sent: OutputSent = _NOTHING_SENT
    doubts: int = 0  # How often it, or a step of it, was listed in doubt.
    calls_made: int = 0  # The `once` calls that succeeded: its own, its steps' and its children's.
    calls_of_children: dict[str, int] = {}  # By step, of children that were cut off with no note.
    failed_below: int = 0  # The messages that its child runs routed or dropped.
    task: trio.lowlevel.Task | None = None
    has_spare_turn: bool = False  # The attempt passed the rate limit, so its first step need not.
    replays_until: str | None = None  # The step at which the run was parked.
    _steps: StepHistory | None = None

    def find(self, name: str) -> Note | None:
        return self.node.ledger.find(self.input_id, name)

    def write(self, name: str, note: Note, *, remember: bool = True) -> None:
        self.node.ledger.write(self.input_id, name, note, remember=remember)

    def restore(self) -> None:
        """From the notes of a call that began before a crash, or in the run that this continues."""
        if isinstance(sent := self.find(SENT), OutputSent):
            self.sent = sent
        for name, note in self.node.ledger.steps(self.input_id):
            self.replays_until = name if self.node.run.was_parked else None
            if isinstance(note, StepDone):
                self.calls_made += note.calls
                self.failed_below += note.failed

    def next_attempt(self) -> None:
        self.attempt += 1
        self._steps = self.replays_until = None

    def describe(self, error: BaseException, retry_at: float | None = None) -> AttemptFailed:
        text = storable(self.node.factory.mask(explain(error)))
        status = error.status if isinstance(error, CallFailed) else None
        status = status if type(status) is int else None  # A plugin's error may hold anything.
        return AttemptFailed(self.attempt, now(), kinds_of(error), text, retry_at, status)

    def add_to_counts(self) -> None:
        """Move its counts into the node's state, before the notes that tell of them are dropped."""
        state, ledger = self.node.state, self.node.ledger
        if self.input_id in ledger.notes:
            steps = ledger.steps(self.input_id)
            state.calls += sum(note.calls for _, note in steps if isinstance(note, ChildFailed))
        state.calls += self.calls_made
        while self.calls_of_children:
            state.calls += self.calls_of_children.popitem()[1]
        state.failed += self.failed_below
        self.calls_made = self.failed_below = 0

    # What it waits for

    @property
    def is_next(self) -> bool:
        """Whether its output may leave, since no earlier message is in hand."""
        return self._queue is None or next(iter(self._queue)) == self.input_id

    @property
    def is_paused(self) -> bool:
        """A call is exempt if a step released it, or if it was admitted before a breakpoint."""
        return self.node.clocks.frozen and self.place >= self.node.valve.state.finishing

    async def wait_while_paused(self) -> None:
        while self.is_paused:
            with self.steppable():
                await self.node.wait_for_change()

    @contextmanager
    def steppable(self) -> Iterator[None]:
        """Mark the call as waiting, so that `StepNode` counts it as a message and releases it."""
        waiting = [] if self.node.is_trigger else self.node.valve.waiting_calls
        waiting.append(self.place)
        try:
            yield
        finally:
            waiting.remove(self.place)

    def rate_limit(self) -> AbstractAsyncContextManager[None]:
        node, row = self.node, self.node.run.record.row
        if (limit := node.vertex.policy.rate_limit) is None:
            return nullcontext()
        key = (row.session_id, limit.key or (row.workflow_id, node.id))
        return node.services.rate_limiter.turn(key, limit.per_second)

    # Its steps

    @property
    def steps(self) -> StepHistory:
        if self._steps is None:
            self._steps = StepHistory(
                self.node, self.input_id, self.attempt, self.sent.cursors, self.task
            )
        return self._steps

    @property
    def has_steps(self) -> bool:
        """A replay may send output before it has come to the steps that were made earlier."""
        return self._steps is not None or self.node.ledger.has_steps(self.input_id)

    def forget_steps(self) -> None:
        self.add_to_counts()
        self._steps = None
        self.node.ledger.forget_steps(self.input_id)
