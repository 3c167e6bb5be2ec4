"""Pools that a Dask cluster serves. While attempts wait, it gets tasks that come for them."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio
from distributed import Client
from msgspec import structs

from yukta.engine import sole
from yukta.model import Json, new_id

from ._frames import Disconnected, Hello
from ._link import receive_greeting
from ._pools import Pools
from ._queues import call_dask, open_queue, open_wire
from ._seats import Host
from ._shift import work_a_shift

_MOST_TASKS = 256
_FEWEST_QUEUED = 4
_TOP_UP_EVERY = 0.05
_LINGER = 1.0
_RETRY_DELAY = 2.0
_PATIENCE = 10.0

log = logging.getLogger("yukta.remote")


class Cluster:
    """As many tasks are queued as are at work, so a cluster that has room fills by doubling."""

    def __init__(self, pools: Pools, address: str, names: frozenset[str]) -> None:
        self._pools = pools
        self._address = address
        self._names = names
        self._lobby = f"yukta-{new_id()}"
        self._queued: set[str] = set()  # Tickets, which are the keys of tasks.
        self._at_work: dict[str, Host] = {}
        self._loop = trio.lowlevel.current_trio_token()

    async def serve(self) -> None:
        while True:
            await self._pools.seating.wait_for_demand(self._names)
            try:
                await self._connect()
            except* Disconnected as group:
                self._complain(f"{self._address} cannot be reached: {sole(group.exceptions[0])}")
            await trio.sleep(_RETRY_DELAY)

    async def _connect(self) -> None:
        client = await call_dask(
            Client,
            self._address,
            timeout=_PATIENCE,
            set_as_default=False,
            connection_limit=4 * _MOST_TASKS,
        )
        try:
            await call_dask(client.subscribe_topic, "all", partial(self._on_the_loop, self._note))
            async with open_queue(client, self._lobby) as lobby, trio.open_nursery() as nursery:
                nursery.start_soon(self._top_up, client, nursery)
                while arrival := await call_dask(lobby.get):
                    nursery.start_soon(self._take_on, client, nursery, *arrival)
                raise Disconnected("its queues were closed")
        except* Disconnected:
            for host in list(self._at_work.values()):
                self._pools.lose(host, "its scheduler went away")
            raise
        finally:
            self._queued.clear()
            self._at_work.clear()
            with trio.move_on_after(_RETRY_DELAY, shield=True), suppress(Disconnected):
                await call_dask(client.close)

    async def _top_up(self, client: Client, nursery: trio.Nursery) -> None:
        while True:
            waiting = await self._pools.seating.wait_for_demand(self._names)
            working = len(self._at_work)
            wanted = min(waiting, max(_FEWEST_QUEUED, working), _MOST_TASKS - working)
            while len(self._queued) < wanted:
                self._queued.add(ticket := f"yukta-{new_id()}")
                nursery.start_soon(self._submit, client, ticket)
            await trio.sleep(_TOP_UP_EVERY)

    async def _submit(self, client: Client, ticket: str) -> None:
        done = trio.Event()
        future = await call_dask(client.submit, work_a_shift, self._lobby, ticket, key=ticket)
        future.add_done_callback(lambda _: self._on_the_loop(done.set))
        await done.wait()
        try:
            await call_dask(future.result)
        except Disconnected as error:
            self._dismiss(ticket, str(error))
            if ticket in self._queued:
                self._complain(f"its task does not start on {self._address}: {error}")
                await trio.sleep(_RETRY_DELAY)
        self._queued.discard(ticket)

    async def _take_on(
        self, client: Client, nursery: trio.Nursery, ticket: str, instance: str
    ) -> None:
        def joined(host: Host) -> None:
            self._queued.discard(ticket)
            self._at_work[ticket] = host
            for name in self._names:
                self._pools.troubles.pop(name, None)
            nursery.start_soon(self._dismiss_when_idle, ticket, host)

        self._dismiss(ticket, "Dask has started its task anew")
        with suppress(Disconnected):
            async with open_wire(client, instance, is_server=True) as wire:
                hello = structs.replace(await receive_greeting(wire, Hello), pools=self._names)
                await self._pools.employ(wire, hello, joined)

    async def _dismiss_when_idle(self, ticket: str, host: Host) -> None:
        seated = None
        while not host.is_gone and (host.seats or host.seated != seated):
            seated = host.seated
            await trio.sleep(_LINGER)
        if self._at_work.get(ticket) is host:
            self._dismiss(ticket, "it is idle")

    def _note(self, event: tuple[float, Json]) -> None:
        """The scheduler knows of a worker's death long before its lease would run out."""
        _, news = event
        if isinstance(news, dict) and news.get("action") == "remove-worker":
            for ticket in news.get("processing-tasks", ()):
                self._dismiss(ticket, "it has left the cluster")

    def _on_the_loop(self, action: Callable[..., object], *arguments: object) -> None:
        with suppress(trio.RunFinishedError):
            self._loop.run_sync_soon(action, *arguments)

    def _dismiss(self, ticket: str, why: str) -> None:
        if host := self._at_work.pop(ticket, None):
            host.link.drop(why)

    def _complain(self, trouble: str) -> None:
        if trouble not in self._pools.troubles.values():
            log.warning("The pool %s has no workers: %s", ", ".join(sorted(self._names)), trouble)
        self._pools.troubles.update(dict.fromkeys(self._names, trouble))
