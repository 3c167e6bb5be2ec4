"""The servers, each booted again after an outage, and the outages that strike them in turn."""

import random
from collections.abc import Awaitable, Callable
from typing import Any

import trio

import yukta
from yukta.graph import Registry
from yukta.model import watching_fault_points
from yukta.settings import Settings

from ._operator import Violation
from ._scenario import TICK, Scenario
from ._server import Life, current_life

_STUCK_AFTER = 2400.0  # Seconds without an outage, and far more than any scenario needs.
_RECONNECT_DELAY = 0.05


class _Ticks(trio.abc.Instrument):
    def __init__(self, tick: Callable[[], None]) -> None:
        self._tick = tick

    def before_io_wait(self, timeout: float) -> None:
        self._tick()


class Cluster:
    """As an engine, it is a load balancer: each request goes to any server that is up."""

    def __init__(self, scenario: Scenario) -> None:
        self.lives: dict[str, Life] = {}
        self._scenario = scenario
        self._dice = random.Random(scenario.seed)
        self._outages = scenario.outages[::-1]
        self._times = 0
        self._ticks_left: int | None = None
        self._victim: Life | None = None
        self._user = trio.CancelScope()
        self._is_done = False

    def __getattr__(self, name: str) -> Any:
        up = [life for life in self.lives.values() if life.is_serving and not life.is_frozen]
        if not up:
            raise yukta.Unavailable("No server is up")
        (life := self._dice.choice(up)).enter()
        return getattr(life.server, name)

    async def serve(
        self, settings: Settings, registry: Registry, use: Callable[[Any], Awaitable[None]]
    ) -> None:
        """Until `use` returns. An outage cuts it off anywhere, and it then begins again."""
        trio.lowlevel.add_instrument(_Ticks(self._tick))
        with watching_fault_points(self._reach):
            async with trio.open_nursery() as nursery:
                for _ in range(self._scenario.servers):
                    nursery.start_soon(self._keep_booting, settings, registry)
                await self._keep_using(use)
                self._is_done, self._outages = True, []
                for life in self.lives.values():
                    life.shut_down()

    async def _keep_booting(self, settings: Settings, registry: Registry) -> None:
        while not self._is_done:
            life = Life(self._scenario, self.lives, self._reach)
            self.lives[life.address] = life
            await life.live(settings, registry)
            if life.outages and not self._is_done:
                self._user.cancel()
                await trio.sleep(life.outages[-1].seconds)

    async def _keep_using(self, use: Callable[[Any], Awaitable[None]]) -> None:
        with trio.move_on_after(_STUCK_AFTER * (1 + len(self._outages))):
            while True:
                await trio.sleep(_RECONNECT_DELAY)
                if not self._is_complete:
                    continue
                try:
                    with trio.CancelScope() as self._user:
                        await use(self)
                        return
                except* (yukta.Unavailable, yukta.Overloaded):
                    if not any(life.outages for life in self.lives.values()):
                        raise
        raise Violation("A run is stuck")

    @property
    def _is_complete(self) -> bool:
        """Until the first outage, the user waits for every server to be up."""
        lives = self.lives.values()
        return all(life.is_serving for life in lives) or any(life.outages for life in lives)

    def _tick(self) -> None:
        self._reach(TICK)
        if self._ticks_left:
            self._ticks_left -= 1
            if not self._ticks_left:
                trio.lowlevel.current_trio_token().run_sync_soon(self._strike)

    def _reach(self, point: str) -> None:
        if not self._outages or point != (outage := self._outages[-1]).point:
            return
        alive = [life for life in self.lives.values() if not (life.is_over or life.has_crashed)]
        life = None if point == TICK else current_life.get()
        if not alive or (life and life not in alive):
            return
        self._times += 1
        if self._times == outage.times:
            self._victim = life or self._dice.choice(alive)
            self._ticks_left = outage.ticks + (point == TICK)
            if not self._ticks_left:
                self._strike()

    def _strike(self) -> None:
        if self._outages and self._victim:
            self._victim.strike(outage := self._outages.pop())
            self._times = 0
            if outage.kind != "interrupt":
                self._user.cancel()
