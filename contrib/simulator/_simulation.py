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
from ._cluster import Cluster
from ._determinism import run_seeded
from ._disk import the_disk
from ._nodes import node_types
from ._operator import Operator, Violation
from ._rivals import Rivals
from ._scenario import LEASE, Scenario
from ._server import current_life
from ._world import World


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
    outages = sum(len(life.outages) for life in disturbed.cluster.lives.values())
    return Report(violations, calls, outages, operator.repairs)


class _Simulation(logging.Handler):
    def __init__(self, scenario: Scenario) -> None:
        super().__init__(logging.ERROR)
        self.world = World(scenario, lambda: current_life.get().receipt())
        self.operator = Operator(scenario, self.world)
        self.cluster = Cluster(scenario)
        self._rivals = Rivals(scenario, lambda: not current_life.get().has_crashed)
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
            self._violations += [f"An ended run left {what}" for what in the_disk().leftovers()]
        finally:
            log.removeHandler(self)
        of_calls = check_calls(self._scenario, self.world, self.operator)
        return [*of_calls, *self._rivals.violations, *self._violations]

    def emit(self, record: logging.LogRecord) -> None:
        if not ((life := current_life.get(None)) and life.is_unheard):
            self._violations.append(f"The engine logged an error: {self.format(record)}")

    async def _serve_until_done(self) -> None:
        scenario = self._scenario
        settings = _settings(
            scenario.recovery, scenario.short_grace, scenario.parks_at_once, scenario.slots
        )
        registry = Registry([*BUILT_IN, *node_types(self._send), self._rivals.door])
        await self.cluster.serve(settings, registry, self._attend)

    async def _attend(self, engine: Any) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._rivals.attend, engine)
            await self.operator.attend(engine)

    async def _send(self, *request: Any) -> Any:
        life = current_life.get()
        if life.has_crashed:
            await trio.sleep_forever()
        if life.is_interrupted:
            life.is_interrupted = False
            raise KeyboardInterrupt
        return await self.world.call(*request)


@cache
def _settings(recovery: str, short_grace: bool, parks_at_once: bool, slots: int) -> Settings:
    chosen = {
        "recovery.mode": recovery,
        "server.lease": f"{LEASE:g}s",
        "execution.max-concurrent": slots,
    }
    if short_grace:
        chosen["execution.shutdown-timeout"] = "50ms"
    if parks_at_once:
        chosen["execution.park-after"] = "1ms"
    return load_settings(chosen, environ={})
