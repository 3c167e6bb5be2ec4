"""One node of one run: its phase, its clocks, and the parts that a driver works with.

The rule that makes replay exact: `commit` records output, settles inputs and saves the state with
no `await` between them, so all three share a transaction. The state is encoded only when that
transaction is sealed, so it must be whole at every `await`. A child's records follow its parent's,
so any prefix of the journal is a moment at which the whole run could have stood.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import trio

from yukta.engine.journal import (
    LEDGER,
    MAIN,
    NO_PLUGIN_STATE,
    OUTPUT,
    START,
    Batch,
    Columns,
    InputId,
    Intent,
    Ledger,
    ValveState,
    Verdict,
)
from yukta.expressions import Scope
from yukta.graph import Vertex
from yukta.model import ControlState, Message, Status, now
from yukta.plugin import Effect

from ._clocks import Activity, Clock, ClockGroup
from ._errors import Abandoned
from ._host import Host
from ._inbox import Inbox
from ._messages import MessageFactory
from ._outbox import Outbox
from ._phase import TRANSITIONS, WAITING_FOR_CALLS, Cause, Phase
from ._plugin_state import PluginState
from ._valve import Valve
from ._wait import Wait

_MOST_INLINE_STATES = 4  # Each row of the events repeats them.
_UNSTEERED = ValveState()  # Shared, so never changed: `valve_to_change` replaces it first.


class LiveNode:
    """Messages go from its `inbox` through its `valve` to a driver, and out by its `outbox`."""

    def __init__(self, run: Host, vertex: Vertex, ledger: Ledger | None) -> None:
        record, services = run.record, run.services
        self.id = vertex.id
        self.run = run
        self.services = services
        self.vertex = vertex
        self.plugin = vertex.plugin
        self.state = state = record.states[vertex.id]
        self.is_trigger = not vertex.inbound
        self.is_terminal = not vertex.outbound

        self.inbox = Inbox.of(vertex, state, services.spare_channels)
        self.outbox = Outbox(record.journal[OUTPUT + vertex.id], state, services.store.durable)
        self.ledger: Ledger = ledger or Ledger(record.journal, LEDGER + vertex.id)
        self.factory = MessageFactory.of(vertex, record.origin_of(vertex.id), run.secrets)
        for credential in vertex.credentials:
            self.factory.conceal(credential)
        self._plugin_state: PluginState | None = None
        self.valve = Valve(
            record.detail.valves.get(vertex.id, _UNSTEERED),
            admitted=state.emitted + state.dropped if self.is_trigger else state.settled,
        )

        self.phase = Phase.WORKING
        self.verdict: Verdict | None = None  # How it is to end, once it is no longer `WORKING`.
        self.scope: trio.CancelScope | None = None  # Made once it waits for more than input.
        self.ends_by = math.inf
        self.clocks = ClockGroup(services.updater)
        self.idle: Clock | None = None
        self.deadline: Clock | None = None

        self.in_flight: dict[object, tuple[Effect, Activity]] = {}  # By call or step.
        self.waits: dict[str, Wait] = {}
        self.timers: dict[trio.Event, float] = {}  # Long waits for a time that is stored.
        self.abandons_waits = False
        self.is_sending = False
        self.may_have_spilled = ledger is not None  # In an earlier process or run.
        self._abandonable: dict[trio.CancelScope, None] = {}  # An empty set is much larger.
        self._waiters: trio.lowlevel.ParkingLot | None = None
        if self.is_trigger and not state.is_settled(START):
            first = self.factory.blank(metadata=record.input.metadata)
            self.inbox.preload(Batch(START[0], [START[1]], Columns.of([first])))

    @property
    def plugin_state(self) -> PluginState:
        """Made on first use, since most plugins keep none."""
        if self._plugin_state is None:
            self._plugin_state = PluginState.of(self.state, self.run.record.states)
        return self._plugin_state

    def log(self, level: str, text: str, stream: str = "STDOUT") -> None:
        self.run.record.log(self.id, level, self.factory.mask(text), stream)

    # Input

    async def receive(self) -> Batch | None:
        batch = await self.inbox.receive()
        if batch is not None:
            if not self.is_trigger:
                self.state.in_hand += len(batch.offsets)
            if self.state.status is not Status.RUNNING:
                self.run.record.start_node(self.id)
                self._save_ahead_of_output()
                if self.deadline:
                    self.deadline.adjust(+1)
        return batch

    @property
    def may_hold(self) -> bool:
        """Whether the valve might hold a message. For most nodes of most runs it never does."""
        return self.valve.state is not _UNSTEERED or self.run.is_paused

    async def admit(self, messages: Sequence[Message], scope: Scope) -> int:
        """Wait at the valve until some of these may pass, and say how many."""
        valve = self.valve
        while not self.is_draining:
            if count := valve.allowance(len(messages), self.run.is_paused):
                if count := valve.before_breakpoint(messages[:count], scope):
                    return count
                self.log("INFO", f"Paused at a breakpoint, before message {messages[0].id}")
                self.run.save_steering(ControlState.NODE_PAUSED)
            await self.wait_for_change()
        return len(messages)

    # The journal

    def commit(
        self,
        output: Columns,
        settled: Iterable[tuple[InputId, int]] | None = None,
        in_hand: Iterable[InputId] = (),
    ) -> None:
        """Record output, settle the inputs that caused it, and save the state.

        Each of `settled` is the last of so many inputs from one parent, and may overtake those that
        are still `in_hand`. With `None` a call is under way, so the plugin's state is not taken.
        """
        if output.payloads and self.is_terminal:
            self.run.record.add_results(self.id, output.payloads, now())
            self.state.emitted += len(output.payloads)
        elif output.payloads:
            self.outbox.record(output)
        if settled is not None:
            for last, count in settled:
                self.state.settle(last, 0 if self.is_trigger else count, in_hand)
            if self._plugin_state is not None and self._plugin_state.is_in_use:
                self._plugin_state.snapshot(self.factory)
        self.save()

    def save(self) -> None:
        state, run = self.state, self.run
        kept = self.services.settings.retention.max_node_output
        if self.ledger.feed:
            state.ledger_from = self.ledger.trim(kept)
        if self.services.store.durable:
            if self.deadline:
                state.spent = self.deadline.spent
            if run.clock:
                state.run_spent = run.clock.spent
            feed = self.outbox.feed
            feed.save(state)
            run.record.inline_states.pop(self.id, None)
            if feed.size > kept:
                feed.trim(kept, self.outbox.needed_from)

    def save_for_replay(self) -> None:
        """As the run leaves the process. A store in memory is given states only now."""
        self.save()
        self.outbox.feed.save(self.state)

    def write_intent(self, input_id: InputId, name: str, intent: Intent) -> None:
        """Keep it in the node's state, if it is the call's first note and that state is small.

        That spares most calls a row in the ledger, and a durable run a fifth of its time.
        """
        state = self.state
        has_room = state.intent is None and state.plugin_state is NO_PLUGIN_STATE
        if has_room and name == MAIN and input_id not in self.ledger.notes:
            state.intent = (input_id, intent)
            self._save_ahead_of_output()
        else:
            self.ledger.write(input_id, name, intent)

    def _save_ahead_of_output(self) -> None:
        """A node's start is an event, so its first state shares that row, saving a run 8%."""
        if self.services.store.durable:
            record = self.run.record
            if self.outbox.feed.state is None and len(record.inline_states) < _MOST_INLINE_STATES:
                record.save_state_inline(self.id)
            else:
                self.save()

    # Output

    def flush_nowait(self) -> bool:
        """Say whether that was all that `flush` had to do."""
        return self.outbox.send_nowait() and not self.services.store.is_full

    async def flush(self) -> None:
        """Wait until the children, and the store, have taken what is recorded."""
        while self.is_sending:
            await self.wait_for_change()
        if self.outbox.has_unsent:
            self.is_sending = True
            try:
                await self.outbox.send(self._is_stepped_past)
            finally:
                self.is_sending = False
                self.notify()
        if self.services.store.is_full:
            await self.services.store.wait_for_capacity()

    async def yield_or_stop(self) -> None:
        """Between two pieces of work: let other tasks run, and stop if no child wants the rest."""
        if self.outbox.is_unheard:
            self.end_early(Cause.HALT, Verdict(Status.CANCELLED))
        await trio.lowlevel.checkpoint()

    # Pauses, steps and drains

    def valve_to_change(self) -> ValveState:
        """The valve's state, to change. `Host.save_steering` then acts on it."""
        if self.valve.state is _UNSTEERED:
            self.valve.state = self.run.record.detail.valves[self.id] = ValveState()
        return self.valve.state

    def follow_steering(self) -> None:
        """Act on how the node and its run are now steered."""
        self.clocks.freeze((self.run.is_paused or self.valve.state.paused) and not self.is_draining)
        self._time_pauses()
        for wait in self.waits.values():
            wait.follow_pause(self.clocks.frozen)
        if self.is_draining:
            self.abandon_waits()
        self.notify()

    def _time_pauses(self) -> None:
        state, since = self.state, self.state.paused_since
        is_held = self.clocks.frozen or self.run.lacks_slot
        if state.status is Status.RUNNING and is_held != (since is not None):
            time = self.services.store.members.time_up()
            state.paused_since = time if is_held else None
            state.paused_for += 0 if since is None else time - since
            self.save()

    def step(self, count: int) -> None:
        self.valve_to_change()
        self.valve.step(count, self.run.is_paused)
        for subscriber in self.outbox.subscribers:
            if self._is_stepped_past(subscriber.link.target):
                subscriber.inbox.take_waiting_batches()

    def _is_stepped_past(self, child_id: str) -> bool:
        """A child that is paused takes no input, which must not block this node's steps."""
        return self.valve.state.until > self.valve.admitted and self.run.is_holding(child_id)

    @property
    def is_draining(self) -> bool:
        return self.run.is_draining or self.valve.state.stop is not None

    def drain(self) -> None:
        if self.is_trigger:
            self.end_early(Cause.END_OF_OUTPUT, Verdict(Status.STOPPED))
        else:
            self.inbox.close()
            self.end_within(self.services.settings.stop.drain_timeout)

    def abandon_waits(self) -> None:
        self.abandons_waits = True
        if self.waits and self.run.lacks_slot:
            self._give_up_waits()
        for scope in self._abandonable:
            scope.cancel()
        self.run.drain_children_of(self.id)

    @contextmanager
    def abandonable(self) -> Iterator[None]:
        """Around a wait that a drain, or a failure upstream, gives up by raising `Abandoned`."""
        with trio.CancelScope() as scope:
            if self.abandons_waits:
                scope.cancel()
            self._abandonable[scope] = None
            try:
                yield
            finally:
                del self._abandonable[scope]
        if scope.cancelled_caught:
            raise Abandoned

    async def sleep_until(self, time: float) -> None:
        """For a wall time that a replay would wait for again. The run may be parked meanwhile."""
        with trio.move_on_after(max(0, time - now())), self.timer(time) as never:
            await never.wait()

    @contextmanager
    def timer(self, time: float) -> Iterator[trio.Event]:
        """Have the run woken by that wall time. A task that waits on the event counts as idle."""
        seconds, event = time - now(), trio.Event()
        if seconds >= self.services.settings.execution.park_after:
            self.run.may_be_idle()
        self.timers[event] = trio.current_time() + seconds
        try:
            yield event
        finally:
            del self.timers[event]

    @property
    def blocked_tasks(self) -> int:
        """Those that only another task of the run, a command or a time can wake."""
        events = [*self.timers, *(wait.closed for wait in self.waits.values())]
        on_events = sum(event.statistics().tasks_waiting for event in events)
        return on_events + self.inbox.blocked_tasks + len(self._waiters or ())

    async def wait_for_change(self) -> None:
        """Until the next `notify`."""
        if self._waiters is None:
            self._waiters = trio.lowlevel.ParkingLot()
        await self._waiters.park()

    def notify(self) -> None:
        """A call has finished or begun to wait, output has left, or the steering has changed."""
        if self.verdict and self.phase in WAITING_FOR_CALLS and not self._has_once_calls_at_work():
            self._move(Cause.CALLS_FINISHED)
        if self._waiters is not None:
            self._waiters.unpark_all()
            self._waiters = None

    # Its end

    @property
    def is_ending(self) -> bool:
        """If so, it begins no call with an effect."""
        return self.verdict is not None or self.services.is_closing or self.run.is_leaving

    def end_early(self, cause: Cause, verdict: Verdict) -> None:
        """Take no more input, and move on as `_phase.py` says. The first verdict stands."""
        self.verdict = self.verdict or verdict
        self._move(cause)
        self.notify()
        self.inbox.close()

    def end_within(self, seconds: float) -> None:
        """Cancel whatever it is still doing then."""
        deadline = self.ends_by = min(self.ends_by, trio.current_time() + seconds)
        if self.idle is not None:
            self.idle.cap(deadline)
        elif self.scope is not None:
            self.scope.deadline = deadline

    def end(self, verdict: Verdict) -> None:
        self.inbox.close()
        if self.waits:
            self._give_up_waits()
        if verdict.status is Status.UPSTREAM_FAILED and not self.state.has_ended:
            self.state.lets_children_finish = not self.abandons_waits
        if verdict.status is not Status.SUCCESS or self.inbox.may_have_missed_some:
            self.run.record.count_leftovers(self.vertex)
        self.run.record.end_node(self.id, self.is_terminal, verdict.status, verdict.error)
        for subscriber in self.outbox.subscribers:
            subscriber.inbox.parent_ended(verdict.status)

    def _give_up_waits(self) -> None:
        """For those that were reopened, and that no call waits on."""
        for wait in list(self.waits.values()):
            wait.give_up()

    def _move(self, cause: Cause) -> None:
        if phase := TRANSITIONS.get((self.phase, cause)):
            self.phase = phase
            if phase not in WAITING_FOR_CALLS and self.scope is not None:
                self.scope.cancel()

    def _has_once_calls_at_work(self) -> bool:
        calls = self.in_flight.values()
        return any(effect == "once" and not activity.is_waiting for effect, activity in calls)
