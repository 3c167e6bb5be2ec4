"""Tools for the workflows that start themselves at each tick."""

from enum import StrEnum

from yukta import service
from yukta.service import ArmedSchedule, Invocation, View

from ._tool import SessionId, WorkflowId, tool


class ScheduleAction(StrEnum):
    SUSPEND = "SUSPEND"
    RESUME = "RESUME"


class ScheduleList(View, frozen=True, kw_only=True):
    schedules: list[ArmedSchedule]


@tool(service.list_schedules)
async def list_schedules(call: Invocation, *, session_id: SessionId) -> ScheduleList:
    """List the workflows whose SCHEDULE_TRIGGER has `runPerTick`, with the next tick of each."""
    return ScheduleList(schedules=await service.list_schedules(call, session_id=session_id))


@tool(service.suspend_schedule, "destroys", runs_nodes=True)
async def control_schedule(
    call: Invocation, *, session_id: SessionId, workflow_id: WorkflowId, action: ScheduleAction
) -> ArmedSchedule:
    """Suspend or resume a schedule. Ticks that fall due in between are never made up."""
    act = service.suspend_schedule if action is ScheduleAction.SUSPEND else service.resume_schedule
    return await act(call, session_id=session_id, workflow_id=workflow_id)
