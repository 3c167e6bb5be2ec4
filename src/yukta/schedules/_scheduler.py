"""The schedules of one engine, with a task for each.

A schedule is stored in the same commit as its session, and a tick in the same commit as its run.
So after a crash either both exist or neither does, and no tick is started twice. Every server arms
every schedule, and reads it anew under its lock before it changes it.
"""

import logging
import math
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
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
        engine.control.server_commands |= {
            SuspendSchedule: self._apply_command,
            ResumeSchedule: self._apply_command,
        }

    async def of_session(self, session_id: str) -> list[Schedule]:
        """The session's schedules, as they are stored."""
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
        suspended = isinstance(command, SuspendSchedule)
        async with self._holding(command.session_id, command.workflow_id):
            schedule = await self._armed_one(command.session_id, command.workflow_id)
            if (old := schedule.progress).suspended != suspended:
                self._save(schedule, replace(old, suspended=suspended, after=max(old.after, now())))
            await self._store.members.announce("schedules", command.session_id)

    async def _armed_one(self, session_id: str, workflow_id: str) -> Schedule:
        schedule = self._armed.get(session_id, {}).get(workflow_id)
        if schedule is None:
            # This raises if the workflow is unknown.
            await self._engine.catalogue.current(session_id, workflow_id)
            raise NotFound(f"The workflow {workflow_id} has no SCHEDULE_TRIGGER with runPerTick")
        return schedule

    async def restore(self) -> None:
        """Arm what is stored."""
        for session_id, workflow_id in await self._index():
            await self._refresh(session_id, workflow_id)

    async def refresh_session(self, session_id: str) -> None:
        """After another server has changed it."""
        stored = [workflow_id for each, workflow_id in await self._index() if each == session_id]
        for workflow_id in dict.fromkeys([*stored, *self._armed.get(session_id, ())]):
            await self._refresh(session_id, workflow_id)

    @asynccontextmanager
    async def following(self, session_id: str, session: Session | None) -> AsyncIterator[None]:
        """Arm, change and disarm, once the block has saved or deleted the session."""
        triggers = _triggers_of(session) if session else {}
        stored = [workflow_id for each, workflow_id in await self._index() if each == session_id]
        if not (triggers or stored):
            yield
            return
        async with AsyncExitStack() as locks:
            await locks.enter_async_context(self._store.locks.take(_INDEX))
            for workflow_id in sorted({*triggers, *stored}):
                await locks.enter_async_context(self._holding(session_id, workflow_id))
            others = [entry for entry in await self._index() if entry[0] != session_id]
            yield
            self._follow(session_id, triggers)
            if triggers.keys() != set(stored):
                self._store.entries.put(
                    *_INDEX, [*others, *([session_id, each] for each in triggers)]
                )

    def _follow(self, session_id: str, triggers: dict[str, Node]) -> None:
        before = dict(self._armed.get(session_id, {}))
        for workflow_id, schedule in before.items():
            if workflow_id not in triggers:
                self._disarm(schedule)
                self._store.entries.put(_SPACE, schedule.name, None)
        for workflow_id, trigger in triggers.items():
            if workflow_id in before:
                (schedule := before[workflow_id]).redefine(trigger)
            else:
                fresh = Progress(trigger, now(), now())
                self._arm(
                    schedule := Schedule(session_id, workflow_id, fresh, self._engine.settings)
                )
            self._save(schedule, schedule.progress)

    @asynccontextmanager
    async def _holding(self, session_id: str, workflow_id: str) -> AsyncIterator[None]:
        async with self._store.locks.take((_SPACE, session_id, workflow_id)):
            if self._store.locks.has_had_company:
                await self._refresh(session_id, workflow_id)
            yield

    async def _index(self) -> list[list[str]]:
        return list(await self._store.entries.get(*_INDEX) or ())

    async def _refresh(self, session_id: str, workflow_id: str) -> None:
        """Make what is armed agree with the store, unless this server changes it meanwhile."""

        def current() -> tuple[Schedule | None, Progress | None]:
            schedule = self._armed.get(session_id, {}).get(workflow_id)
            return schedule, schedule.progress if schedule else None

        while True:
            before, stored = current(), await self._load(session_id, workflow_id)
            if current() == before:
                break
        if (armed := before[0]) and stored:
            armed.adopt(stored.progress)
        elif armed:
            self._disarm(armed)
        elif stored:
            self._arm(stored)

    async def _load(self, session_id: str, workflow_id: str) -> Schedule | None:
        stored = await self._store.entries.get(_SPACE, f"{session_id}/{workflow_id}")
        if stored is None:
            return None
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

    def _save(self, schedule: Schedule, progress: Progress) -> None:
        if schedule.is_armed:
            schedule.progress = progress
            schedule.changed.unpark_all()
            self._store.entries.put(_SPACE, schedule.name, progress)

    async def _run_schedule(self, schedule: Schedule) -> None:
        while schedule.is_armed and not self._engine.is_closing:
            due = schedule.next_tick
            if schedule.settled_until >= schedule.progress.after and (due is None or due > now()):
                wait = math.inf if due is None else min(due - now(), _LONGEST_SLEEP)
                with trio.move_on_after(max(0, wait)):
                    await schedule.changed.park()
                continue
            try:
                async with self._holding(schedule.session_id, schedule.workflow_id):
                    if schedule.is_armed:
                        await self._advance(schedule)
            except (Overloaded, Unavailable):
                await trio.sleep(_RETRY_DELAY)

    async def _advance(self, schedule: Schedule) -> None:
        progress, due = schedule.progress, schedule.next_tick or math.inf
        if (after := schedule.settled_until) < progress.after:
            log.warning("The clock was set back, so %s goes on from now", schedule.name)
            self._save(schedule, replace(progress, after=after))
        elif due < self._store.members.uptime.since and schedule.options.catch_up == "none":
            self._save(schedule, replace(progress, after=now()))
        elif due <= now():
            await self._fire(schedule)

    async def _fire(self, schedule: Schedule) -> None:
        """Ticks that have fallen due meanwhile count as this one."""
        before, time = schedule.progress, now()
        fired = replace(before, after=time, ticks=before.ticks + 1, last_tick=time)
        try:
            await self._engine.start(
                schedule.session_id,
                schedule.workflow_id,
                {"tick": fired.ticks, "firedAt": iso_time(time)},
                in_same_commit=partial(self._save, schedule, fired),
            )
        except (Overloaded, Unavailable):
            if schedule.progress == fired:  # Its run was cancelled before it could act.
                self._save(schedule, before)
            raise
        except Refusal as refusal:
            log.error("The schedule %s could not start its run: %s", schedule.name, refusal)
            self._save(schedule, replace(before, after=time))


def _triggers_of(session: Session) -> dict[str, Node]:
    return {
        workflow_id: node
        for workflow_id, workflow in session.workflows.items()
        for node in filter(runs_per_tick, workflow.nodes)
    }


@asynccontextmanager
async def scheduling(engine: Engine) -> AsyncIterator[Scheduler]:
    """Within this block the engine's schedules fire. Enter it before any session is applied."""
    async with trio.open_nursery() as nursery:
        scheduler = Scheduler(engine, nursery)
        members = engine.store.members
        listeners = [members.listeners["session"], members.listeners["schedules"]]
        for each in listeners:
            each.append(scheduler.refresh_session)
        engine.catalogue.hooks.append(scheduler.following)
        try:
            await scheduler.restore()
            yield scheduler
        finally:
            engine.catalogue.hooks.remove(scheduler.following)
            for each in listeners:
                each.remove(scheduler.refresh_session)
        nursery.cancel_scope.cancel()
