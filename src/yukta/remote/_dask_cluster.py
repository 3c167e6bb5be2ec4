"""Pools that a Dask cluster serves. While attempts wait, tasks that act as workers are submitted.

Each task announces itself on the queue of arrivals, and then gets a pair of queues of its own.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio
from distributed import Client
from msgspec import structs

from yukta.engine import unwrap_group
from yukta.model import Json, new_id

from ._connection import receive_handshake
from ._dask_queues import call_dask, open_queue, open_transport
from ._dask_worker import run_dask_worker
from ._frames import Disconnected, Hello
from ._registry import WorkerRegistry
from ._slots import ConnectedWorker

_MOST_TASKS = 256
_FEWEST_QUEUED = 4
_TOP_UP_EVERY = 0.05
_IDLE_TIMEOUT = 1.0
_RETRY_DELAY = 2.0
_CONNECT_TIMEOUT = 10.0

log = logging.getLogger("yukta.remote")


class DaskCluster:
    """Keeps as many tasks queued as are running, so an idle cluster fills by doubling."""

    def __init__(self, registry: WorkerRegistry, address: str, names: frozenset[str]) -> None:
        self._registry = registry
        self._address = address
        self._names = names
        self._arrivals_name = f"yukta-{new_id()}"
        self._queued: set[str] = set()  # The keys of the tasks that have yet to connect.
        self._running: dict[str, ConnectedWorker] = {}
        self._loop = trio.lowlevel.current_trio_token()

    async def serve(self) -> None:
        while True:
            await self._registry.allocator.wait_for_demand(self._names)
            try:
                await self._connect()
            except* Disconnected as group:
                self._report_outage(
                    f"{self._address} cannot be reached: {unwrap_group(group.exceptions[0])}"
                )
            await trio.sleep(_RETRY_DELAY)

    async def _connect(self) -> None:
        client = await call_dask(
            Client,
            self._address,
            timeout=_CONNECT_TIMEOUT,
            set_as_default=False,
            connection_limit=4 * _MOST_TASKS,
        )
        try:
            await call_dask(
                client.subscribe_topic, "all", partial(self._on_the_loop, self._on_scheduler_event)
            )
            async with (
                open_queue(client, self._arrivals_name) as arrivals,
                trio.open_nursery() as nursery,
            ):
                nursery.start_soon(self._top_up, client, nursery)
                while arrival := await call_dask(arrivals.get):
                    nursery.start_soon(self._serve_task, client, nursery, *arrival)
                raise Disconnected("its queues were closed")
        except* Disconnected:
            for worker in list(self._running.values()):
                self._registry.mark_lost(worker, "its scheduler went away")
            raise
        finally:
            self._queued.clear()
            self._running.clear()
            with trio.move_on_after(_RETRY_DELAY, shield=True), suppress(Disconnected):
                await call_dask(client.close)

    async def _top_up(self, client: Client, nursery: trio.Nursery) -> None:
        while True:
            waiting = await self._registry.allocator.wait_for_demand(self._names)
            working = len(self._running)
            wanted = min(waiting, max(_FEWEST_QUEUED, working), _MOST_TASKS - working)
            while len(self._queued) < wanted:
                self._queued.add(task_key := f"yukta-{new_id()}")
                nursery.start_soon(self._submit, client, task_key)
            await trio.sleep(_TOP_UP_EVERY)

    async def _submit(self, client: Client, task_key: str) -> None:
        done = trio.Event()
        future = await call_dask(
            client.submit, run_dask_worker, self._arrivals_name, task_key, key=task_key
        )
        future.add_done_callback(lambda _: self._on_the_loop(done.set))
        await done.wait()
        try:
            await call_dask(future.result)
        except Disconnected as error:
            self._disconnect(task_key, str(error))
            if task_key in self._queued:
                self._report_outage(f"its task does not start on {self._address}: {error}")
                await trio.sleep(_RETRY_DELAY)
        self._queued.discard(task_key)

    async def _serve_task(
        self, client: Client, nursery: trio.Nursery, task_key: str, instance: str
    ) -> None:
        def on_connect(worker: ConnectedWorker) -> None:
            self._queued.discard(task_key)
            self._running[task_key] = worker
            for name in self._names:
                self._registry.outages.pop(name, None)
            nursery.start_soon(self._disconnect_when_idle, task_key, worker)

        self._disconnect(task_key, "Dask has started its task anew")
        with suppress(Disconnected):
            async with open_transport(client, instance, is_server=True) as transport:
                hello = structs.replace(
                    await receive_handshake(transport, Hello), pools=self._names
                )
                await self._registry.serve(transport, hello, on_connect)

    async def _disconnect_when_idle(self, task_key: str, worker: ConnectedWorker) -> None:
        slots_granted = None
        while not worker.is_gone and (worker.slots or worker.slots_granted != slots_granted):
            slots_granted = worker.slots_granted
            await trio.sleep(_IDLE_TIMEOUT)
        if self._running.get(task_key) is worker:
            self._disconnect(task_key, "it is idle")

    def _on_scheduler_event(self, event: tuple[float, Json]) -> None:
        """The scheduler knows of a worker's death long before its lease would run out."""
        _, details = event
        if isinstance(details, dict) and details.get("action") == "remove-worker":
            for task_key in details.get("processing-tasks", ()):
                self._disconnect(task_key, "it has left the cluster")

    def _on_the_loop(self, action: Callable[..., object], *arguments: object) -> None:
        with suppress(trio.RunFinishedError):
            self._loop.run_sync_soon(action, *arguments)

    def _disconnect(self, task_key: str, why: str) -> None:
        if worker := self._running.pop(task_key, None):
            worker.connection.drop(why)

    def _report_outage(self, outage: str) -> None:
        if outage not in self._registry.outages.values():
            log.warning("The pool %s has no workers: %s", ", ".join(sorted(self._names)), outage)
        self._registry.outages.update(dict.fromkeys(self._names, outage))
