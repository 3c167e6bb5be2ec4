"""A worker's main loop: connect to a server, work for it, reconnect, and drain at a signal."""

import logging
import os
import random
import signal
import socket
from collections.abc import AsyncIterator
from itertools import cycle

import trio

from yukta.engine import unwrap_group
from yukta.graph import Registry
from yukta.model import Invalid, Problem, new_id
from yukta.settings import Settings

from ._connection import Connection
from ._executor import work
from ._frames import PROTOCOL, Disconnected, Draining, Hello
from ._websocket import dial, server_address

_FIRST_DELAY = 0.1
_LONGEST_DELAY = 5.0

log = logging.getLogger("yukta.worker")


async def run_worker(settings: Settings, registry: Registry) -> None:
    """Work until SIGTERM or SIGINT. A second signal does not wait for the attempts in hand."""
    worker = _Worker(settings, registry)
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(worker.drain_at, signals, nursery.cancel_scope)
            await worker.run()
            nursery.cancel_scope.cancel()


class _Worker:
    def __init__(self, settings: Settings, registry: Registry) -> None:
        own = settings.workers
        needed = {
            "token": own.token,
            "control-plane": own.control_plane,
            "plugin-types": own.plugin_types,
            "pools": own.pools,
        }
        if missing := [key for key, value in needed.items() if not value]:
            problems = [Problem(f"yukta.workers.{key}", "is required") for key in missing]
            raise Invalid("A worker needs more settings", problems)
        self._settings = settings
        self._addresses = {url: server_address(url) for url in own.control_plane}
        self._types = Registry(map(registry.require, own.plugin_types))
        self._hello = Hello(
            PROTOCOL,
            own.id or f"{socket.gethostname()}-{os.getpid()}",
            new_id(),
            frozenset(own.pools),
            frozenset(node_type.name for node_type in self._types),
            own.capacity,
        )
        self._connection: Connection | None = None
        self._is_draining = False

    async def run(self) -> None:
        delay = _FIRST_DELAY
        for tries, url in enumerate(cycle(self._addresses), start=1):
            why = await self._work_for(url)
            if self._is_draining:
                return
            log.warning("Not connected to %s: %s", url, why)
            if self._connection is not None:
                self._connection, delay = None, _FIRST_DELAY
            if tries % len(self._addresses) == 0:
                await trio.sleep(delay * random.uniform(0.5, 1))
                delay = min(2 * delay, _LONGEST_DELAY)

    async def drain_at(self, signals: AsyncIterator[int], scope: trio.CancelScope) -> None:
        """The server hangs up once this worker has nothing left in hand."""
        await anext(signals)
        self._is_draining = True
        if self._connection is not None:
            log.info("Draining")
            self._connection.send(Draining())
            with trio.move_on_after(self._settings.workers.drain_timeout):
                await anext(signals)
        scope.cancel()

    async def _work_for(self, url: str) -> str:
        def on_connect(connection: Connection) -> None:
            self._connection = connection
            log.info("Working for %s as %s", url, self._hello.worker_id)

        try:
            async with dial(self._addresses[url], self._settings.workers.token or "") as transport:
                why = await work(
                    transport, self._hello, self._settings, lambda _: self._types, on_connect
                )
        except* Disconnected as group:
            why = str(unwrap_group(group))
        return why
