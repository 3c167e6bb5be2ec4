"""The rows by which runs hold, and wait for, slots and concurrency keys.

Only a run that some limit applies to has a ticket. A lane is the runs of one workflow that share a
key. Counts are kept beside the tickets, so that no decision takes longer as the queue grows.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, TypeAlias

from msgspec import Struct, structs
from sqlalchemy import (
    Connection,
    Executable,
    bindparam,
    delete,
    func,
    insert,
    literal_column,
    select,
    text,
    update,
)

from ._database import Database
from ._schema import WANTS_A_SLOT, runs, ticket_counts, tickets

WorkflowId: TypeAlias = tuple[str, str]  # With its session's.


class Stage(IntEnum):
    """In each but the last, a run holds its key. The numbers are stored."""

    RESUMING = 0  # It gave its slot back to wait, and now wants one again.
    FOR_SLOT = 1
    ACTIVE = 2
    IDLE = 3
    FOR_KEY = 4


class Ticket(Struct):
    """The columns of `tickets`, in order."""

    run_id: str
    session_id: str
    workflow_id: str
    lane: str | None = None
    lane_limit: int = 0
    rank: float = 0  # Lowest first: the priority, negated.
    stage: int = Stage.ACTIVE
    displaced_by: str | None = None
    arrival: int | None = None

    @property
    def workflow(self) -> WorkflowId:
        return self.session_id, self.workflow_id


_NAMED = tickets.c.run_id.in_(bindparam("ids", expanding=True))
_FIND = select(tickets).where(_NAMED)
_REMOVE = delete(tickets).where(_NAMED).returning(*tickets.c)
_ADD = insert(tickets)
_CHANGE = update(tickets).where(tickets.c.run_id == bindparam("run"))
_UNFINISHED = select(runs.c.id).where(
    runs.c.id.in_(bindparam("ids", expanding=True)), runs.c.ended_at.is_(None)
)

_IN_LANE = select(tickets).where(tickets.c.lane == bindparam("lane"))
_AT_STAGE = _IN_LANE.where(tickets.c.stage == bindparam("stage")).limit(1)
_FIRST = _AT_STAGE.order_by(tickets.c.rank, tickets.c.arrival)
_LAST = _AT_STAGE.order_by(tickets.c.rank.desc(), tickets.c.arrival.desc())
_HOLDS_KEY = tickets.c.stage < Stage.FOR_KEY
_HOLDERS = select(func.count()).where(tickets.c.lane == bindparam("lane"), _HOLDS_KEY)
_CENSUS = (
    select(tickets.c.lane, tickets.c.stage, func.count())
    .where(tickets.c.lane.in_(bindparam("lanes", expanding=True)))
    .group_by(tickets.c.lane, tickets.c.stage)
)

_COUNTS = select(ticket_counts)
_ADD_COUNT = insert(ticket_counts)
_OWN_COUNT = [column == bindparam(f"own_{column.name}") for column in ticket_counts.primary_key]
_SET_COUNT = update(ticket_counts).where(*_OWN_COUNT)
_REMOVE_COUNT = delete(ticket_counts).where(*_OWN_COUNT)


def _next_for_slot(session_id: Any, workflow_id: Any) -> Any:
    queued = tickets.alias("queued")
    return (
        select(queued.c.arrival)
        .where(queued.c.session_id == session_id, queued.c.workflow_id == workflow_id)
        .where(text(f"queued.{WANTS_A_SLOT}"))
        .order_by(queued.c.rank, queued.c.stage, queued.c.arrival)
        .limit(literal_column("1"))
        .scalar_subquery()
    )


_NEXT = select(tickets).where(
    tickets.c.arrival == _next_for_slot(bindparam("session_id"), bindparam("workflow_id"))
)
_ALL_NEXT = select(tickets).where(
    tickets.c.arrival.in_(
        select(_next_for_slot(ticket_counts.c.session_id, ticket_counts.c.workflow_id)).where(
            ticket_counts.c.stage < Stage.ACTIVE
        )
    )
)


class Tickets:
    """For one decision, which ends with `save_counts`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._stored = {tuple(key): count for *key, count in connection.execute(_COUNTS)}
        self._counts = Counter(self._stored)
        self._totals = Counter[tuple[tuple[str, ...], int]]()
        for (*workflow, stage), count in self._stored.items():
            self._add_to_totals(tuple(workflow), stage, count)

    def count(self, stage: Stage, group: tuple[str, ...] = ()) -> int:
        """In all, in a session, or in a workflow."""
        return self._totals[group, stage]

    def find(self, run_ids: Collection[str]) -> dict[str, Ticket]:
        found = self._fetch(_FIND, ids=[*run_ids]) if run_ids and self._totals else []
        return {ticket.run_id: ticket for ticket in found}

    @contextmanager
    def not_counting(self, run_id: str) -> Iterator[None]:
        found = self.find([run_id]).values()
        for ticket in found:
            self._count(ticket, -1)
        yield
        for ticket in found:
            self._count(ticket, +1)

    def unfinished(self, run_ids: Collection[str]) -> set[str]:
        return set(self._connection.scalars(_UNFINISHED, {"ids": [*run_ids]}))

    def add(self, new: Collection[Ticket]) -> None:
        """They arrive in this order."""
        rows = [structs.asdict(ticket) for ticket in new]
        for ticket, row in zip(new, rows, strict=True):
            del row["arrival"]
            self._count(ticket, +1)
        if rows:
            self._connection.execute(_ADD, rows)

    def remove(self, run_ids: Collection[str]) -> list[Ticket]:
        removed = self._fetch(_REMOVE, ids=[*run_ids]) if run_ids else []
        for ticket in removed:
            self._count(ticket, -1)
        return removed

    def move(self, moved: Iterable[Ticket], stage: Stage) -> None:
        rows = []
        for ticket in moved:
            self._count(ticket, -1)
            ticket.stage = stage
            self._count(ticket, +1)
            rows.append({"run": ticket.run_id, "stage": stage})
        if rows:
            self._connection.execute(_CHANGE, rows)

    def displace(self, ticket: Ticket, by: str) -> None:
        ticket.displaced_by = by
        self._connection.execute(_CHANGE, {"run": ticket.run_id, "displaced_by": by})

    def set_lane_limit(self, workflow: WorkflowId, limit: int) -> list[str]:
        """For those that wait for a key. Returns the lanes in which that changed anything."""
        prefix = "/".join(workflow)
        change = update(tickets).values(lane_limit=limit).returning(tickets.c.lane)
        change = change.where(tickets.c.lane > f"{prefix}/", tickets.c.lane < f"{prefix}0")
        change = change.where(tickets.c.stage == Stage.FOR_KEY, tickets.c.lane_limit != limit)
        return sorted(set(self._connection.scalars(change)))

    def census(self, lanes: Collection[str]) -> Counter[tuple[str, int]]:
        """How many each lane has at each stage."""
        rows = self._connection.execute(_CENSUS, {"lanes": [*lanes]}) if lanes else ()
        return Counter({(lane, stage): count for lane, stage, count in rows})

    def holders(self, lane: str) -> int:
        return self._connection.scalar(_HOLDERS, {"lane": lane}) or 0

    def in_lane(self, lane: str) -> list[Ticket]:
        return self._fetch(_IN_LANE, lane=lane)

    def first_in(self, lane: str, stage: Stage) -> Ticket | None:
        return next(iter(self._fetch(_FIRST, lane=lane, stage=stage)), None)

    def last_in(self, lane: str, stage: Stage) -> Ticket | None:
        return next(iter(self._fetch(_LAST, lane=lane, stage=stage)), None)

    def next_of_each_workflow(self) -> list[Ticket]:
        self.save_counts()
        return self._fetch(_ALL_NEXT)

    def next_of(self, workflow: WorkflowId) -> list[Ticket]:
        """The one that is first in line for a slot, if any is."""
        return self._fetch(_NEXT, session_id=workflow[0], workflow_id=workflow[1])

    def save_counts(self) -> None:
        names = ticket_counts.primary_key.columns.keys()
        for key, count in self._counts.items():
            if (stored := self._stored.get(key, 0)) == count:
                continue
            row = dict(zip(names, key, strict=True))
            own = {f"own_{name}": value for name, value in row.items()}
            if not stored:
                self._connection.execute(_ADD_COUNT, {**row, "count": count})
            elif count:
                self._connection.execute(_SET_COUNT, {**own, "count": count})
            else:
                self._connection.execute(_REMOVE_COUNT, own)
        self._stored = dict(self._counts)

    def _count(self, ticket: Ticket, change: int) -> None:
        self._counts[*ticket.workflow, int(ticket.stage)] += change
        self._add_to_totals(ticket.workflow, ticket.stage, change)

    def _add_to_totals(self, workflow: tuple[str, ...], stage: int, change: int) -> None:
        for group in ((), workflow[:1], workflow):
            self._totals[group, stage] += change

    def _fetch(self, query: Executable, **given: object) -> list[Ticket]:
        return [Ticket(*row) for row in self._connection.execute(query, given)]


