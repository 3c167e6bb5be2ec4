"""One node of one run: its status, its clocks, and the parts that a driver works with.

The rule that makes replay exact: output is recorded, inputs are settled and the state is saved
with no `await` between them, so they share a commit. The state is encoded only as that commit is
sealed, so it must be whole at every `await`. A child's records follow its parent's, so any prefix
of the journal is a moment at which the whole run could have stood.

A node can be brought to an early end in three ways:

            New input   Calls in flight     Waits      Recorded output
  drain     none        finish              dropped    sent
  give_up   none        `once` calls land   cancelled  sent if the node itself failed
  halt      none        cancelled           cancelled  not sent, but for a drained trigger's

`end_within` puts a limit on how long any of them may take.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import TYPE_CHECKING

import trio
from msgspec import Raw

from yukta.expressions import Scope
from yukta.graph import Vertex
from yukta.model import (
    BadInput,
    ControlState,
    JsonObject,
    Message,
    Status,
    copy_json,
    decode_json,
    encode_json,
    now,
)
from yukta.plugin import Effect

from ._batches import Batch, Columns
from ._clocks import Clock, ClockGroup
from ._failures import Abandoned
from ._feeds import LEDGER, OUTPUT
from ._holds import save_steering, spread_holds
from ._inbox import Inbox
from ._ledger import Ledger
from ._notes import MAIN, Intent
from ._outlet import Outlet, Wire
from ._stamps import Stamper
from ._state import NO_MEMORY, Ticket, ValveState, Verdict
from ._valve import Valve

if TYPE_CHECKING:
    from ._call import Call
    from ._context import CallContext
    from ._run import Run
    from ._waits import Wait

START: Ticket = ("", 0)  # A trigger's one input.
_LARGEST_MEMORY = 200 * 2**20  # Of a whole run, whose last states must fit one line of the journal.
_SMALL_MEMORY = 64 * 2**10
_MOST_LODGERS = 4  # Each row of the events repeats them.
_NO_CALLS: "Mapping[Ticket, Call]" = MappingProxyType({})
_UNSTEERED = ValveState()  # Shared, so never changed: `valve_to_change` replaces it first.


class Node:
    """Join, valve, plugin, clocks and broadcast."""

    def __init__(self, run: "Run", vertex: Vertex, ledger: Ledger | None) -> None:
        record = run.record
        self.id = vertex.id
        self.run = run
        self.vertex = vertex
        self.plugin = vertex.plugin
        self.state = state = record.states[vertex.id]
        self.is_trigger = not vertex.inbound
        self.is_terminal = not vertex.outbound
        self.is_inline = vertex.is_inline

        self.inbox = Inbox.of(vertex, state, run.runtime.spare_channels)
        self.outlet = Outlet(record.journal[OUTPUT + vertex.id], state, run.store.durable)
        self.ledger: Ledger = ledger or Ledger(record.journal, LEDGER + vertex.id)
        self.stamper = Stamper.of(vertex, record.origin_of(vertex.id), run.secrets)
        self.valve = Valve(
            record.detail.valves.get(vertex.id, _UNSTEERED),
            admitted=state.emitted + state.dropped if self.is_trigger else state.settled,
        )
        self.memory: JsonObject = {} if state.memory is NO_MEMORY else decode_json(state.memory)

        self.clocks = ClockGroup(run.runtime.winder)
        self.idle: Clock | None = None
        self.waits: dict[str, Wait] = {}
        self.in_flight: dict[CallContext, Effect] = {}
        self.calls: Mapping[Ticket, Call] = _NO_CALLS
        self.verdict: Verdict | None = None
        self.abandons_waits = False
        self.is_sending = False
        self._waiters: trio.lowlevel.ParkingLot | None = None
        self.scope: trio.CancelScope | None = None  # Made once it waits for more than input.
        self.deadline: Clock | None = None
        self._interruptible: dict[trio.CancelScope, None] = {}  # An empty set is much larger.
        self.ends_by = math.inf
        self.lets_output_out = False
        self.is_landing = False
        self.may_have_spilled = ledger is not None  # In an earlier life.
        if self.is_trigger and not state.is_settled(START):
            first = self.stamper.blank(metadata=record.input.metadata)
            self.inbox.preload(Batch(START[0], [START[1]], Columns.of([first])))

    def halt(self, verdict: Verdict, *, let_output_out: bool = False) -> None:
        """Cancel the node's work. The first verdict stands."""
        if let_output_out and self.verdict is not None:
            return
        self.lets_output_out = let_output_out
        self.verdict = self.verdict or verdict
        self._cancel_work()
        self.inbox.close()

    def give_up(self, verdict: Verdict, *, let_output_out: bool = False) -> None:
        """Like `halt`, but first let the `once` calls in flight land, rather than be in doubt."""
        if self.verdict is None:
            self.verdict, self.lets_output_out, self.is_landing = verdict, let_output_out, True
            self.wake()
            self.inbox.close()

    def end_within(self, seconds: float) -> None:
        deadline = self.ends_by = min(self.ends_by, trio.current_time() + seconds)
        if self.idle is not None:
            self.idle.cap(deadline)
        elif self.scope is not None:
            self.scope.deadline = deadline

    @property
    def is_ending(self) -> bool:
        """If so, it begins no call with an effect."""
        return self.verdict is not None or self.run.runtime.is_closing

    def end(self, verdict: Verdict) -> None:
        self.inbox.close()
        self.calls = _NO_CALLS
        if verdict.status is Status.UPSTREAM_FAILED and not self.state.has_ended:
            self.state.lets_children_finish = not self.abandons_waits
        if verdict.status is not Status.SUCCESS or self.inbox.may_have_missed_some:
            self.run.record.count_leftovers(self.vertex)
        self.run.record.end_node(self.id, self.is_terminal, verdict.status, verdict.error)
        for wire in self.outlet.wires:
            wire.inbox.parent_ended(verdict.status)
            if wire.inbox.is_broken and not self.state.lets_children_finish:
                self.run.nodes[wire.link.target].abandon_waits()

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
                save_steering(self.run, ControlState.NODE_PAUSED)
            await self.change()
        return len(messages)

    # Output

    def record(self, columns: Columns) -> None:
        if not columns.payloads:
            return
        if self.is_terminal:
            self.run.record.add_results(self.id, columns.payloads, now())
            self.state.emitted += len(columns.payloads)
        else:
            self.outlet.record(columns)

    def settle(self, ticket: Ticket, count: int = 1, in_hand: Iterable[Ticket] = ()) -> None:
        """Be done with `count` inputs that end at `ticket`, overtaking any still `in_hand`."""
        state = self.state
        source, offset = ticket
        mark = state.marks.get(source, 0)
        state.holes.discard(ticket)
        if state.intent is not None and state.intent[0] == ticket:
            state.intent = None
        if offset >= mark:
            for held in in_hand:
                if held[0] == source and mark <= held[1] < offset:
                    state.holes.add(held)
            state.marks[source] = offset + 1
        if not self.is_trigger:
            state.settled += count
            state.in_hand -= count

    def remember(self) -> None:
        """Take the plugin's state as it is now, between two messages, for the next save."""
        if self.memory or self.state.memory is not NO_MEMORY:
            try:
                memory = encode_json(self.stamper.mask_all(self.memory))
                if not self.plugin.type.careful and b"null" in memory:
                    copy_json(self.memory)  # Refuses NaN, which would come back as null.
            except (TypeError, ValueError, RecursionError) as error:
                raise BadInput(f"context.state must hold only JSON: {error}") from error
            if len(memory) > _SMALL_MEMORY:
                self._require_room_for(memory)
            self.state.memory = Raw(memory)

    def _require_room_for(self, memory: bytes) -> None:
        held = sum(len(state.memory) for state in self.run.record.states.values())
        if held - len(self.state.memory) + len(memory) > _LARGEST_MEMORY:
            most = _LARGEST_MEMORY >> 20
            raise BadInput(f"context.state may hold {most} MB, over all the nodes of a run")

    def rewind_memory(self) -> None:
        """Undo what a failed attempt did to the plugin's state."""
        if self.memory or self.state.memory is not NO_MEMORY:
            self.memory = decode_json(self.state.memory)

    def save(self) -> None:
        state, run = self.state, self.run
        if self.ledger.feed:
            state.ledger_from = self.ledger.trim(run.kept_per_feed)
        if run.store.durable:
            if self.deadline:
                state.spent = self.deadline.spent
            if run.clock:
                state.run_spent = run.clock.spent
            feed = self.outlet.feed
            feed.save(state)
            run.record.lodgers.pop(self.id, None)
            if feed.size > run.kept_per_feed:
                feed.trim(run.kept_per_feed, self.outlet.needed_from)

    def _save_ahead_of_output(self) -> None:
        """A node's start is an event, so its first state can share the row of that."""
        if self.run.store.durable:
            record = self.run.record
            if self.outlet.feed.state is None and len(record.lodgers) < _MOST_LODGERS:
                record.lodge(self.id)
            else:
                self.save()

    def note_intent(self, ticket: Ticket, name: str, intent: Intent) -> None:
        """With the state if it is the call's first note, unless that would rewrite a memory."""
        state = self.state
        has_room = state.intent is None and state.memory is NO_MEMORY
        if has_room and name == MAIN and ticket not in self.ledger.notes:
            state.intent = (ticket, intent)
            self._save_ahead_of_output()
        else:
            self.ledger.write(ticket, name, intent)

    def flush_nowait(self) -> bool:
        """Say whether that was all that `flush` had to do."""
        return self.outlet.send_nowait() and not self.run.store.is_full

    async def flush(self) -> None:
        """Wait until the children, and the store, have taken what is recorded."""
        while self.is_sending:
            await self.change()
        if self.outlet.has_unsent:
            self.is_sending = True
            try:
                await self.outlet.send(self.is_stepped_past)
            finally:
                self.is_sending = False
                self.wake()
        if self.run.store.is_full:
            await self.run.store.make_room()

    async def carry_on(self) -> None:
        """Between two pieces of work: let others run, and stop if no one wants the rest."""
        if self.outlet.is_unheard:
            self.halt(Verdict(Status.CANCELLED))
        await trio.lowlevel.checkpoint()

    # Steering

    def valve_to_change(self) -> ValveState:
        """The valve's state, to change. `save_steering` then acts on it."""
        if self.valve.state is _UNSTEERED:
            self.valve.state = self.run.record.detail.valves[self.id] = ValveState()
        return self.valve.state

    def step(self, count: int) -> None:
        """A call that waits for its next attempt or step counts as one of the messages."""
        self.valve_to_change()
        gated = [call.place for call in self.calls.values() if call.gates and not self.is_trigger]
        self.valve.step(count, self.run.is_paused, gated)
        for wire in self.outlet.wires:
            if self.is_stepped_past(wire):
                wire.inbox.take_waiting_batches()

    def is_stepped_past(self, wire: Wire) -> bool:
        """A child that is held takes nothing, which must not keep steps from being made."""
        child = self.run.nodes[wire.link.target]
        is_held = (self.run.is_paused or child.valve.holds) and not child.is_draining
        return is_held and self.valve.state.until > self.valve.admitted

    @property
    def is_draining(self) -> bool:
        return self.run.is_draining or self.valve.state.stop is not None

    def follow_holds(self) -> None:
        """Act on how the node and its run are now steered."""
        self.clocks.freeze((self.run.is_paused or self.valve.state.paused) and not self.is_draining)
        for wait in self.waits.values():
            wait.follow_pause()
        if self.is_draining:
            self.abandon_waits()
        self.wake()

    def drain(self) -> None:
        if self.is_trigger:
            self.halt(Verdict(Status.STOPPED), let_output_out=True)
        else:
            self.inbox.close()
            self.end_within(self.run.settings.stop.drain_timeout)

    def abandon_waits(self) -> None:
        self.abandons_waits = True
        for scope in self._interruptible:
            scope.cancel()
        for child in self.run.children.values():
            if child.caller is self and not child.is_draining:
                spread_holds(child)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """A wait that a drain, or a failure upstream, gives up."""
        with trio.CancelScope() as scope:
            if self.abandons_waits:
                scope.cancel()
            self._interruptible[scope] = None
            try:
                yield
            finally:
                del self._interruptible[scope]
        if scope.cancelled_caught:
            raise Abandoned

    async def change(self) -> None:
        """Wait for the next `wake`."""
        if self._waiters is None:
            self._waiters = trio.lowlevel.ParkingLot()
        await self._waiters.park()

    def wake(self) -> None:
        if self.is_landing and not self._has_calls_to_land():
            self.is_landing = False
            self._cancel_work()
        if self._waiters is not None:
            self._waiters.unpark_all()
            self._waiters = None

    def _cancel_work(self) -> None:
        if self.scope is not None:
            self.scope.cancel()

    def _has_calls_to_land(self) -> bool:
        calls = self.in_flight.items()
        return any(
            effect == "once" and not context.activity.is_waiting for context, effect in calls
        )

    def log(self, level: str, text: str, stream: str = "STDOUT") -> None:
        self.run.record.log(self.id, level, self.stamper.mask(text), stream)
