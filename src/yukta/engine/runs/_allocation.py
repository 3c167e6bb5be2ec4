"""Who gets a slot or a key, who waits, and who is refused. It runs as one decision of a commit.

Slots go by priority, then to the session with the fewest runs, then to a run that has had one
before, and then by arrival. Keys go by priority and arrival. A child run uses its parent's.
"""

import math
from collections import Counter
from collections.abc import Container
from typing import NamedTuple

from msgspec import MsgspecError, Struct, structs

from yukta.engine.journal import decode_detail
from yukta.graph import Concurrency, OnLimit
from yukta.model import Status
from yukta.settings import ExecutionSettings
from yukta.store import Ownership, RunRow, Stage, Ticket, Tickets

_KEY_HOLDERS = [stage for stage in Stage if stage is not Stage.FOR_KEY]


class Limits(Struct, frozen=True, rename="camel"):
    """Caps on active runs. 0 is no cap."""

    max_concurrent: int
    max_per_workflow: int
    max_per_session: int


NO_LIMITS = Limits(0, 0, 0)


class Arrival(NamedTuple):
    """New runs of one workflow, to be let in all together or not at all."""

    tickets: list[Ticket]
    concurrency: Concurrency | None
    continues: str | None  # Someone has asked for such a run, so it is not skipped.
    may_be_refused: bool


class Refused(NamedTuple):
    reason: str  # For the meters.
    message: str


class Requests(Struct):
    """All that a server asks of admission in one commit."""

    adopted: list[Ticket] = []  # Of runs that are active already, with or without a ticket.
    resting: list[str] = []  # They give back their slots, and keep their keys.
    aborted: list[str] = []  # Likewise, and they want no slot any more.
    leaving: list[str] = []
    ranks: dict[str, float] = {}
    lane_limits: dict[tuple[str, str], int] = {}  # Of workflows that have been saved.
    released: dict[str, float | None] = {}  # Roots that are given up, and when they are due.
    passed_on: dict[str, int] = {}
    due: list[str] = []
    wanted: list[str] = []  # Roots to claim.
    most_due: int = 0  # How many that are due by `time` to claim besides.
    time: float = 0
    trials: list[
        Arrival
    ] = []  # Each is only asked about, as if the run that it continues had left.
    arrivals: list[Arrival] = []


class Answers(NamedTuple):
    claimed: list[tuple[RunRow, Ticket | None]]
    trials: list[Refused | None]
    arrivals: list[Refused | dict[str, Ticket]]  # A run that has no ticket is skipped.
    changed_here: list[Ticket]  # Of live runs that have got a slot, or been displaced.
    next_wake: float


