"""SCHEDULE_TRIGGER."""

from collections.abc import AsyncIterator
from datetime import tzinfo
from typing import Literal
from zoneinfo import ZoneInfo

import attrs

from yukta.model import Json, iso_time, now, quoted
from yukta.plugin import Context, Many, OptionError, Site, option, trigger

from ._at_start import require_sole_starter
from ._ticks import Cron, Interval, Schedule, settled_until


@attrs.define(kw_only=True)
class ScheduleOptions:
    run_per_tick: bool = option(
        False, doc="Start a fresh run at each tick, from the moment the session is applied"
    )
    interval_ms: float | None = option(
        None, above=0, doc="Milliseconds between ticks. The first comes after one period"
    )
    cron: str | None = option(
        None,
        doc="`minute hour day month weekday`, the same with seconds first, or a name such as "
        "`@daily`. If both day and weekday are given, five fields need either one, and six need "
        "both: `0 0 9 1-7 * MON` is the first Monday",
    )
    zone: str | None = option(
        None, doc="The time zone of `cron`, such as `Europe/Oslo`; by default, the server's"
    )
    max_runs: int | None = option(None, above=0, doc="Ticks after which the trigger ends")
    catch_up: Literal["none", "last"] = option(
        "none", doc="With `runPerTick`: `last` starts one run at boot if any tick was missed"
    )
    schedule: Schedule = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        if self.catch_up != "none" and not self.run_per_tick:
            raise OptionError("catchUp", "needs runPerTick")
        if self.interval_ms is not None and self.cron is None:
            self.schedule = Interval(self.interval_ms / 1000)
        elif self.cron is not None and self.interval_ms is None:
            self.schedule = _cron(self.cron, _zone(self.zone))
        else:
            raise OptionError("cron", "give either cron or intervalMs")


def _cron(text: str, zone: tzinfo) -> Cron:
    try:
        cron = Cron(text, zone)
    except ValueError as error:
        raise OptionError("cron", str(error)) from error
    if cron.next_tick(now()) is None:
        raise OptionError("cron", "never fires")
    return cron


def _zone(name: str | None) -> tzinfo:
    if name is None:
        from tzlocal import get_localzone

        return get_localzone()
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise OptionError("zone", f"unknown time zone {quoted(name)}") from None


def _prepare(options: ScheduleOptions, site: Site) -> ScheduleOptions:
    if options.run_per_tick:
        require_sole_starter(site)
    return options


@trigger("SCHEDULE_TRIGGER", options=ScheduleOptions, prepare=_prepare, effect="none", careful=True)
async def schedule_trigger(options: ScheduleOptions, context: Context) -> Json:
    """Emits `{"tick", "firedAt"}` on a schedule.

    With `runPerTick`, which suits most jobs, [each tick is a run](composition.md#schedules) that
    the server starts by itself. A manual start fires one tick at once.

    Without it, all ticks are messages of one run, which lasts until it is stopped or `maxRuns` is
    reached. The count goes on after a restart. Ticks that fall due while the server is down, or
    while the last one is still held up, are left out.

    When the clocks change, a fixed time such as `30 2 * * *` fires once: the first time round if it
    is repeated, and at the moment of the change if it is skipped. A `cron` whose minute or hour
    begins with `*` keeps its pace instead.

    If the server's clock is set back, a fixed time that has fired does not fire again, and any
    other schedule leaves out one tick at most. A clock that goes back three hours or more is taken
    to have been wrong, and every schedule goes on from the new time.
    """
    if options.run_per_tick:
        return {"tick": 1, "firedAt": iso_time(now())} | context.start
    return _ticks(options, context)


async def _ticks(options: ScheduleOptions, context: Context) -> AsyncIterator[Many]:
    origin, last, ticks = context.cursor or [now(), now(), 0]
    # A new cursor also drops a recorded sleep, whose tick may have been missed or be far off.
    yield Many([], cursor=[origin, last, ticks])
    time = now()
    while ticks != options.max_runs:
        after = max(settled_until(options.schedule, last, origin, time), time)
        due = options.schedule.next_tick(after, origin)
        if due is None:
            return
        await context.sleep(due - time)
        if (time := now()) < due:  # The clock was set back meanwhile.
            continue
        last = due
        ticks += 1
        yield Many([{"tick": ticks, "firedAt": iso_time(now())}], cursor=[origin, last, ticks])
        time = now()