class Queue:
    """What readers may ask of the tickets."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def ticket_of(self, run_id: str) -> Ticket | None:
        rows = await self._database.fetch(_FIND, {"ids": [run_id]})
        return Ticket(*rows[0]) if rows else None

    async def key_holders(self, lane: str, limit: int) -> list[tuple[str, str | None]]:
        """The ids and statuses of the runs that hold a lane's key, those that have ended first."""
        query = (
            select(runs.c.id, runs.c.status)
            .join_from(tickets, runs, runs.c.id == tickets.c.run_id)
            .where(tickets.c.lane == lane, _HOLDS_KEY)
            .order_by(runs.c.ended_at.is_(None), tickets.c.arrival)
        )
        return [(row.id, row.status) for row in await self._database.fetch(query.limit(limit))]

    async def run_ids_of(self, session_id: str) -> list[str]:
        query = select(tickets.c.run_id).where(tickets.c.session_id == session_id)
        return [row.run_id for row in await self._database.fetch(query)]

    async def length(self) -> int:
        """How many runs wait for a slot or a key."""
        waiting = ticket_counts.c.stage.not_in([Stage.ACTIVE, Stage.IDLE])
        rows = await self._database.fetch(select(func.sum(ticket_counts.c["count"])).where(waiting))
        return int(rows[0][0] or 0)
