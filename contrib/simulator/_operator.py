"""The person on call. They use only what users can: snapshots, commands and the service's word."""

import random
import re
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple, TypeAlias

import trio
from msgspec import structs

import yukta
from yukta import commands
from yukta.commands import Settlement
from yukta.engine import Snapshot, Task
from yukta.model import FAILED_ITSELF, UNFINISHED
from yukta.store import RunFilter

from ._scenario import Scenario
from ._workflows import MAIN, SESSION, session_of
from ._world import World

Repair: TypeAlias = commands.Retry | commands.RetryNode | commands.Recover

_MOST_REPAIRS = 100
_MOST_RUNS = 10_000
_WANTED_EDIT = re.compile(r"wants an edit of ([\w-]+)")


class Violation(Exception):
    """The engine broke a promise."""


class Ruling(NamedTuple):
    """What the operator said of a call in doubt, and when."""

    key: str
    outcome: str
    time: int


class Operator:
    """Starts one run, and repairs it until it has succeeded. Outages cut this off anywhere."""

    def __init__(self, scenario: Scenario, world: World) -> None:
        self.rulings: list[Ruling] = []
        self.repairs: list[str] = []
        self.runs: list[Snapshot] = []  # All of them, once the last has succeeded.
        self.last: Snapshot | None = None
        self.results: list[Any] = []
        self._scenario = scenario
        self._world = world
        self._dice = random.Random(scenario.seed)
        self._meddling = list(scenario.meddling)
        self._edited: set[str] = set()
        self._stopped: set[str] = set()
        self._repeated: set[str] = (
            set()
        )  # Runs of which it was said to repeat whatever is in doubt.
        self._first_id: str | None = None
        self._pause_may_arrive = False  # An outage cut the command off on its way.

    async def attend(self, engine: yukta.Engine) -> None:
        if self._first_id is None:
            await engine.apply(session_of(self._scenario.blocks))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._approve, engine)
            if self._pause_may_arrive:
                nursery.start_soon(_resume_whatever_is_paused, engine)
            while not await self._see_to_run(engine):
                if len(self.repairs) > _MOST_REPAIRS:
                    raise Violation(f"The repairs lead nowhere: {self.repairs[-3:]}")
            nursery.cancel_scope.cancel()

    async def _see_to_run(self, engine: yukta.Engine) -> bool:
        """Follow the newest run to its end, and say whether that was the last."""
        items = [{"id": str(number), "trail": ""} for number in range(self._scenario.items)]
        execution = await engine.start(SESSION, MAIN, {"items": items}, idempotency_key="once")
        await trio.lowlevel.checkpoint()  # Shielded work may answer after a crash.
        if execution.is_new and self._first_id is not None:
            raise Violation("A start with the same key made a second run")
        self._first_id = self._first_id or execution.id
        await self._meddle(engine, execution.id)
        outcome = await execution.wait()
        run = await engine.snapshot(execution.id)
        if run.status == "SUCCESS" and not _failed_tasks(run):
            runs = await _all_runs_once_ended(engine)
            await trio.lowlevel.checkpoint()
            self.runs, self.last, self.results = runs, run, outcome.results
            self.rulings += self._rulings_on_late_doubts()
            return True
        if not (run.status == "ABORTED" or _failed_tasks(run) or run.execution_id in self._stopped):
            raise Violation(f"A run ended {run.status}, and nobody asked for that: {run.error}")
        if self._dice.random() < 0.25:
            await self._repair_a_child(engine)
            run = await engine.snapshot(execution.id)
        try:
            await self._repair(engine, run)
        except (yukta.Conflict, yukta.Invalid) as refusal:
            # A child's own retry may be at work on a doubt, or may just have changed the list.
            # And a command that was cut off by an outage may have been applied since.
            latest = await engine.snapshot(execution.id)
            is_outdated = latest.in_doubt != run.in_doubt or latest.continued_by
            if not (is_outdated or "retried by itself" in str(refusal)):
                raise
            await trio.sleep(60)
        return False

    async def _repair(self, engine: yukta.Engine, run: Snapshot) -> None:
        command = await self._command_for(engine, run)
        self.repairs.append(f"{command} of {run.workflow_id} after: {run.error}")
        if command.doubts in (None, "repeat"):
            self._repeated.add(run.execution_id)
        rulings = _rulings_of(command, run, self._world.time)
        self.rulings += [ruling for ruling in rulings if ruling.outcome != "done"]
        if (await engine.dry_run(run.execution_id, command)).repeated:
            raise Violation("A dry run says that a repair repeats calls")
        accepted = []

        async def send() -> None:
            with suppress(yukta.Conflict) if is_sent_twice else nullcontext():
                accepted.append(await engine.command(run.execution_id, command))

        is_sent_twice = self._dice.random() < 0.3
        async with trio.open_nursery() as nursery:
            for _ in range(1 + is_sent_twice):
                nursery.start_soon(send)
        await trio.lowlevel.checkpoint()
        if len(accepted) > 1:
            raise Violation("One run was continued twice")
        self.rulings += [ruling for ruling in rulings if ruling.outcome == "done" and accepted]

    def _rulings_on_late_doubts(self) -> Iterator[Ruling]:
        """A child's own retry can add a doubt between a look at its parent and the command."""
        starts = {run.execution_id: run.start_time for run in self.runs}
        tries = [each for made in self._world.tries.values() for each in made]
        for run in self.runs:
            if run.execution_id in self._repeated and run.continued_by:
                late = {doubt.call_key for doubt in run.in_doubt}
                for each in tries:
                    if (
                        each.key in late
                        and run.end_time < each.wall_time < starts[run.continued_by]
                    ):
                        yield Ruling(each.key, "repeat", each.time)

    async def _command_for(self, engine: yukta.Engine, run: Snapshot) -> Repair:
        doubts, failed = self._settle(run), _failed_tasks(run)
        for task in failed:
            if wanted := _WANTED_EDIT.search(task.metadata["error"]):
                self._edited.add(wanted[1])
                await engine.apply(session_of(self._scenario.blocks, self._edited))
                retries = [
                    commands.RetryNode(task.node_id, True, doubts),
                    commands.Retry(True, doubts),
                ]
                return self._dice.choice(retries)
        others = [commands.RetryNode(task.node_id, doubts=doubts) for task in failed]
        if run.status == "ABORTED":
            others = [commands.Recover(doubts)] * 2
        return self._dice.choice([commands.Retry(doubts=doubts), *others])

    def _settle(self, run: Snapshot) -> commands.Doubts | None:
        """Repeat the calls in doubt blindly, or ask the service what came of each."""
        if not run.in_doubt or self._dice.random() < 0.4:
            return self._dice.choice([None, "repeat"])
        effects = {doubt.call_key: self._world.effect_of(doubt.call_key) for doubt in run.in_doubt}
        if not any(effects.values()):
            return "fail"
        return {
            key: Settlement("done", effect.reply) if effect else Settlement("fail")
            for key, effect in effects.items()
        }

    async def _repair_a_child(self, engine: yukta.Engine) -> None:
        rows = await engine.history.runs(RunFilter(session_id=SESSION), _MOST_RUNS)
        failed = [row for row in rows if row.status in FAILED_ITSELF and not row.continued_by]
        if children := [row for row in failed if row.workflow_id != MAIN]:
            child = await engine.snapshot(self._dice.choice(children).execution_id)
            with suppress(yukta.Conflict):  # Its parent may be quicker.
                await self._repair(engine, child)
            await trio.sleep(self._dice.choice([0, 5]))

    async def _approve(self, engine: yukta.Engine) -> None:
        pause = 0.05
        while any(path[-1].kind == "approval" for path in self._scenario.lineages()):
            await trio.sleep(pause)
            waits = await engine.approvals(SESSION)
            pause = 0.05 if waits else min(2 * pause, 10)
            for wait in self._dice.sample(waits, len(waits)):
                signal = commands.SignalNode(wait.node_id, "go", "approve", wait_id=wait.wait_id)
                with suppress(yukta.Conflict):
                    await engine.command(wait.execution_id, signal)

    async def _meddle(self, engine: yukta.Engine, run_id: str) -> None:
        with suppress(yukta.Conflict, yukta.NotFound):  # The run, or the node, has ended.
            if self._meddling:
                kind, after = structs.astuple(self._meddling.pop())
                await trio.sleep(after)
                if kind == "stop":
                    self._stopped.add(run_id)
                    await engine.command(run_id, commands.StopWorkflow(yukta.StopMode.CANCEL))
                elif kind == "repair a child":
                    await self._repair_a_child(engine)
                else:
                    await self._pause(engine, run_id, steps=3 * (kind == "step"))
        with suppress(yukta.Conflict):
            if (await engine.snapshot(run_id)).paused:
                await engine.command(run_id, commands.ResumeWorkflow())

    async def _pause(self, engine: yukta.Engine, run_id: str, steps: int) -> None:
        try:
            await engine.command(run_id, commands.PauseWorkflow())
        except trio.Cancelled:
            self._pause_may_arrive = True
            raise
        task = self._dice.choice((await engine.snapshot(run_id)).tasks)
        for _ in range(steps):
            await engine.command(run_id, commands.StepNode(task.node_id))
            await trio.sleep(0.1)
        await trio.sleep(self._dice.choice([0.1, 60]))


