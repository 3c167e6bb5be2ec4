"""One workflow's schedule, and what is stored of it."""

import trio
from msgspec import Struct, structs

from yukta.model import Node, now
from yukta.nodes import ScheduleOptions, settled_until
from yukta.plugin import COMMON_KEYS, structure_options
from yukta.settings import Settings


class Progress(Struct, frozen=True):
    """How far a schedule has got. Changing this changes the format."""

    trigger: Node
    origin: float  # From which an interval counts.
    after: float  # No tick up to this time is owed.
    ticks: int = 0
    last_tick: float | None = None
    suspended: bool = False


class Schedule:
    """`changed` wakes its task. Another server may have changed what is stored of it."""

    def __init__(
        self, session_id: str, workflow_id: str, progress: Progress, settings: Settings
    ) -> None:
        self.session_id = session_id
        self.workflow_id = workflow_id
        self.name = f"{session_id}/{workflow_id}"
        self.progress = progress
        self.options = _options_of(progress.trigger, settings)
        self.is_armed = True
        self.changed = trio.lowlevel.ParkingLot()
        self._settings = settings

    @property
    def next_tick(self) -> float | None:
        """`None` while it is suspended, and once it has no more ticks."""
        progress, most = self.progress, self.options.max_runs
        if progress.suspended or (most is not None and progress.ticks >= most):
            return None
        return self.options.schedule.next_tick(self.settled_until, progress.origin)

    @property
    def settled_until(self) -> float:
        """Earlier than `progress.after` if the clock has been set back."""
        progress = self.progress
        return settled_until(self.options.schedule, progress.after, progress.origin, now())

    def adopt(self, progress: Progress) -> None:
        if progress.trigger != self.progress.trigger:
            self.options = _options_of(progress.trigger, self._settings)
        self.progress = progress
        self.changed.unpark_all()

    def redefine(self, trigger: Node) -> None:
        """Take a new trigger. If its times differ the schedule restarts, but stays suspended."""
        old, new = self.options, _options_of(trigger, self._settings)
        if (old.cron, old.zone, old.interval_ms) != (new.cron, new.zone, new.interval_ms):
            self.progress = Progress(trigger, now(), now(), suspended=self.progress.suspended)
        else:  # A higher `maxRuns` does not make up for the time at which it had none left.
            after = now() if self.next_tick is None else self.progress.after
            self.progress = structs.replace(self.progress, trigger=trigger, after=after)
        self.options = new


def _options_of(trigger: Node, settings: Settings) -> ScheduleOptions:
    return structure_options(ScheduleOptions, trigger.config, settings, other_keys=COMMON_KEYS)
