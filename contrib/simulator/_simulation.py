"""One scenario, played twice: undisturbed, and with all that it has drawn."""

import logging
import traceback
from functools import cache
from typing import Any, NamedTuple

import trio

from yukta.graph import Registry
from yukta.nodes import BUILT_IN
from yukta.settings import Settings, load_settings

from ._checks import check_calls, check_reports, check_results
from ._determinism import run_seeded
from ._nodes import node_types
from ._operator import Operator, Violation
from ._scenario import Scenario
from ._server import Life, the_disk
from ._world import World

_STUCK_AFTER = 1200.0  # Seconds of one life, and far more than any scenario needs.


class Report(NamedTuple):
    """What a simulation found, and how much it tried."""

    violations: list[str]
    calls: list[tuple[object, str]]  # Each request with its key, in the order of arrival.
    outages: int
    repairs: list[str]


def simulate(scenario: Scenario) -> Report:
    calm, disturbed = _Simulation(scenario.undisturbed()), _Simulation(scenario)
    violations = [f"Undisturbed: {violation}" for violation in calm.run()] or disturbed.run()
    world, operator = disturbed.world, disturbed.operator
    if not violations:
        violations += check_results(scenario, world, operator, calm.world, calm.operator)
    tries = sorted((each for made in world.tries.values() for each in made), key=lambda t: t.time)
    calls = [(each.request, each.key) for each in tries]
    outages = sum(life.was_struck for life in disturbed.lives)
    return Report(violations, calls, outages, operator.repairs)


class _Simulation(logging.Handler):
    def __init__(self, scenario: Scenario) -> None:
        super().__init__(logging.ERROR)
        self.world = World(scenario, lambda: self.lives[-1].receipt())
        self.operator = Operator(scenario, self.world)
        self.lives: list[Life] = []
        self._scenario = scenario
        self._violations: list[str] = []

    def run(self) -> list[str]:
        log = logging.getLogger("yukta")
        log.addHandler(self)
        the_disk().erase()
        try:
            run_seeded(self._scenario.seed, self._serve_until_done)
        except BaseException as error:
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            trace = "".join(traceback.format_exception(error))
            broke = f"The engine raised {type(error).__name__}: {trace.splitlines()[-1]}\n{trace}"
            self._violations.append(str(error) if isinstance(error, Violation) else broke)
        else:
            self._violations += check_reports(self.world, self.operator)
        finally:
            log.removeHandler(self)
        return [*check_calls(self._scenario, self.world, self.operator), *self._violations]

    def emit(self, record: logging.LogRecord) -> None:
        if not self.lives[-1].has_crashed:
            self._violations.append(f"The engine logged an error: {self.format(record)}")

    async def _serve_until_done(self) -> None:
        scenario, outages = self._scenario, iter(self._scenario.outages)
        settings = _settings(scenario.recovery, scenario.short_grace)
        registry = Registry([*BUILT_IN, *node_types(self._send)])
        while self.operator.last is None:
            self.lives.append(life := Life(next(outages, None)))
            with trio.move_on_after(_STUCK_AFTER) as patience:
                await life.serve(settings, registry, self.operator.attend)
            if patience.cancel_called:
                raise Violation("A run is stuck")

    async def _send(self, *request: Any) -> Any:
        life = self.lives[-1]
        if life.has_crashed:
            await trio.sleep_forever()
        if life.is_interrupted:
            life.is_interrupted = False
            raise KeyboardInterrupt
        return await self.world.call(*request)


@cache
def _settings(recovery: str, short_grace: bool) -> Settings:
    grace = {"execution.shutdown-timeout": "50ms"} if short_grace else {}
    return load_settings({"recovery.mode": recovery, **grace}, environ={})
