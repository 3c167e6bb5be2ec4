"""The person on call. They use only what users can: snapshots, commands and the service's word."""

import random
import re
from contextlib import suppress
from typing import Any, NamedTuple

import trio

import yukta
from yukta import commands
from yukta.engine import Snapshot
from yukta.model import FAILED_ITSELF
from yukta.store import RunFilter

from ._scenario import Scenario
from ._workflows import MAIN, SESSION, session_of
from ._world import World

_MOST_REPAIRS = 100
_WANTED_EDIT = re.compile(r"wants an edit of ([\w-]+)")


class Violation(Exception):
    """The engine broke a promise."""


class Ruling(NamedTuple):
    """What the operator said of a call in doubt, and when."""

    key: str
    outcome: str
    time: int


class Operator:
    """Starts one run, and repairs it until it has succeeded."""

    def __init__(self, scenario: Scenario, world: World) -> None:
        self.rulings: list[Ruling] = []
        self.stopped: set[str] = set()
        self.repairs: list[str] = []
        self.runs: list[Snapshot] = []  # All of them, once the last has succeeded.
        self.last: Snapshot | None = None
        self.results: list[Any] = []
        self._scenario = scenario
        self._world = world
        self._dice = random.Random(scenario.seed)
        self._meddling = list(scenario.meddling)
        self._edited: set[str] = set()
        self._run_id: str | None = None

    async def attend(self, engine: yukta.Engine) -> None:
        if self._run_id is None:
            await engine.apply(session_of(self._scenario.blocks))
            items = [{"id": str(number), "trail": ""} for number in range(self._scenario.items)]
            run = await engine.start(SESSION, MAIN, {"items": items}, idempotency_key="once")
            await trio.lowlevel.checkpoint()
            self._run_id = run.id
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._approve, engine)
            nursery.start_soon(self._meddle, engine)
            while not await self._see_to_run(engine):
                if len(self.repairs) > _MOST_REPAIRS:
                    raise Violation(f"The repairs lead nowhere: {self.repairs[-3:]}")
            nursery.cancel_scope.cancel()

    async def _see_to_run(self, engine: yukta.Engine) -> bool:
        rows = await engine.history.runs(RunFilter(), 1000)
        successor = [row for row in rows if row.continued_from == self._run_id]
        if successor:
            await trio.lowlevel.checkpoint()
            self._run_id = successor[0].execution_id
            return False
        outcome = await engine.execution(self._run_id).wait()
        run = await engine.snapshot(self._run_id)
        failed = [task for task in run.tasks if task.status in FAILED_ITSELF]
        if run.status == "SUCCESS" and not failed:
            rows = await engine.history.runs(RunFilter(), 1000)
            runs = [await engine.snapshot(row.execution_id) for row in rows]
            await trio.lowlevel.checkpoint()
            self.runs, self.last, self.results = runs, run, outcome.results
            return True
        self.rulings += [
            Ruling(doubt.call_key, "repeat", self._world.time) for doubt in run.in_doubt
        ]
        if run.status == "ABORTED":
            command = commands.Recover()
        elif not failed:
            raise Violation(f"A run ended {run.status}, and nobody asked for that: {run.error}")
        else:
            wanted = _WANTED_EDIT.search(failed[0].metadata["error"])
            if wanted:
                self._edited.add(wanted[1])
                await engine.apply(session_of(self._scenario.blocks, self._edited))
            command = commands.RetryNode(failed[0].node_id, latest=bool(wanted))
        self.repairs.append(f"{command} after {run.error}")
        await engine.command(run.execution_id, command)
        return False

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

    async def _meddle(self, engine: yukta.Engine) -> None:
        pass
