"""An engine's pools: the workers that have dialled in, and the clusters that are called on."""

import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import Context
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import trio

from yukta.model import CallFailed, Fatal, quoted
from yukta.settings import Settings

from ._frames import (
    About,
    Disconnected,
    Draining,
    Fault,
    Frame,
    Hello,
    Reply,
    Request,
    Welcome,
    encode_frame,
)
from ._link import Link, Wire, receive_greeting
from ._rules import rules_of
from ._seats import Host, Seating

_TOO_LATE = Fault.of(CallFailed("The attempt is over", retryable=False))

log = logging.getLogger("yukta.remote")


class Pools:
    """To it, a task on a cluster is one more worker."""

    def __init__(self, settings: Settings, nursery: trio.Nursery) -> None:
        self.seating = Seating()
        self.troubles: dict[str, str] = {}  # Why a cluster's pool gets no workers.
        self._settings = settings
        self._nursery = nursery
        self._uncalled = defaultdict[str, set[str]](set)  # Pools by the address of their cluster.
        for pool, address in settings.clusters.items():
            self._uncalled[address].add(pool)

    def require(self, pool: str) -> None:
        """A cluster is first contacted here, when a node needs it."""
        if not self._settings.can_serve(pool):
            raise Fatal(
                f"Nothing can serve the pool {quoted(pool)}: "
                f"give the server workers.token, or set clusters.{pool}"
            )
        if (address := self._settings.clusters.get(pool, "")) in self._uncalled:
            if find_spec("distributed") is None:
                raise Fatal(f"clusters.{pool} needs an extra: pip install 'yukta[dask]'")
            call = partial(self._call_on, address, frozenset(self._uncalled.pop(address)))
            Context().run(self._nursery.start_soon, call)  # It is of no one run.

    async def admit(self, wire: Wire) -> None:
        """Serve a worker that has shown the token, for as long as it stays."""
        try:
            await self.employ(wire, await receive_greeting(wire, Hello))
        except Disconnected as error:
            log.warning("A worker was turned away: %s", error)

    async def employ(
        self, wire: Wire, hello: Hello, on_joining: Callable[[Host], None] | None = None
    ) -> None:
        lease, host = self._settings.workers.lease, Host(hello)
        await wire.send(encode_frame(Welcome(lease, rules_of(self._settings))))
        for twin in [old for old in self.seating.hosts if old.hello.instance == hello.instance]:
            twin.link.drop("it has connected anew")
        host.link = Link(wire, lease, partial(self.lose, host))
        self.seating.add(host)
        if on_joining is None:
            log.info("Worker %s has joined", quoted(hello.worker_id))
        else:
            on_joining(host)
        try:
            await host.link.run(partial(self._hear, host))
        except Exception:
            log.exception("The connection to worker %s broke", quoted(hello.worker_id))
            self.lose(host, "its connection broke")
        finally:
            self.seating.remove(host)  # At a shutdown its calls are left for the next boot.

    def _hear(self, host: Host, frames: list[Frame]) -> None:
        for frame in frames:
            if isinstance(frame, Draining):
                host.is_draining = True
                self.seating.fill(host)
            elif not isinstance(frame, About):
                raise Disconnected(f"it sent a {type(frame).__name__} out of turn")
            elif listener := host.listeners.get(frame.number):
                listener(frame)
            elif isinstance(frame, Request):  # A thread there may be blocked on it.
                host.link.post(Reply(frame.number, frame.id, fault=_TOO_LATE))

    def lose(self, host: Host, why: str) -> None:
        """Whatever it may yet say is heard by no one."""
        self.seating.remove(host)
        listeners, host.listeners = host.listeners, {}
        name = quoted(host.hello.worker_id)
        if listeners:
            log.warning("Worker %s was lost with %d attempts: %s", name, len(listeners), why)
        elif not host.hello.pools <= self._settings.clusters.keys():
            log.info("Worker %s has left: %s", name, why)
        for listener in listeners.values():
            listener(f"Worker {name} was lost: {why}")

    async def _call_on(self, address: str, pools: frozenset[str]) -> None:
        await trio.to_thread.run_sync(import_module, "distributed")  # It takes most of a second.
        from ._cluster import Cluster

        await Cluster(self, address, pools).serve()


@asynccontextmanager
async def open_pools(settings: Settings) -> AsyncIterator[Pools]:
    """For `context.shared`, so that an engine has pools only once something asks for them."""
    async with trio.open_nursery() as nursery:
        yield Pools(settings, nursery)
        nursery.cancel_scope.cancel()
