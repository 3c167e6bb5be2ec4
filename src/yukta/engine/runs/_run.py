"""A live run: one nursery, with one child per node.

Runs and their child runs form a tree. A pause or a drain goes down it. Frozen clocks go up, since a
parent must not time out on a child that someone has paused, and so do calls in doubt.
"""

import math
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import NamedTuple, Protocol, Self, TypeAlias

import trio

from yukta.engine.drivers import run_node
from yukta.engine.journal import RESULTS, Doubt, Ledger, Parked, RunRecord, Verdict
from yukta.engine.node import (
    Cause,
    ChildRequest,
    ChildResult,
    Clock,
    ClockGroup,
    LiveNode,
    Services,
    Subscriber,
    reopen_waits,
    timeout_text,
)
from yukta.expressions import Secrets, read_secret
from yukta.graph import Graph
from yukta.model import (
    BadInput,
    ControlState,
    JsonObject,
    Status,
    StopMode,
    reach,
    without_reserved_keys,
)
from yukta.store import retries_through_outages

from ._admission import Admission
from ._directory import Directory
from ._termination import Termination

_CLEANUP_TIME = 5.0
_WITHDRAWN = Verdict(Status.CANCELLED, "The start was refused: the store was away")
_BY_FORCE = list(StopMode)


class IdleRuns(Protocol):
    def watch(self, root: "Run") -> None: ...

    def forget(self, root: "Run") -> None: ...


class Environment(NamedTuple):
    """What every run of one engine is given."""

    services: Services
    directory: "Directory[Run]"
    admission: Admission
    parker: IdleRuns
    run_child: "Callable[[Run, LiveNode, ChildRequest], Awaitable[ChildResult]]"


