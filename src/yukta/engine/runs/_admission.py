"""This server's side of admission: it gathers requests for each commit, and acts on the answers.

The store decides, so limits and keys hold across servers. A run that no limit applies to has no
ticket, and costs no decision.
"""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import NoReturn, Protocol

import msgspec
import trio
from sqlalchemy import Connection

from yukta.engine.journal import RunRecord, Verdict
from yukta.engine.node import Services
from yukta.graph import Graph
from yukta.model import Overloaded, Session, Status, now
from yukta.store import Commit, Decision, Ownership, RunRow, Stage, Ticket, Tickets

from ._allocation import NO_LIMITS, Allocation, Answers, Arrival, Limits, Refused, Requests

_LIMITS = ("server", "limits")


class Applicant(Protocol):
    """A run, as admission sees it."""

    id: str
    record: RunRecord
    graph: Graph
    has_slot: trio.Event
    has_ticket: bool
    is_leaving: bool

    def halt(self, verdict: Verdict) -> None: ...


class Admission:
    """`on_next_wake` is told after each decision when a run that is not live is next due."""

    def __init__(self, services: Services, live: Mapping[str, Applicant]) -> None:
        settings = services.settings.execution
        self.limits = Limits(
            settings.max_concurrent,
            settings.max_concurrent_per_workflow,
            settings.max_concurrent_per_session,
        )
        self.is_limited = self.limits != NO_LIMITS
        self.rejections = Counter[str]()
        self.on_next_wake: Callable[[float], None] = lambda time: None
        self._services, self._store, self._live = services, services.store, live
        self._pending: tuple[Commit, Requests, Decision[Answers]] | None = None
        self._store.members.listeners["limits"].append(self.load_limits)

    @property
    def running(self) -> int:
        """The runs in this process that hold a slot."""
        return sum(run.has_slot.is_set() for run in self._live.values())

    # Limits

    async def load_limits(self, _: str = "") -> None:
        """Limits that were set by a command win over the settings."""
        if stored := await self._store.entries.get(*_LIMITS):
            self._use(msgspec.convert(stored, Limits))

    async def set_limits(self, limits: Limits) -> None:
        self._store.entries.put(*_LIMITS, limits)
        self._use(limits)
        await self._store.members.announce("limits")

    @asynccontextmanager
    async def following(self, session_id: str, session: Session | None) -> AsyncIterator[None]:
        """Once the block has saved a session, its limits on keys hold for the runs that wait."""
        yield
        for workflow_id, workflow in session.workflows.items() if session else ():
            if (limit := str((workflow.concurrency or {}).get("limit"))).isdecimal():
                self._requests().lane_limits[session_id, workflow_id] = int(limit)

    def _use(self, limits: Limits) -> None:
        self.limits, self.is_limited = limits, limits != NO_LIMITS
        self._requests()  # A higher limit frees slots.
        for run in self._live.values() if self.is_limited else ():
            if run.has_slot.is_set() and not run.has_ticket:
                self._adopt(run)

    # New runs

    def require_open(self) -> None:
        if self._services.is_closing:
            self._refuse(Refused("shutdown", "The server is shutting down"))

    def applies_to(self, runs: Sequence[Applicant]) -> bool:
        return self.is_limited or any(run.graph.concurrency for run in runs)

    async def let_in(self, runs: Sequence[Applicant], may_be_refused: bool) -> set[str]:
        """Give each a slot or a place in a queue, or raise `Overloaded`. Returns those to skip.

        They are stored first, hidden, so that after a crash their tickets are found and freed.
        """
        for run in runs:
            run.record.save()
        cap, continues = runs[0].graph.concurrency, runs[0].record.detail.continued_from
        arrivals = self._requests().arrivals
        arrivals.append(Arrival([*map(_ticket_for, runs)], cap, continues, may_be_refused))
        place = len(arrivals) - 1
        if isinstance(answer := (await self._answers()).arrivals[place], Refused):
            self._refuse(answer)
        for run in runs:
            if run.id in answer:
                self.follow(run, answer[run.id])
        return {run.id for run in runs} - answer.keys()

    async def require_room_in_place_of(self, run: Applicant) -> None:
        """Refuse unless a run like this one could start or wait once this one had left."""
        if self.applies_to([run]):
            trials = self._requests().trials
            trials.append(Arrival([_ticket_for(run)], run.graph.concurrency, run.id, True))
            place = len(trials) - 1
            if refused := (await self._answers()).trials[place]:
                self._refuse(refused)
        self.require_open()

    # Runs that have been let in

    def follow(self, run: Applicant, ticket: Ticket | None) -> None:
        """Act on what its ticket says. With none, it needs no slot but counts toward any limit."""
        if ticket is None:
            run.has_slot.set()
            if self.is_limited and not run.has_ticket:
                self._adopt(run)
            return
        run.has_ticket = True
        if ticket.displaced_by:
            run.halt(
                Verdict(Status.CANCELLED, f"The newer run {ticket.displaced_by} took its place")
            )
        elif ticket.stage == Stage.ACTIVE:
            run.has_slot.set()

    def set_priority(self, run: Applicant) -> None:
        ranks = self._requests().ranks
        ranks.pop(run.id, None)
        ranks[run.id] = -run.record.detail.priority

    def leave(self, run_ids: Iterable[str]) -> None:
        self._requests().leaving.extend(run_ids)

    def rest(self, run_id: str) -> None:
        """Give back its slot, and keep its key."""
        self._requests().resting.append(run_id)

    def hold_key(self, run_id: str) -> None:
        """For a run that was aborted, until it is resolved."""
        self._requests().aborted.append(run_id)

    def keep_slot(self, run: Applicant) -> None:
        """While it is parked, so that it counts toward a limit that is set meanwhile."""
        if not run.has_ticket:
            self._adopt(run)

    # Ownership, which changes in the same decision as the tickets

    async def claim(
        self, wanted: Iterable[str], most_due: int
    ) -> list[tuple[RunRow, Ticket | None]]:
        """Those of the `wanted` roots that no other server has, and some that are due."""
        requests = self._requests()
        requests.wanted, requests.most_due, requests.time = [*wanted], most_due, now()
        return (await self._answers()).claimed

    def release(self, root_id: str, wake_at: float | None) -> None:
        self._requests().released[root_id] = wake_at

    def pass_on(self, root_id: str, epoch: int) -> None:
        self._requests().passed_on[root_id] = epoch

    def mark_due(self, root_id: str) -> None:
        self._requests().due.append(root_id)

    def _adopt(self, run: Applicant) -> None:
        run.has_ticket = True
        self._requests().adopted.append(_ticket_for(run))

    def _requests(self) -> Requests:
        store = self._store
        if self._pending is None or self._pending[0] is not store.pending:
            requests = Requests()
            decision = store.decide(partial(self._decide, requests), self._act_on)
            self._pending = store.pending, requests, decision
        return self._pending[1]

    async def _answers(self) -> Answers:
        assert self._pending is not None
        decision = self._pending[2]
        await self._store.confirm_decisions()
        return decision.result

    def _decide(self, requests: Requests, connection: Connection) -> Answers:
        """On the writer's thread. `_act_on` makes up for a run that has left since it looked."""
        ownership = Ownership(connection, self._store.members.me.epoch)
        settings = self._services.settings.execution
        allocation = Allocation(Tickets(connection), ownership, self.limits, settings)
        return allocation.answer(requests, self._live)

    def _act_on(self, answers: Answers) -> None:
        for ticket in answers.changed_here:
            if (run := self._live.get(ticket.run_id)) and not run.is_leaving:
                self.follow(run, ticket)
            else:
                self.mark_due(ticket.run_id)
        self.on_next_wake(answers.next_wake)

    def _refuse(self, refused: Refused) -> NoReturn:
        self.rejections[refused.reason] += 1
        raise Overloaded(refused.message)


def _ticket_for(run: Applicant) -> Ticket:
    row, detail, cap = run.record.row, run.record.detail, run.graph.concurrency
    lane = f"{row.session_id}/{row.workflow_id}/{detail.concurrency_key}" if cap else None
    limit = cap.limit if cap else 0
    return Ticket(row.id, row.session_id, row.workflow_id, lane, limit, -detail.priority)
