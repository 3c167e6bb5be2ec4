"""The workflows that start themselves at each tick."""

from yukta.model import iso_time
from yukta.schedules import Schedule

from ._access import Role
from ._operation import Reach, View, operation
from ._service import Invocation


class ArmedSchedule(View, frozen=True, kw_only=True):
    """`nextTick` is null while it is suspended, and once it has reached `maxRuns`."""

    workflow_id: str
    node_id: str
    cron: str | None = None
    zone: str | None = None
    interval_ms: float | None = None
    suspended: bool
    ticks: int
    last_tick: str | None
    next_tick: str | None


@operation(Role.VIEWER, Reach.SESSION)
async def list_schedules(call: Invocation, *, session_id: str) -> list[ArmedSchedule]:
    """List a session's workflows that get a run at each tick, with the next tick of each."""
    return [_shown(schedule) for schedule in await call.service.schedules.of_session(session_id)]


@operation(Role.OPERATOR, Reach.SESSION)
async def suspend_schedule(call: Invocation, *, session_id: str, workflow_id: str) -> ArmedSchedule:
    """Start no more runs until it is resumed. Runs that have started go on."""
    schedules = call.service.schedules
    return _shown(await schedules.set_suspended(session_id, workflow_id, True, call.caller.actor))


@operation(Role.OPERATOR, Reach.SESSION)
async def resume_schedule(call: Invocation, *, session_id: str, workflow_id: str) -> ArmedSchedule:
    """Go on with the next tick. Those that fell due while it was suspended are left out."""
    schedules = call.service.schedules
    return _shown(await schedules.set_suspended(session_id, workflow_id, False, call.caller.actor))


def _shown(schedule: Schedule) -> ArmedSchedule:
    options, progress, due = schedule.options, schedule.progress, schedule.next_tick
    return ArmedSchedule(
        workflow_id=schedule.workflow_id,
        node_id=progress.trigger.node_id,
        cron=options.cron,
        zone=options.zone,
        interval_ms=options.interval_ms,
        suspended=progress.suspended,
        ticks=progress.ticks,
        last_tick=None if progress.last_tick is None else iso_time(progress.last_tick),
        next_tick=None if due is None else iso_time(due),
    )
