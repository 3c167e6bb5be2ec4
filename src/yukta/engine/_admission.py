"""Who may run now, who waits, and who is refused. A child run uses its parent's slot."""

import math
from bisect import insort
from collections import Counter
from itertools import count
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from msgspec import Struct

from yukta.model import Overloaded, Status
from yukta.settings import ExecutionSettings

if TYPE_CHECKING:
    from ._run import Run


class Limits(Struct, frozen=True, rename="camel"):
    """Caps on active runs. 0 is no cap."""

    max_concurrent: int
    max_per_workflow: int
    max_per_session: int


class _Lane(NamedTuple):
    session_id: str
    workflow_id: str


class _Place(NamedTuple):
    rank: float  # Lowest first: the priority, negated.
    arrival: int
    run: "Run"


class Admission:
    """Slots go by priority, then to the session with the fewest runs, then by arrival."""

    def __init__(self, settings: ExecutionSettings) -> None:
        self.limits = Limits(
            settings.max_concurrent,
            settings.max_concurrent_per_workflow,
            settings.max_concurrent_per_session,
        )
        self.running = 0
        self.rejections = Counter[str]()
        self.is_closed = False
        self._settings = settings
        self._active = Counter[_Lane | str]()  # By workflow, and by session.
        self._queues: dict[_Lane, list[_Place]] = {}
        self._places: dict[str, _Place] = {}
        self._arrivals = count()

    @property
    def queued(self) -> int:
        return len(self._places)

    def running_in(self, session_id: str) -> int:
        return self._active[session_id]

    def require_room(self, session_id: str, workflow_id: str, runs: int = 1) -> None:
        """Refuse unless all of that many runs can start or wait."""
        lane, settings = _Lane(session_id, workflow_id), self._settings
        if self.is_closed:
            self._refuse("shutdown", "The server is shutting down")
        must_wait = runs - self._free_slots(lane)
        if must_wait <= 0:
            return
        if settings.on_limit == "REJECT":
            self._refuse("limit", "The limit on active runs is reached; try again later")
        if must_wait > _room(settings.queue_capacity, self.queued):
            self._refuse("queue_full", "The queue is full (yukta.execution.queue-capacity)")
        if must_wait > _room(settings.queue_capacity_per_workflow, len(self._queues.get(lane, ()))):
            self._refuse(
                "workflow_queue_full",
                "This workflow's queue is full (yukta.execution.queue-capacity-per-workflow)",
            )

    def enter(self, run: "Run") -> None:
        """Give a run a slot or a place in the queue. One restored at boot keeps which it had."""
        status = run.record.row.status
        if status is Status.RUNNING or (
            status is Status.PENDING and self._free_slots(_lane(run)) > 0
        ):
            self._grant(run)
            run.record.move(Status.RUNNING)
        else:
            self._enqueue(run)
            run.record.move(Status.QUEUED)

    def leave(self, run: "Run") -> None:
        if run.id in self._places:
            self._dequeue(run)
        elif run.has_slot.is_set():
            self._count(_lane(run), -1)
            self.dispatch()

    def is_queued(self, run: "Run") -> bool:
        return run.id in self._places

    def requeue(self, run: "Run") -> None:
        """After a change of priority."""
        self._dequeue(run)
        self._enqueue(run)

    def dispatch(self) -> None:
        """Fill every free slot that a queued run fits."""
        while self._queues and not self.is_closed:
            heads = [
                (queue[0].rank, self._active[lane.session_id], queue[0].arrival, queue[0].run)
                for lane, queue in self._queues.items()
                if self._free_slots(lane) > 0
            ]
            if not heads:
                return
            *_, run = min(heads)
            self._dequeue(run)
            self._grant(run)

    def _free_slots(self, lane: _Lane) -> float:
        return min(
            _room(self.limits.max_concurrent, self.running),
            _room(self.limits.max_per_workflow, self._active[lane]),
            _room(self.limits.max_per_session, self._active[lane.session_id]),
        )

    def _grant(self, run: "Run") -> None:
        self._count(_lane(run), +1)
        run.has_slot.set()

    def _count(self, lane: _Lane, change: int) -> None:
        self.running += change
        for key in (lane, lane.session_id):
            self._active[key] += change
            if not self._active[key]:
                del self._active[key]

    def _enqueue(self, run: "Run") -> None:
        place = self._places[run.id] = _Place(
            -run.record.detail.priority, next(self._arrivals), run
        )
        insort(self._queues.setdefault(_lane(run), []), place)

    def _dequeue(self, run: "Run") -> None:
        lane = _lane(run)
        self._queues[lane].remove(self._places.pop(run.id))
        if not self._queues[lane]:
            del self._queues[lane]

    def _refuse(self, reason: str, message: str) -> NoReturn:
        self.rejections[reason] += 1
        raise Overloaded(message)


def _lane(run: "Run") -> _Lane:
    return _Lane(run.record.row.session_id, run.record.row.workflow_id)


def _room(limit: int, used: int) -> float:
    return max(0, limit - used) if limit else math.inf