async def _resume_whatever_is_paused(engine: yukta.Engine) -> None:
    while True:
        await trio.sleep(120)
        for row in await engine.history.runs(RunFilter(session_id=SESSION), _MOST_RUNS):
            with suppress(yukta.Conflict):
                if row.workflow_id == MAIN and (await engine.snapshot(row.execution_id)).paused:
                    await engine.command(row.execution_id, commands.ResumeWorkflow())


def _failed_tasks(run: Snapshot) -> list[Task]:
    return [task for task in run.tasks if task.status in FAILED_ITSELF]


def _rulings_of(command: Repair, run: Snapshot, time: int) -> list[Ruling]:
    if isinstance(command.doubts, dict):
        return [Ruling(key, each.outcome, time) for key, each in command.doubts.items()]
    return [Ruling(doubt.call_key, command.doubts or "repeat", time) for doubt in run.in_doubt]


async def _all_runs_once_ended(engine: yukta.Engine) -> list[Snapshot]:
    """A child that was repaired by itself may outlast its parent."""
    while True:
        rows = await engine.history.runs(RunFilter(session_id=SESSION), _MOST_RUNS)
        if not any(row.status in UNFINISHED for row in rows):
            return [await engine.snapshot(row.execution_id) for row in rows]
        await trio.sleep(10)
