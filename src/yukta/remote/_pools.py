"""An engine's pools: the workers that connect to it or to other servers, and Dask clusters."""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import trio

from yukta.model import Fatal, quoted
from yukta.peers import Peers
from yukta.settings import Settings

from ._borrowing import Borrowing
from ._connection import Transport, receive_handshake
from ._frames import Disconnected, Hello
from ._lending import Lending
from ._registry import WorkerRegistry

log = logging.getLogger("yukta.remote")


class Pools:
    """Shared by all the placed nodes of an engine."""

    def __init__(self, settings: Settings, nursery: trio.Nursery) -> None:
        self.registry = WorkerRegistry(settings)
        self.workers = self.registry.allocator.workers
        self.borrowing = Borrowing(self.registry.allocator, settings.workers.lease)
        self.settings = settings
        self._lending: Lending | None = None
        self._nursery = nursery
        self._unconnected = defaultdict[str, set[str]](set)  # Pools by cluster address.
        for pool, address in settings.clusters.items():
            self._unconnected[address].add(pool)

    def require(self, pool: str) -> None:
        """Fail if nothing can serve the pool. If a cluster does, connect to it on first use."""
        if not self.settings.can_serve(pool):
            raise Fatal(
                f"Nothing can serve the pool {quoted(pool)}: "
                f"give the server workers.token, or set clusters.{pool}"
            )
        if (address := self.settings.clusters.get(pool, "")) in self._unconnected:
            if find_spec("distributed") is None:
                raise Fatal(f"clusters.{pool} needs an extra: pip install 'yukta[dask]'")
            serve = partial(self._serve_cluster, address, frozenset(self._unconnected.pop(address)))
            # The task gets an empty context, since it outlives this run.
            Context().run(self._nursery.start_soon, serve)

    def share(self, peers: Peers) -> None:
        """Lend the workers that connect here to the other servers, and borrow theirs."""
        self.borrowing.accept_lenders(peers)
        self._lending = Lending(self.registry, peers, self.settings.workers.lease)
        self._nursery.start_soon(self._lending.run)

    async def wind_down(self) -> None:
        """Wait for the calls that other servers have in flight on the workers here."""
        if self._lending is not None:
            await self._lending.wind_down()

    async def admit(self, transport: Transport) -> None:
        """Serve a worker that has shown the token, for as long as it stays."""
        try:
            await self.registry.serve(transport, await receive_handshake(transport, Hello))
        except Disconnected as error:
            log.warning("A worker was turned away: %s", error)

    async def _serve_cluster(self, address: str, pools: frozenset[str]) -> None:
        await trio.to_thread.run_sync(import_module, "distributed")  # Too slow for the loop.
        from ._dask_cluster import DaskCluster

        await DaskCluster(self.registry, address, pools).serve()


@asynccontextmanager
async def open_pools(settings: Settings) -> AsyncIterator[Pools]:
    """For `context.shared`, so that an engine has pools only once something asks for them."""
    async with trio.open_nursery() as nursery:
        yield Pools(settings, nursery)
        nursery.cancel_scope.cancel()
