"""Runs that compete with each other for one concurrency key, and with all others for slots.

Each enters a room, waits there, takes a number from the store and leaves. No two may be inside.
"""

from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any

import trio

import yukta
from yukta import commands

from ._operator import Violation
from ._scenario import Scenario

SESSION = "rivals"
_CALL_TIME = 0.1
_NODES = [
    ("in", "API_TRIGGER", {}),
    ("enter", "DOOR", {}),
    ("stay", "DELAY", {"delayMs": 300}),
    ("leave", "DOOR", {}),
    ("count", "KV_STORE", {"op": "incr", "key": "number"}),
    ("out", "CONSOLE_TERMINAL", {}),
]
_WORKFLOW = {
    "concurrency": {"limit": 1},
    "nodes": [{"nodeId": name, "type": kind, "config": config} for name, kind, config in _NODES],
    "edges": [{"source": a[0], "target": b[0]} for a, b in pairwise(_NODES)],
}


class Rivals:
    def __init__(self, scenario: Scenario, is_heard: Callable[[], bool]) -> None:
        self.violations: list[str] = []
        self._scenario = scenario
        self._visits: list[tuple[int, str]] = []

        @yukta.processor("DOOR", effect="repeatable")
        async def door(message: yukta.Message, options: object, context: yukta.Context) -> Any:
            if is_heard():
                self._pass(message.payload["name"], context.node_id)
            await trio.sleep(_CALL_TIME)
            return yukta.KEEP

        self.door = door

    async def attend(self, engine: yukta.Engine) -> None:
        """Start them, and see them all to their ends."""
        if not (count := self._scenario.rivals):
            return
        await engine.apply({"sessionId": SESSION, "workflows": {"rival": _WORKFLOW}})
        numbers: list[int] = []
        async with trio.open_nursery() as nursery:
            for name in range(count):
                nursery.start_soon(self._see_to, engine, name, numbers)
        if sorted(numbers) != [*range(1, count + 1)]:
            raise Violation(f"A counter in the store gave out {sorted(numbers)}")

    async def _see_to(self, engine: yukta.Engine, name: int, numbers: list[int]) -> None:
        while True:
            run = await engine.start(SESSION, "rival", {"name": name}, idempotency_key=str(name))
            outcome = await run.wait()
            if outcome.status == "SUCCESS":
                numbers.append(outcome.results[0]["value"])
                return
            if outcome.status != "ABORTED" or self._scenario.recovery != "manual":
                raise Violation(f"A rival ended {outcome.status}: {outcome.error}")
            with suppress(yukta.Conflict):
                await engine.command(run.id, commands.Recover())

    def _pass(self, name: int, door: str) -> None:
        """A call may be repeated after a crash, but not once another run has come in."""
        if self._visits and self._visits[-1][0] != name:
            has_been_in = any(name == earlier for earlier, _ in self._visits)
            if has_been_in or self._visits[-1][1] != "leave":
                self.violations.append(f"Two runs held one key: {[*self._visits, (name, door)]}")
        self._visits.append((name, door))
