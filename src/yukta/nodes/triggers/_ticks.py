"""When a schedule's next tick is due. Times are seconds since 1970, and no clock is read here."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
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
_CORRECTION = 3 * 3600  # A clock that is set back by this much was wrong.
_YEARS_SEARCHED = 50
_SECOND = timedelta(seconds=1)


class Schedule(Protocol):
    @property
    def is_fixed(self) -> bool:
        """Whether it names times of day, as opposed to keeping a pace."""

    def next_tick(self, after: float, origin: float) -> float | None:
        """The first tick later than `after`, of a schedule that began at `origin`, if any."""


def settled_until(schedule: Schedule, after: float, origin: float, now: float) -> float:
    """The time up to which no tick is owed: `after`, unless the clock has gone far back from it.

    Waiting for the clock to reach `after` again keeps a tick from firing twice. That is worth a
    short silence, but neither hours of it nor, for a schedule that keeps a pace, several ticks.
    """
    if after <= now:
        return after
    if after - now >= _CORRECTION:
        return now
    if schedule.is_fixed or (first := schedule.next_tick(now, origin)) is None:
        return after
    second = schedule.next_tick(first, origin)
    return now if second is not None and second <= after else after


@attrs.frozen
class Interval:
    """Ticks at whole periods from the origin, so lateness never adds up."""

    seconds: float
    is_fixed = False

    def next_tick(self, after: float, origin: float) -> float:
        periods = (after - origin) // self.seconds + 1
        due = origin + periods * self.seconds
        # Rounding can place a tick's own time just before that tick.
        return due if due > after else origin + (periods + 1) * self.seconds


class Cron:
    """Ticks at local times. Making one from a malformed expression raises `ValueError`.

    Where the minute or the hour begins with `*`, the schedule keeps its pace through a clock
    change. Any other names fixed times, and each of those fires once: the first time round if the
    clocks repeat it, and as they change if they skip it.

    Five fields are read as cron reads them. Six are read as Spring does: a date must match both the
    day and the weekday, and the weekdays' `*/2` counts from Monday.
    """

    def __init__(self, text: str, zone: tzinfo) -> None:
        fields = _NAMED.get(text.strip().lower(), text).replace("?", "*").split()
        if len(fields) not in (5, 6):
            raise ValueError(
                f"expected five fields, six with seconds first, or one of {', '.join(_NAMED)}"
            )
        *times, month, weekdays = fields if len(fields) == 6 else ["0", *fields]
        weekdays = _ENDS_ON_SUNDAY.sub("-7", weekdays)
        self._dates: str | None = None  # A second expression, which each tick's date must match.
        if len(fields) == 6 and weekdays != "*":
            self._dates, weekdays = f"0 0 * {month} {weekdays.replace('*/', '1-7/')}", "*"
        self._expression = " ".join([*times, month, weekdays])
        self.is_fixed = not any(field.startswith("*") for field in times[1:3])
        self._zone = zone
        try:
            for expression in filter(None, (self._expression, self._dates)):
                CronSim(expression, datetime.fromtimestamp(0, UTC))
        except CronSimError as error:
            raise ValueError(f"has a {str(error).lower()}") from None

    def next_tick(self, after: float, origin: float = 0) -> float | None:
        ticks = self._ticks_from(datetime.fromtimestamp(after, self._zone))
        return next((due for due in map(datetime.timestamp, ticks) if due > after), None)

    def _ticks_from(self, start: datetime) -> Iterator[datetime]:
        if not self.is_fixed:
            return self._matches(start)
        # cronsim has this rule too, but not for an expression with seconds.
        return map(self._first_reached, self._matches(start.replace(tzinfo=None)))

    def _matches(self, start: datetime) -> Iterator[datetime]:
        moments = CronSim(self._expression, start)
        while (moment := next(moments, None)) and moment.year < start.year + _YEARS_SEARCHED:
            if (day := self._first_date_from(moment.date())) is None:
                return
            if day == moment.date():
                yield moment
            else:
                moments = CronSim(
                    self._expression, _last_second_before(day).replace(tzinfo=start.tzinfo)
                )

    def _first_date_from(self, day: date) -> date | None:
        if self._dates is None:
            return day
        return next(map(datetime.date, CronSim(self._dates, _last_second_before(day))), None)

    def _first_reached(self, clock_time: datetime) -> datetime:
        moment = clock_time.replace(tzinfo=self._zone, fold=0)
        while moment != moment.astimezone(UTC).astimezone(self._zone):
            moment = moment.replace(second=0) + timedelta(minutes=1)
        return moment


def _last_second_before(day: date) -> datetime:
    """The last second before it. Where the clocks repeat that second, it is the later one."""
    return (datetime.combine(day, time()) - _SECOND).replace(fold=1)
