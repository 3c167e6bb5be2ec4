"""When a schedule's next tick is due. Times are seconds since 1970, and no clock is read here."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Protocol

import attrs
from cronsim import CronSim, CronSimError

_NAMED = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_ENDS_ON_SUNDAY = re.compile(r"(?<!SUN)-SUN", re.IGNORECASE)


class Schedule(Protocol):
    def next_tick(self, after: float, origin: float) -> float | None:
        """The first tick later than `after`, of a schedule that began at `origin`, if any."""


@attrs.frozen
class Interval:
    """Ticks at whole periods from the origin, so lateness never adds up."""

    seconds: float

    def next_tick(self, after: float, origin: float) -> float:
        periods = max(0, (after - origin) // self.seconds) + 1
        due = origin + periods * self.seconds
        # Rounding can place a tick's own time just before that tick.
        return due if due > after else origin + (periods + 1) * self.seconds


class Cron:
    """Ticks at local times. Making one from a malformed expression raises `ValueError`.

    Where the minute or the hour begins with `*`, the schedule keeps its pace through a clock
    change. Any other names fixed times, and each of those fires once: the first time round if the
    clocks repeat it, and as they change if they skip it.
    """

    def __init__(self, text: str, zone: tzinfo) -> None:
        fields = _NAMED.get(text.strip().lower(), text).replace("?", "*").split()
        if len(fields) not in (5, 6):
            raise ValueError(
                f"expected five fields, six with seconds first, or one of {', '.join(_NAMED)}"
            )
        *times, weekdays = fields if len(fields) == 6 else ["0", *fields]
        self._expression = " ".join([*times, _ENDS_ON_SUNDAY.sub("-7", weekdays)])
        self._is_fixed = not any(field.startswith("*") for field in times[1:3])
        self._zone = zone
        try:
            CronSim(self._expression, datetime.fromtimestamp(0, UTC))
        except CronSimError as error:
            raise ValueError(f"has a {str(error).lower()}") from None

    def next_tick(self, after: float, origin: float = 0) -> float | None:
        ticks = self._ticks_from(datetime.fromtimestamp(after, self._zone))
        return next((due for due in map(datetime.timestamp, ticks) if due > after), None)

    def _ticks_from(self, start: datetime) -> Iterator[datetime]:
        if not self._is_fixed:
            return CronSim(self._expression, start)
        # cronsim has this rule too, but not for an expression with seconds.
        return map(self._first_reached, CronSim(self._expression, start.replace(tzinfo=None)))

    def _first_reached(self, clock_time: datetime) -> datetime:
        moment = clock_time.replace(tzinfo=self._zone, fold=0)
        while moment != moment.astimezone(UTC).astimezone(self._zone):
            moment = moment.replace(second=0) + timedelta(minutes=1)
        return moment
