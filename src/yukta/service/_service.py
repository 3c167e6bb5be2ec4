"""What operations work on, and for whom."""

from typing import TYPE_CHECKING, NamedTuple

import trio

from yukta.engine import Engine
from yukta.model import now
from yukta.schedules import Scheduler
from yukta.supervisors import Supervision
from yukta.telemetry import Meters

from ._access import Caller
from ._feed import RecentEvents
from ._tallies import Tallies
from ._wait_scope import WaitScope

if TYPE_CHECKING:
    from yukta.remote import Pools


class Service:
    """One engine, as its interfaces share it."""

    def __init__(
        self, supervision: Supervision, meters: Meters, schedules: Scheduler, nursery: trio.Nursery
    ) -> None:
        self.engine = supervision.engine
        self.supervision = supervision
        self.meters = meters
        self.schedules = schedules
        self.pools: Pools | None = None
        self.started_at = now()
        self.events = RecentEvents(supervision, nursery)
        self.tallies = Tallies(supervision)
        self.following = WaitScope()  # For streams.
        self.waiting = WaitScope()  # For callers who wait for a run's end.

    async def wind_down(self) -> None:
        """End the streams, let calls in flight land, and then answer those who still wait."""
        self.following.cancel()
        async with trio.open_nursery() as nursery:
            if self.pools is not None:
                nursery.start_soon(self.pools.wind_down)
            await self.engine.wind_down()
        self.waiting.cancel()


class Invocation(NamedTuple):
    """The first argument of every operation."""

    service: Service
    caller: Caller

    @property
    def engine(self) -> Engine:
        return self.service.engine
