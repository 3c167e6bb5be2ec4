"""Who may run now, who waits, and who is refused. A child run uses its parent's slot."""

import math
from bisect import insort
from collections import Counter
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple, NoReturn, Protocol

import trio
from msgspec import Struct

from yukta.engine.journal import RunRecord, Verdict
from yukta.engine.node import Services
from yukta.graph import Concurrency, Graph, OnLimit
from yukta.model import Overloaded, Status


class Applicant(Protocol):
    """A run, as admission sees it."""

    id: str
    record: RunRecord
    graph: Graph
    has_slot: trio.Event

    def halt(self, verdict: Verdict) -> None: ...


class Limits(Struct, frozen=True, rename="camel"):
    """Caps on active runs. 0 is no cap."""

    max_concurrent: int
    max_per_workflow: int
    max_per_session: int


_NO_LIMITS = Limits(0, 0, 0)


class _Lane(NamedTuple):
    """The runs of one workflow that share a concurrency key. Its prefixes name wider groups."""

    session_id: str
    workflow_id: str
    key: str


class _QueueEntry(NamedTuple):
    rank: float  # Lowest first: the priority, negated.
    arrival: int
    run: Applicant


class _Counts:
    """How many runs there are on the server, and in each session, workflow and lane."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, ...], int] = {}

    def of(self, group: tuple[str, ...]) -> int:
        return self._counts.get(group, 0)

    def add(self, lane: _Lane, change: int) -> None:
        for group in ((), lane[:1], lane[:2], lane):
            if total := self._counts.pop(group, 0) + change:
                self._counts[group] = total


class Admission:
    """Slots go by priority, then to the session with the fewest runs, then by arrival."""

    def __init__(self, services: Services) -> None:
        settings = services.settings.execution
        self.limits = Limits(
            settings.max_concurrent,
            settings.max_concurrent_per_workflow,
            settings.max_concurrent_per_session,
        )
        self.rejections = Counter[str]()
        self._services = services
        self._settings = settings
        self._active = _Counts()
        self._waiting = _Counts()
        self._queues: dict[_Lane, list[_QueueEntry]] = {}
        self._places: dict[str, _QueueEntry] = {}
        self._displaceable: dict[_Lane, list[Applicant]] = {}  # Under CANCEL_OLDEST, oldest first.
        self._arrivals = count()

    @property
    def running(self) -> int:
        return self._active.of(())

    @property
    def queued(self) -> int:
        return self._waiting.of(())

    def running_in(self, session_id: str) -> int:
        return self._active.of((session_id,))

    def require_room(self, session_id: str, graph: Graph, keys: Sequence[str]) -> None:
        """Refuse unless every one of these runs, given by concurrency key, can start or wait."""
        workflow, settings, cap = (
            (session_id, graph.workflow.workflow_id),
            self._settings,
            graph.concurrency,
        )
        if self._services.is_closing:
            self._refuse("shutdown", "The server is shutting down")
        wanting, held_by_key = len(keys), 0
        if cap is not None:
            fitting = (
                min(n, self._room_in(_Lane(*workflow, key), cap))
                for key, n in Counter(keys).items()
            )
            wanting = int(sum(fitting))
            held_by_key = len(keys) - wanting if cap.on_limit is OnLimit.QUEUE else 0
        held_by_limits = max(0, wanting - self._free_slots(workflow))
        if held_by_limits and settings.on_limit == "REJECT":
            self._refuse("limit", "The limit on active runs is reached; try again later")
        waiting = held_by_limits + held_by_key
        if not waiting:
            return
        if waiting > max(0, settings.queue_capacity - self.queued):
            self._refuse("queue_full", "The queue is full (yukta.execution.queue-capacity)")
        if waiting > _room(settings.queue_capacity_per_workflow, self._waiting.of(workflow)):
            why = "This workflow's queue is full (yukta.execution.queue-capacity-per-workflow)"
            self._refuse("workflow_queue_full", why)

    def require_room_in_place_of(self, run: Applicant) -> None:
        """Refuse unless a run like this one could start or wait once this one had left."""
        lane, census = _lane(run), self._waiting if self.is_queued(run) else self._active
        census.add(lane, -1)
        try:
            self.require_room(lane.session_id, run.graph, [lane.key])
        finally:
            census.add(lane, +1)

    def enter(self, run: Applicant) -> None:
        """Give a run a slot or a place in the queue. One restored at boot keeps which it had."""
        status, lane, cap = run.record.row.status, _lane(run), run.graph.concurrency
        is_new = status is Status.PENDING
        if cap and cap.on_limit is OnLimit.CANCEL_OLDEST:
            self._displace_oldest(run, lane, cap)
        if cap and is_new and _may_be_skipped(run, cap) and not self._room_in(lane, cap):
            run.record.move(Status.QUEUED)
            run.halt(Verdict(Status.SKIPPED, "The workflow's concurrency limit was reached"))
        elif status is Status.RUNNING or (is_new and self._fits(run, lane)):
            self._grant(run, lane)
            run.record.move(Status.RUNNING)
        else:
            self._enqueue(run, lane)
            run.record.move(Status.QUEUED)

    def leave(self, run: Applicant) -> None:
        lane = _lane(run)
        if run in (displaceable := self._displaceable.get(lane, [])):
            displaceable.remove(run)
            if not displaceable:
                del self._displaceable[lane]
        if run.id in self._places:
            self._dequeue(run, lane)
        elif run.has_slot.is_set():
            self._active.add(lane, -1)
            self.dispatch()

    def is_queued(self, run: Applicant) -> bool:
        return run.id in self._places

    def requeue(self, run: Applicant) -> None:
        """After a change of priority."""
        self._dequeue(run, _lane(run))
        self._enqueue(run, _lane(run))

    def dispatch(self) -> None:
        """Fill every free slot that a queued run fits."""
        while self._queues and not self._services.is_closing:
            heads = [
                (rank, self.running_in(lane.session_id), arrival, run, lane)
                for lane, queue in self._queues.items()
                for rank, arrival, run in queue[:1]
                if self._fits(run, lane)
            ]
            if not heads:
                return
            *_, run, lane = min(heads)
            self._dequeue(run, lane)
            self._grant(run, lane)

    def _fits(self, run: Applicant, lane: _Lane) -> bool:
        cap = run.graph.concurrency
        return self._free_slots(lane[:2]) > 0 and (cap is None or self._active.of(lane) < cap.limit)

    def _free_slots(self, workflow: tuple[str, str]) -> float:
        if self.limits == _NO_LIMITS:
            return math.inf
        return min(
            _room(self.limits.max_concurrent, self._active.of(())),
            _room(self.limits.max_per_session, self._active.of(workflow[:1])),
            _room(self.limits.max_per_workflow, self._active.of(workflow)),
        )

    def _room_in(self, lane: _Lane, cap: Concurrency) -> float:
        return _room(cap.limit, self._active.of(lane) + self._waiting.of(lane))

    def _displace_oldest(self, run: Applicant, lane: _Lane, cap: Concurrency) -> None:
        displaceable = self._displaceable.setdefault(lane, [])
        displaceable.append(run)
        # One that goes on from an older run is not the newer one, so it displaces none.
        while len(displaceable) > cap.limit and not run.record.detail.continued_from:
            displaceable.pop(0).halt(
                Verdict(Status.CANCELLED, f"The newer run {run.id} took its place")
            )

    def _grant(self, run: Applicant, lane: _Lane) -> None:
        self._active.add(lane, +1)
        run.has_slot.set()

    def _enqueue(self, run: Applicant, lane: _Lane) -> None:
        place = self._places[run.id] = _QueueEntry(
            -run.record.detail.priority, next(self._arrivals), run
        )
        insort(self._queues.setdefault(lane, []), place)
        self._waiting.add(lane, +1)

    def _dequeue(self, run: Applicant, lane: _Lane) -> None:
        self._queues[lane].remove(self._places.pop(run.id))
        self._waiting.add(lane, -1)
        if not self._queues[lane]:
            del self._queues[lane]

    def _refuse(self, reason: str, message: str) -> NoReturn:
        self.rejections[reason] += 1
        raise Overloaded(message)


def _lane(run: Applicant) -> _Lane:
    record = run.record
    return _Lane(record.row.session_id, record.row.workflow_id, record.detail.concurrency_key)


def _may_be_skipped(run: Applicant, cap: Concurrency) -> bool:
    """One that goes on from another waits instead, since someone has asked for it."""
    return cap.on_limit is OnLimit.SKIP and run.record.detail.continued_from is None


def _room(limit: int, used: int) -> float:
    return max(0, limit - used) if limit else math.inf
