"""The schedules of one engine, with a task for each.

A schedule is stored in the same commit as its session, and a tick in the same commit as its run.
So after a crash either both exist or neither does, and no tick is started twice.
"""

import logging
import math
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import msgspec
import trio
from msgspec.structs import replace

from yukta.commands import ResumeSchedule, ScheduleCommand, SuspendSchedule
from yukta.engine import SCHEDULER, Engine
from yukta.model import (
    Invalid,
    Node,
    NotFound,
    Overloaded,
    Refusal,
    Session,
    Unavailable,
    iso_time,
    now,
)
from yukta.nodes import runs_per_tick
from yukta.store import retries_through_outages

from ._schedule import Progress, Schedule

_SPACE = "schedules"
_INDEX = ("server", "schedules")
_LONGEST_SLEEP = 60.0  # The wall clock can be set, and goes on while the machine sleeps.
_RETRY_DELAY = 1.0

log = logging.getLogger("yukta.schedules")


class Scheduler:
    """Follows the catalogue, so a session's schedules are always those of its current version."""

    def __init__(self, engine: Engine, nursery: trio.Nursery) -> None:
        self._engine = engine
        self._store = engine.store
        self._nursery = nursery
        self._armed = defaultdict[str, dict[str, Schedule]](dict)  # By session and workflow.
        self._restored = trio.Event()
        self._early_changes: dict[str, Session | None] = {}  # Made as a standby was taking over.
        engine.control.server_commands |= {
            SuspendSchedule: self._apply_command,
            ResumeSchedule: self._apply_command,
        }

    async def of_session(self, session_id: str) -> list[Schedule]:
        """The session's schedules, read from the store so that a standby can answer too."""
        triggers = _triggers_of(await self._engine.catalogue.session(session_id))
        await self._store.confirm()
        found = [await self._load(session_id, workflow_id) for workflow_id in triggers]
        return list(filter(None, found))

    async def set_suspended(
        self, session_id: str, workflow_id: str, suspended: bool, actor: str | None = None
    ) -> Schedule:
        kind = SuspendSchedule if suspended else ResumeSchedule
        await self._engine.control.send(SCHEDULER, kind(session_id, workflow_id), actor)
        return await self._armed_one(session_id, workflow_id)

    async def _apply_command(self, command: ScheduleCommand) -> None:
        schedule = await self._armed_one(command.session_id, command.workflow_id)
        suspended = isinstance(command, SuspendSchedule)
        async with schedule.lock:
            if (old := schedule.progress).suspended != suspended:
                self._save(schedule, replace(old, suspended=suspended, after=max(old.after, now())))

    async def _armed_one(self, session_id: str, workflow_id: str) -> Schedule:
        await self._restored.wait()
        schedule = self._armed.get(session_id, {}).get(workflow_id)
        if schedule is None:
            # This raises if the workflow is unknown.
            await self._engine.catalogue.current(session_id, workflow_id)
            raise NotFound(f"The workflow {workflow_id} has no SCHEDULE_TRIGGER with runPerTick")
        return schedule

    async def restore(self) -> None:
        """Arm what is stored, once this engine leads."""
        await self._engine.leading.wait()
        for session_id, workflow_id in await self._store.entries.get(*_INDEX) or ():
            if schedule := await self._load(session_id, workflow_id):
                self._arm(schedule)
                if schedule.options.catch_up == "none" and (schedule.next_tick or math.inf) < now():
                    self._save(schedule, replace(schedule.progress, after=now()))
        self._restored.set()
        for change in self._early_changes.items():
            self.follow(*change)

    def follow(self, session_id: str, session: Session | None) -> None:
        """Arm, change and disarm, as the session is saved or deleted."""
        if not self._restored.is_set():
            self._early_changes[session_id] = session
            return
        before = dict(self._armed.get(session_id, {}))
        triggers = _triggers_of(session) if session else {}
        for workflow_id, schedule in before.items():
            if workflow_id not in triggers:
                self._disarm(schedule)
        for workflow_id, trigger in triggers.items():
            if workflow_id in before:
                (schedule := before[workflow_id]).redefine(trigger)
            else:
                fresh = Progress(trigger, now(), now())
                self._arm(
                    schedule := Schedule(session_id, workflow_id, fresh, self._engine.settings)
                )
            self._save(schedule, schedule.progress)
        if before.keys() != triggers.keys():
            index = [(name, each) for name, armed in self._armed.items() for each in armed]
            self._store.entries.put(*_INDEX, index)

    async def _load(self, session_id: str, workflow_id: str) -> Schedule | None:
        stored = await self._store.entries.get(_SPACE, f"{session_id}/{workflow_id}")
        try:
            progress = msgspec.convert(stored, Progress)
            return Schedule(session_id, workflow_id, progress, self._engine.settings)
        except (Invalid, msgspec.ValidationError) as error:
            log.error("Apply %s again to arm its workflow %s: %s", session_id, workflow_id, error)
            return None

    def _arm(self, schedule: Schedule) -> None:
        self._armed[schedule.session_id][schedule.workflow_id] = schedule
        self._nursery.start_soon(self._run_schedule, schedule, name=schedule.name)

    def _disarm(self, schedule: Schedule) -> None:
        armed = self._armed[schedule.session_id]
        del armed[schedule.workflow_id]
        if not armed:
            del self._armed[schedule.session_id]
        schedule.is_armed = False
        schedule.changed.unpark_all()
        self._store.entries.put(_SPACE, schedule.name, None)

    def _save(self, schedule: Schedule, progress: Progress) -> None:
        if schedule.is_armed:
            schedule.progress = progress
            schedule.changed.unpark_all()
            self._store.entries.put(_SPACE, schedule.name, progress)

    async def _run_schedule(self, schedule: Schedule) -> None:
        while schedule.is_armed and not self._engine.is_closing:
            if (after := schedule.settled_until) < schedule.progress.after:
                log.warning("The clock was set back, so %s goes on from now", schedule.name)
                self._save(schedule, replace(schedule.progress, after=after))
            due = schedule.next_tick
            if due is None or due > now():
                wait = math.inf if due is None else min(due - now(), _LONGEST_SLEEP)
                with trio.move_on_after(max(0, wait)):
                    await schedule.changed.park()
                continue
            try:
                async with schedule.lock:
                    if schedule.is_armed and schedule.next_tick == due:
                        await self._fire(schedule)
            except (Overloaded, Unavailable):
                await trio.sleep(_RETRY_DELAY)

    async def _fire(self, schedule: Schedule) -> None:
        """Ticks that have fallen due meanwhile count as this one."""
        before, time = schedule.progress, now()
        fired = replace(before, after=time, ticks=before.ticks + 1, last_tick=time)

        def move(old: Progress, new: Progress) -> None:
            if schedule.progress.origin == old.origin:  # Unless it has started afresh meanwhile.
                self._save(schedule, replace(new, trigger=schedule.progress.trigger))

        try:
            await self._engine.start(
                schedule.session_id,
                schedule.workflow_id,
                {"tick": fired.ticks, "firedAt": iso_time(time)},
                in_same_commit=partial(move, before, fired),
            )
        except (Overloaded, Unavailable):
            if schedule.progress.ticks == fired.ticks:  # Its run was cancelled before it could act.
                move(fired, before)
            raise
        except Refusal as refusal:
            log.error("The schedule %s could not start its run: %s", schedule.name, refusal)
            move(before, replace(before, after=time))


def _triggers_of(session: Session) -> dict[str, Node]:
    return {
        workflow_id: node
        for workflow_id, workflow in session.workflows.items()
        for node in filter(runs_per_tick, workflow.nodes)
    }


async def _restore_through_outages(scheduler: Scheduler) -> None:
    retries_through_outages.set(True)
    await scheduler.restore()


@asynccontextmanager
async def scheduling(engine: Engine) -> AsyncIterator[Scheduler]:
    """Within this block the engine's schedules fire. Enter it before any session is applied."""
    async with trio.open_nursery() as nursery:
        scheduler = Scheduler(engine, nursery)
        if engine.leading.is_set():
            await scheduler.restore()
        else:
            nursery.start_soon(_restore_through_outages, scheduler)
        engine.catalogue.observers.append(scheduler.follow)
        try:
            yield scheduler
        finally:
            engine.catalogue.observers.remove(scheduler.follow)
        nursery.cancel_scope.cancel()
