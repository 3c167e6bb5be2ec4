"""What the nodes of all runs share."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from typing import NamedTuple, TypeAlias

import trio
from cachetools import LRUCache

from yukta.model import now
from yukta.plugin import RateLimiter, open_rate_limiter
from yukta.settings import Settings
from yukta.store import Store

from ._clocks import DeadlineUpdater
from ._errors import contains
from ._inbox import Channel
from ._shared import SharedResources

_PLUGIN_THREADS = 512
_HEARTBEATS_KEPT = 10_000
_SPARE_CHANNELS = 1024

Series: TypeAlias = tuple[str, tuple[tuple[str, str], ...]]  # A counter's name and labels.


class Heartbeat(NamedTuple):
    """The last time that a node said it was alive."""

    execution_id: str
    time: float


class Services:
    """It knows of no run. `all_runs` is the scope in which they execute."""

    def __init__(
        self, store: Store, settings: Settings, shared: SharedResources, all_runs: trio.CancelScope
    ) -> None:
        self.store = store
        self.settings = settings
        self.shared = shared
        self.threads = trio.CapacityLimiter(_PLUGIN_THREADS)
        self.rate_limiter = RateLimiter(self._wait_for_turn if store.backend.is_shared else None)
        shared.provide(open_rate_limiter, self.rate_limiter)
        self.updater = DeadlineUpdater()
        self.spare_channels = deque[Channel](maxlen=_SPARE_CHANNELS)
        self.retries = Counter[str]()  # By node type.
        self.counters = defaultdict[Series, float](float)
        self.heartbeats = LRUCache[tuple[str, str, str], Heartbeat](_HEARTBEATS_KEPT)
        self.is_closing = False  # No new run or call begins.
        self.is_halting = False  # Runs are cancelled, to go on at the next boot.
        self._all_runs = all_runs

    def halt(self) -> None:
        """Suspend every run where it stands."""
        self.is_halting = self.is_closing = True
        self._all_runs.cancel()

    def halt_if_interrupted(self, error: BaseException) -> None:
        """At once, so that no run takes the cancellations that follow a Ctrl-C for its end."""
        if contains(error, KeyboardInterrupt):
            self.halt()

    async def _wait_for_turn(self, key: Hashable, interval: float) -> None:
        if self.store.members.others:
            turn = await self.store.entries.reserve_turn(ascii(key), interval)
            await trio.sleep(max(0, turn - now()))