class Allocation:
    """It changes no object that it is given, since a commit may be tried again."""

    def __init__(
        self, tickets: Tickets, ownership: Ownership, limits: Limits, settings: ExecutionSettings
    ) -> None:
        self._tickets, self._ownership = tickets, ownership
        self._limits, self._settings = limits, settings
        self._changed: dict[str, Ticket] = {}

    def answer(self, asked: Requests, live: Container[str]) -> Answers:
        tickets, ownership = self._tickets, self._ownership
        self._adopt(asked.adopted)
        self._rest(asked.resting, {Stage.ACTIVE})
        self._rest(asked.aborted, _KEY_HOLDERS)
        behind = [t for t in tickets.find(asked.aborted).values() if t.stage == Stage.FOR_KEY]
        tickets.remove([ticket.run_id for ticket in behind])
        self._set_lane_limits(asked.lane_limits)
        self._leave(asked.leaving)
        self._rerank(asked.ranks)
        ownership.release(asked.released)
        for root_id, epoch in asked.passed_on.items():
            ownership.pass_on(root_id, epoch)
        ownership.mark_due(asked.due)
        rows = ownership.claim(asked.wanted, asked.time, asked.most_due)
        held = self._resume(rows)
        self._fill_slots()
        claimed = [(row, self._changed.pop(row.id, held.get(row.id))) for row in rows]
        trials = [self._try_out(arrival) for arrival in asked.trials]
        arrivals = [self._let_in(arrival) for arrival in asked.arrivals]
        tickets.save_counts()
        here = {key: ticket for key, ticket in self._changed.items() if key in live}
        ownership.mark_due(self._changed.keys() - here.keys())
        return Answers(claimed, trials, arrivals, [*here.values()], ownership.next_wake())

    # Runs that have been let in

    def _adopt(self, given: list[Ticket]) -> None:
        if not given:
            return
        new = {ticket.run_id: structs.replace(ticket) for ticket in given}
        held, unfinished = self._tickets.find(new), self._tickets.unfinished(new)
        self._tickets.move([t for t in held.values() if t.stage != Stage.ACTIVE], Stage.ACTIVE)
        self._tickets.add([new[key] for key in new if key in unfinished and key not in held])

    def _rest(self, run_ids: list[str], stages: Container[int]) -> None:
        found = [t for t in self._tickets.find(run_ids).values() if t.stage in stages]
        self._tickets.move([ticket for ticket in found if ticket.lane], Stage.IDLE)
        self._tickets.remove([ticket.run_id for ticket in found if not ticket.lane])

    def _set_lane_limits(self, limits: dict[tuple[str, str], int]) -> None:
        for workflow, limit in limits.items():
            if self._tickets.count(Stage.FOR_KEY, workflow):
                for lane in self._tickets.set_lane_limit(workflow, limit):
                    self._hand_out_keys(lane)

    def _leave(self, run_ids: list[str]) -> None:
        lanes = {ticket.lane: None for ticket in self._tickets.remove(run_ids) if ticket.lane}
        for lane in lanes if self._tickets.count(Stage.FOR_KEY) else ():
            self._hand_out_keys(lane)

    def _rerank(self, ranks: dict[str, float]) -> None:
        """Each goes behind its equals."""
        removed = {ticket.run_id: ticket for ticket in self._tickets.remove(ranks)}
        for run_id in filter(removed.__contains__, ranks):
            self._tickets.add([ticket := structs.replace(removed[run_id], rank=ranks[run_id])])
            if ticket.lane:
                self._hand_out_keys(ticket.lane)

    def _resume(self, rows: list[RunRow]) -> dict[str, Ticket]:
        """Queue those that gave their slots back."""
        held = self._tickets.find([row.id for row in rows])
        self._tickets.move([t for t in held.values() if t.stage == Stage.IDLE], Stage.RESUMING)
        new = {
            row.id: Ticket(
                row.id, row.session_id, row.workflow_id, rank=_rank_of(row), stage=Stage.RESUMING
            )
            for row in rows
            if row.id not in held and row.status is not Status.PENDING and self._limits != NO_LIMITS
        }
        self._tickets.add([*new.values()])
        return held | new

    def _hand_out_keys(self, lane: str) -> None:
        """A run that has a key but has not begun gives way to one of a higher priority."""
        tickets = self._tickets
        while first := tickets.first_in(lane, Stage.FOR_KEY):
            if tickets.holders(lane) >= first.lane_limit:
                last = tickets.last_in(lane, Stage.FOR_SLOT)
                if last is None or last.rank <= first.rank:
                    return
                tickets.move([last], Stage.FOR_KEY)
            tickets.move([first], Stage.FOR_SLOT)

    def _fill_slots(self) -> None:
        tickets = self._tickets
        if not (tickets.count(Stage.FOR_SLOT) or tickets.count(Stage.RESUMING)):
            return
        heads = tickets.next_of_each_workflow() if self._free_slots(()) else []
        while heads := [ticket for ticket in heads if self._free_slots(ticket.workflow)]:
            heads.remove(first := min(heads, key=self._precedence))
            tickets.move([first], Stage.ACTIVE)
            self._changed[first.run_id] = first
            if self._free_slots(first.workflow):
                heads += tickets.next_of(first.workflow)

    def _precedence(self, ticket: Ticket) -> tuple[float, int, int, int | None]:
        in_session = self._tickets.count(Stage.ACTIVE, (ticket.session_id,))
        return ticket.rank, in_session, ticket.stage, ticket.arrival

    def _free_slots(self, workflow: tuple[str, ...]) -> float:
        limits = self._limits
        caps = (limits.max_concurrent, limits.max_per_session, limits.max_per_workflow)
        return min(
            _room(cap, self._tickets.count(Stage.ACTIVE, workflow[:depth]))
            for depth, cap in enumerate(caps[: len(workflow) + 1])
        )

    # New runs

    def _try_out(self, arrival: Arrival) -> Refused | None:
        with self._tickets.not_counting(arrival.continues or ""):
            return self._refusal(arrival, *self._place(arrival))

    def _let_in(self, arrival: Arrival) -> Refused | dict[str, Ticket]:
        new, census = self._place(arrival)
        if arrival.may_be_refused and (refused := self._refusal(arrival, new, census)):
            return refused
        self._tickets.add(new)
        cap = arrival.concurrency
        for lane in {t.lane: None for t in new if t.lane and t.stage == Stage.FOR_KEY}:
            if census[lane, Stage.FOR_SLOT]:
                self._hand_out_keys(lane)
            if cap and cap.on_limit is OnLimit.CANCEL_OLDEST and not arrival.continues:
                self._displace_oldest(lane, cap.limit)
        return {ticket.run_id: ticket for ticket in new}

    def _place(self, arrival: Arrival) -> tuple[list[Ticket], Counter[tuple[str, int]]]:
        """The tickets that they would get, and how many their lanes would have at each stage."""
        tickets, cap, workflow = self._tickets, arrival.concurrency, arrival.tickets[0].workflow
        census = tickets.census({ticket.lane for ticket in arrival.tickets if ticket.lane})
        # An aborted run holds its key for the one that continues it, and leaves once that is shown.
        for old in tickets.find([arrival.continues] if arrival.continues else []).values():
            census[old.lane or "", old.stage] -= 1
        free, new = self._free_slots(workflow), []
        for ticket in map(structs.replace, arrival.tickets):
            lane = ticket.lane or ""
            if lane and sum(census[lane, stage] for stage in _KEY_HOLDERS) >= ticket.lane_limit:
                if cap and cap.on_limit is OnLimit.SKIP and not arrival.continues:
                    continue
                ticket.stage = Stage.FOR_KEY
            else:
                ticket.stage, free = Stage.ACTIVE if free > 0 else Stage.FOR_SLOT, free - 1
            census[lane, ticket.stage] += 1
            new.append(ticket)
        return new, census

    def _refusal(
        self, arrival: Arrival, new: list[Ticket], census: Counter[tuple[str, int]]
    ) -> Refused | None:
        settings, count, cap = self._settings, self._tickets.count, arrival.concurrency
        behind = [census[t.lane or "", Stage.FOR_KEY] for t in new if t.stage == Stage.FOR_KEY]
        if behind and cap and cap.on_limit is OnLimit.QUEUE and max(behind) > cap.max_queued:
            why = (
                "Too many runs wait for this concurrency key (the workflow's concurrency.maxQueued)"
            )
            return Refused("key_queue_full", why)
        if not (waiting := sum(ticket.stage == Stage.FOR_SLOT for ticket in new)):
            return None
        if settings.on_limit == "REJECT":
            return Refused("limit", "The limit on active runs is reached; try again later")
        if waiting > settings.queue_capacity - count(Stage.FOR_SLOT):
            return Refused("queue_full", "The queue is full (yukta.execution.queue-capacity)")
        in_workflow = count(Stage.FOR_SLOT, new[0].workflow)
        if waiting > _room(settings.queue_capacity_per_workflow, in_workflow):
            why = "This workflow's queue is full (yukta.execution.queue-capacity-per-workflow)"
            return Refused("workflow_queue_full", why)
        return None

    def _displace_oldest(self, lane: str, limit: int) -> None:
        standing = [ticket for ticket in self._tickets.in_lane(lane) if not ticket.displaced_by]
        standing.sort(key=lambda ticket: ticket.run_id)  # Ids sort by time.
        for old, newer in zip(standing, standing[limit:], strict=False):
            self._tickets.displace(old, by=newer.run_id)
            self._changed[old.run_id] = old


def _rank_of(row: RunRow) -> float:
    try:
        return -float(decode_detail(row.detail).priority)
    except (MsgspecError, RecursionError):  # Whoever loads the run finds it damaged.
        return 0


def _room(limit: int, used: int) -> float:
    return max(0, limit - used) if limit else math.inf
