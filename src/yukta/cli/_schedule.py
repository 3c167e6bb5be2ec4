"""`yukta schedule`."""

import click

from ._command import Group, report
from ._remote import connect, report_list, session_argument, workflow_argument

_COLUMNS = {
    "WORKFLOW": "workflowId",
    "CRON": "cron",
    "INTERVAL MS": "intervalMs",
    "SUSPENDED": "suspended",
    "TICKS": "ticks",
    "LAST TICK": "lastTick",
    "NEXT TICK": "nextTick",
}


@click.group(cls=Group)
def schedule() -> None:
    """List, suspend and resume the workflows that get a run at each tick.

    \b
    Example:
      yukta schedule suspend catalogue import
    """


@schedule.command("list")
@session_argument
def list_schedules(session_id: str) -> None:
    """List a session's schedules, with the next tick of each."""
    schedules = connect().schedules(session_id)
    report_list(schedules, _COLUMNS, "No workflow has a SCHEDULE_TRIGGER with runPerTick.")


@schedule.command()
@session_argument
@workflow_argument
def suspend(session_id: str, workflow_id: str) -> None:
    """Start no more runs. Those that have started go on."""
    suspended = connect().suspend_schedule(session_id, workflow_id)
    report(f"Schedule suspended: {workflow_id}", suspended)


@schedule.command()
@session_argument
@workflow_argument
def resume(session_id: str, workflow_id: str) -> None:
    """Go on with the next tick."""
    armed = connect().resume_schedule(session_id, workflow_id)
    report(f"Schedule resumed. Next tick: {armed['nextTick'] or 'none'}", armed)
