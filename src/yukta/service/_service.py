"""What operations work on, and for whom."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import trio

from yukta.engine import Engine, Turns
from yukta.model import now
from yukta.schedules import Scheduler
from yukta.store import RunRow
from yukta.supervisors import Supervision
from yukta.telemetry import Meters

from ._access import Caller
from ._feed import RecentEvents

if TYPE_CHECKING:
    from yukta.remote import Host


class Curfew:
    """Ends all the waits that are made under it, now and from now on."""

    def __init__(self) -> None:
        self.has_begun = False
        self._scopes: set[trio.CancelScope] = set()

    @contextmanager
    def move_on_after(self, seconds: float = math.inf) -> Iterator[trio.CancelScope]:
        with trio.move_on_after(0 if self.has_begun else seconds) as scope:
            self._scopes.add(scope)
            try:
                yield scope
            finally:
                self._scopes.discard(scope)

    def begin(self) -> None:
        self.has_begun = True
        for scope in self._scopes:
            scope.cancel()


class Service:
    """One engine, as its interfaces share it."""

    def __init__(
        self, supervision: Supervision, meters: Meters, schedules: Scheduler, nursery: trio.Nursery
    ) -> None:
        self.engine = supervision.engine
        self.supervision = supervision
        self.meters = meters
        self.schedules = schedules
        self.workers: Sequence[Host] = ()
        self.started_at = now()
        self.events = RecentEvents(supervision.feed, nursery)
        self.edits = Turns()  # By session, from reading the old one to saving the new.
        self.following = Curfew()  # For streams.
        self.waiting = Curfew()  # For callers who wait for a run's end.

    def unfinished_runs(self) -> list[RunRow]:
        return [record.row for record in self.engine.unfinished_runs()]

    async def wind_down(self) -> None:
        """End the streams, let calls in flight land, and then answer those who still wait."""
        self.following.begin()
        await self.engine.wind_down()
        self.waiting.begin()


class Call(NamedTuple):
    """The first argument of every operation."""

    service: Service
    caller: Caller

    @property
    def engine(self) -> Engine:
        return self.service.engine