class Run:
    """Waits for a slot, runs its nodes, and records how it ended. To them it is the `Host`."""

    def __init__(
        self,
        environment: Environment,
        record: RunRecord,
        graph: Graph,
        parent: "Run | None" = None,
        ledgers: Mapping[str, Ledger] | None = None,
    ) -> None:
        self.id = record.id
        self.services = services = environment.services
        self.record = record
        self.graph = graph
        self.parent = parent
        self.caller: LiveNode | None = None  # The parent's node, while it waits for this run.
        self.children: dict[str, Run] = {}
        self.secrets: Secrets = parent.secrets if parent else Secrets()
        self.has_slot = trio.Event()
        self.has_ticket = False
        self.is_starting = False  # Its start may yet be refused, so it stays in this process.
        self.has_begun = False  # Its nodes have tasks.
        self.task: trio.lowlevel.Task | None = None
        self.is_leaving = False
        self.was_parked = False
        self.is_paused = False  # By a command to it, or to a run above it.
        self.is_draining = False  # Likewise.
        self.deadlines = ClockGroup(services.updater)
        # The clocks of the call that waits for this run. A wait for a signal freezes them too.
        self.callers_clocks = ClockGroup(services.updater)
        self.clock: Clock | None = None  # The queue's, and then the deadline's.
        self.open_waits = 0  # Its own, and those below it.
        drain_timeout = services.settings.stop.drain_timeout
        self.termination = Termination(record, drain_timeout, graph.terminal_count)
        self._environment = environment
        self._ledgers = ledgers or {}
        self._nodes: dict[str, LiveNode] | None = None
        self._wake_at: float | None = None  # Once it is leaving.
        self._rests = False  # It gives back its slot as it leaves.
        self._cleanups: set[trio.CancelScope] = set()

    @property
    def nodes(self) -> dict[str, LiveNode]:
        """Made on first use, so that a run which waits in the queue is small."""
        if self._nodes is None:
            vertices, ledgers = self.graph.vertices.items(), self._ledgers
            nodes = self._nodes = {
                name: LiveNode(self, each, ledgers.get(name)) for name, each in vertices
            }
            for node in nodes.values():
                for link in node.vertex.outbound:
                    child = nodes[link.target]
                    node.outbox.subscribers.append(Subscriber(link, child.inbox, child.state))
        return self._nodes

    @cached_property
    def start(self) -> JsonObject:
        return without_reserved_keys(self.record.input.payload)

    # From its start to its end

    def go_live(self) -> Self:
        self._environment.directory.add_live(self)
        if self.parent is not None:
            self.parent.children[self.id] = self
        return self

    def restore(self) -> None:
        """Stand where the journal says that the run stood."""
        if self.record.journal[RESULTS].size:  # Those are not in hand.
            self.record.ending.results = None
        self._count_parked_time()
        if self.record.detail.is_withdrawn:
            self.halt(_WITHDRAWN)
        if failure := self.record.detail.failure:
            self.fail(*failure)
        for node in self.nodes.values():
            for name in self.record.detail.secrets.get(node.id, ()):
                with suppress(BadInput):  # It has been withdrawn since.
                    node.factory.conceal(read_secret(name))
            outputs = [(link, self.nodes[link.source].outbox.feed) for link in node.vertex.inbound]
            # Also for a node that has failed, or the input that a retry wants would seem settled.
            node.inbox.catch_up(outputs, node.ledger.notes, node.valve.state.cut_at)
            if node.state.has_ended:
                node.end(Verdict(node.state.status))
                self.node_ended(node.id)
                continue
            node.state.in_hand = 0  # They will be taken again.
            reopen_waits(node)
            if mode := node.valve.state.stop:
                self.stop_node(node, mode)
        if mode := self.record.detail.stop:
            self.stop(mode)
        self.spread_steering()

    @trio.lowlevel.enable_ki_protection
    async def execute(self) -> None:
        """Run to the end. Only its parent's node can end it from outside; all else suspends it."""
        retries_through_outages.set(True)
        self.task = trio.lowlevel.current_task()
        try:
            if self.record.row.status is Status.QUEUED:
                await self._wait_in_queue()
            elif not (self.parent or self.has_slot.is_set()):
                await self._wait_to_resume()
            if not self.termination.is_halted:
                self.has_begun = True
                limit, option = self._deadline()
                await (self._run_nodes_within(limit, option) if limit else self._run_nodes())
            reach("run.ending")
        except BaseException:
            if self.parent is None:
                self.services.halt()
            self.halt(Verdict(Status.CANCELLED))
            raise
        finally:
            self.task = None
            if not self.is_suspending:
                self.finish()
            elif self.parent is None:
                self._suspend()

    async def _wait_in_queue(self) -> None:
        detail = self.record.detail
        limit = self.services.settings.execution.queue_timeout or math.inf
        with self.clock_named("run", limit, self.deadlines, detail.spent) as self.clock:
            await self._wait_for_slot()
        if self.termination.is_halted:
            return
        if self.has_slot.is_set():
            self.clock, detail.spent = None, 0
            self.record.move(Status.RUNNING)
        else:
            self._environment.admission.rejections["queue_timeout"] += 1
            why = timeout_text("queue wait", limit, "yukta.execution.queue-timeout")
            self.halt(Verdict(Status.TIMED_OUT, why))

    async def _wait_to_resume(self) -> None:
        """No clock counts this time. One whose deadline has passed needs no slot to time out."""
        limit, option = self._deadline()
        if limit and self.record.detail.clocks.get("run", 0) >= limit:
            self.halt(Verdict(Status.TIMED_OUT, timeout_text("run deadline", limit, option)))
            return
        await self._wait_for_slot()

    async def _wait_for_slot(self) -> None:
        self.may_be_idle()
        with trio.CancelScope() as scope:
            self.termination.use_scope(scope)
            await self.has_slot.wait()
        self.termination.is_halted |= scope.cancel_called
        if self._nodes:  # They were restored, and have taken this time for a pause.
            self.spread_steering()

    @property
    def lacks_slot(self) -> bool:
        return self.parent.lacks_slot if self.parent else not self.has_slot.is_set()

    def _deadline(self) -> tuple[float | None, str]:
        """In seconds, and what sets it."""
        if limit := self.graph.workflow.timeout_seconds:
            return limit, "the workflow's timeoutSeconds"
        limit = self.services.settings.session.execution_timeout_seconds
        return limit, "yukta.session.execution-timeout-seconds"

    async def _run_nodes_within(self, limit: float, option: str) -> None:
        spent = max(self.record.detail.spent, *(s.run_spent for s in self.record.states.values()))
        with self.clock_named("run", limit, self.deadlines, spent) as self.clock:
            await self._run_nodes()
            return
        if trio.current_time() < self.termination.ends_by:  # Otherwise a drain ran out first.
            self.halt(Verdict(Status.TIMED_OUT, timeout_text("run deadline", limit, option)))

    async def _run_nodes(self) -> None:
        async with trio.open_nursery() as nursery:
            self.termination.use_scope(nursery.cancel_scope)
            for node in self.nodes.values():
                if not node.state.has_ended:
                    nursery.start_soon(run_node, node, name=node.id)

    def node_ended(self, node_id: str) -> None:
        if self.deadlines.frozen:
            self.spread_steering()
        nodes = self.nodes
        self.termination.node_ended(nodes[node_id], nodes)

    def fail(self, node_id: str, cause: Verdict) -> None:
        self.termination.fail(self.nodes[node_id], cause, self.nodes)

    def halt(self, verdict: Verdict) -> None:
        self.termination.halt(verdict)

    def withdraw(self) -> None:
        """Its caller was refused, and may start another in its place. So it must never act."""
        row, detail = self.record.row, self.record.detail
        row.idempotency_key, detail.continued_from, detail.is_withdrawn = None, None, True
        self.record.save()
        self.halt(_WITHDRAWN)

    def finish(self) -> None:
        for child in list(self.children.values()):  # Restored at boot, and never reached again.
            child.halt(Verdict(Status.CANCELLED))
            child.finish()
        for doubt in [*self.record.detail.repeating.values()]:  # Their repeats did not succeed.
            self.add_doubt(doubt)
        self.termination.finish(self.nodes)
        del self._environment.directory.live[self.id]
        if self.parent is None:
            self._environment.parker.forget(self)
            if self.has_ticket:
                self._environment.admission.leave([self.id])
        else:
            del self.parent.children[self.id]
            if self.deadlines.frozen:
                self.parent.spread_steering()
        for node in self.nodes.values():
            node.inbox.release(self.services.spare_channels)
        self.caller = None
        self._nodes = {}  # They point back here, and a cycle would have to wait for the collector.

    # Leaving this process unfinished

    @property
    def is_suspending(self) -> bool:
        return self.is_leaving or self.services.is_halting

    def may_be_idle(self) -> None:
        if self.parent is not None:
            self.parent.may_be_idle()
        elif not (self.is_leaving or self.record.has_ended):
            self._environment.parker.watch(self)

    def park(self, wake_at: float | None) -> None:
        """For a root whose tree is idle. Unless it is paused, it gives back its slot."""
        members = self.services.store.members
        members.note_uptime(unless_within=1)
        for run in self.family():
            clocks = [*run.deadlines.clocks, *run.callers_clocks.clocks]
            run.record.detail.clocks |= {clock.name: clock.spent for clock in clocks}
            running = sorted(clock.name for clock in clocks if clock.due < math.inf)
            run.record.detail.parked = Parked(members.time_up(), running)
        admission, detail = self._environment.admission, self.record.detail
        settled = sum(state.settled for state in self.record.states.values())
        # One that was woken only to be paused has no more need of a slot than it had before.
        if self.has_begun and self.deadlines.frozen and detail.rested_at != settled:
            admission.keep_slot(self)
        elif self.has_begun:
            self._rests, detail.rested_at = True, settled
        self.hand_over(wake_at)

    def hand_over(self, wake_at: float | None = 0) -> None:
        """Cancel a root's tree where it stands, and give it up for any server to claim."""
        self._wake_at = wake_at
        for run in self.family():
            run.is_leaving = True
        self.termination.halt(None)

    def _suspend(self) -> None:
        """Once no task of the tree is left: save what is only in memory, and let go of it."""
        environment = self._environment
        for run in list(self.family()):
            if run.clock is not None:
                run.record.detail.spent = run.clock.spent
            if run.is_leaving or run.clock is not None:
                run.record.save()
            for node in (run._nodes or {}).values():
                if node.state.status is not Status.PENDING or node.state.settled:
                    node.save_for_replay()
                node.waits.clear()
            del environment.directory.live[run.id]
            run.record.let_go()
            run.caller, run.children, run._nodes = None, {}, {}
        environment.parker.forget(self)
        if self._rests and self.has_ticket:
            environment.admission.rest(self.id)
        if self.is_leaving:
            environment.admission.release(self.id, self._wake_at)

    def _count_parked_time(self) -> None:
        detail = self.record.detail
        if (parked := detail.parked) is not None:
            seconds = max(0, self.services.store.members.time_up() - parked.time)
            for name in parked.running:
                detail.clocks[name] += seconds
        if detail.parked or detail.hold_reasons or detail.refused_by:
            self.was_parked, detail.parked = parked is not None, None
            detail.hold_reasons, detail.refused_by = [], []
            self.record.save()

    def clock_named(
        self, name: str, limit: float, group: ClockGroup, spent: float = 0, reasons: int = 1
    ) -> Clock:
        spent = max(spent, self.record.detail.clocks.pop(name, 0))
        return Clock(limit, group, spent, reasons, name)

    @property
    def earliest_deadline(self) -> float:
        groups = [group for run in self.lineage() for group in (run.deadlines, run.callers_clocks)]
        groups += [node.clocks for run in self.lineage() for node in run.nodes.values()]
        return min((clock.due for group in groups for clock in group.clocks), default=math.inf)

    # Pauses and stops

    def save_steering(self, state: ControlState | None) -> None:
        detail = self.record.detail
        detail.control_state = state or detail.control_state
        detail.spent = self.clock.spent if self.clock else detail.spent
        self.record.announce()
        self.spread_steering()

    def spread_steering(self) -> None:
        """Have every node of this run and of those below it follow the pauses and drains."""
        family = list(self.family())
        for run in family:
            detail, parent, caller = run.record.detail, run.parent, run.caller
            run.is_draining = bool(detail.stop or (caller and caller.abandons_waits))
            is_paused = detail.paused or bool(parent and parent.is_paused)
            run.is_paused = is_paused and not run.is_draining
            for node in run.nodes.values():
                node.follow_steering()
        for run in (*reversed(family), *self.lineage()):
            run._freeze_deadlines()

    def _freeze_deadlines(self) -> None:
        nodes = self.nodes.values()
        at_a_node = any(node.valve.is_holding and not node.state.has_ended for node in nodes)
        below = any(child.deadlines.frozen for child in self.children.values())
        is_paused = not self.is_draining and (self.is_paused or at_a_node or below)
        self.deadlines.freeze(is_paused or self.services.is_closing)
        if is_paused:
            self.may_be_idle()
        self.callers_clocks.freeze(self.deadlines.frozen or self.open_waits > 0)

    def is_holding(self, node_id: str) -> bool:
        node = self.nodes[node_id]
        return (self.is_paused or node.valve.is_holding) and not node.is_draining

    def count_wait(self, change: int) -> None:
        for run in self.lineage():
            run.open_waits += change
            run.callers_clocks.freeze(run.deadlines.frozen or run.open_waits > 0)

    def stop(self, mode: StopMode) -> None:
        """Stop this hard, or harder if it was told to before."""
        detail = self.record.detail
        detail.stop = mode = max(mode, detail.stop or mode, key=_BY_FORCE.index)
        if mode is StopMode.DRAIN and self.record.row.status is not Status.QUEUED:
            self.termination.begin_drain()
            for node in self.nodes.values():
                if node.is_trigger:
                    node.drain()
        else:
            self.halt(Verdict(Status.STOPPED))
        if mode is StopMode.KILL:
            for run in self.family():
                for scope in run._cleanups:
                    scope.cancel()

    def stop_node(self, node: LiveNode, mode: StopMode) -> None:
        valve = node.valve_to_change()
        valve.stop = mode
        if valve.cut_at is None:
            parents = (self.nodes[link.source] for link in node.vertex.inbound)
            valve.cut_at = {parent.id: parent.state.emitted for parent in parents}
        if mode is StopMode.DRAIN:
            node.drain()
        else:
            node.end_early(Cause.HALT, Verdict(Status.STOPPED))

    @contextmanager
    def cleanup(self) -> Iterator[None]:
        with trio.move_on_after(_CLEANUP_TIME, shield=True) as scope:
            if any(run.record.detail.stop is StopMode.KILL for run in self.lineage()):
                scope.cancel()
            self._cleanups.add(scope)
            try:
                yield
            finally:
                self._cleanups.discard(scope)

    # Its tree

    def lineage(self) -> Iterator["Run"]:
        """This run, its parent, and so on."""
        run: Run | None = self
        while run is not None:
            yield run
            run = run.parent

    def family(self) -> Iterator["Run"]:
        """This run and all below it, parents first."""
        yield self
        for child in self.children.values():
            yield from child.family()

    @property
    def root_record(self) -> RunRecord:
        return self.parent.root_record if self.parent else self.record

    async def run_child(self, node_id: str, request: ChildRequest) -> ChildResult:
        return await self._environment.run_child(self, self.nodes[node_id], request)

    def drain_children_of(self, node_id: str) -> None:
        for child in self.children.values():
            if child.caller and child.caller.id == node_id and not child.is_draining:
                child.spread_steering()

    def may_drop_for_drain(self) -> bool:
        # Under a parent that has failed, the message stays in hand for that parent's retry.
        if any(run.caller and run.caller.inbox.is_broken for run in self.lineage()):
            self.halt(Verdict(Status.CANCELLED))
            return False
        if self.caller and self.caller.abandons_waits and not self.record.detail.cut_short:
            self.record.detail.cut_short = True  # So that it does not pass for a success.
            self.record.save()
        return True

    def add_doubt(self, doubt: Doubt) -> None:
        for run in self.lineage():
            if not run.record.has_ended:
                run.record.add_doubts([doubt])

    def resolve_doubts(self, keys: Collection[str]) -> None:
        for run in self.lineage():
            repeating = run.record.detail.repeating
            if [repeating.pop(key) for key in keys if key in repeating]:
                run.record.save()

    @contextmanager
    def showing_blocked(self, node_id: str, why: str) -> Iterator[None]:
        self.record.log(node_id, "ERROR", why)
        for run in self.lineage():
            run.record.detail.hold_reasons.append(why)
            run.record.save()
        try:
            yield
        finally:
            for run in self.lineage():
                run.record.detail.hold_reasons.remove(why)
                run.record.save()


RunDirectory: TypeAlias = Directory[Run]
