"""The workers that are connected to this server, whether over a websocket or through Dask."""

import logging
from collections.abc import Callable
from functools import partial

from yukta.model import CallFailed, quoted
from yukta.settings import Settings

from ._connection import Connection, Transport
from ._frames import (
    AttemptFrame,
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
from ._shared_settings import shared_settings
from ._slots import ConnectedWorker, SlotAllocator

_TOO_LATE = Fault.of(CallFailed("The attempt is over", retryable=False))

log = logging.getLogger("yukta.remote")


class WorkerRegistry:
    """Serves each worker's connection, and routes its frames to the attempts that it runs."""

    def __init__(self, settings: Settings) -> None:
        self.allocator = SlotAllocator()
        self.outages: dict[str, str] = {}  # By pool, why its cluster supplies no workers.
        self._settings = settings

    async def serve(
        self,
        transport: Transport,
        hello: Hello,
        on_connect: Callable[[ConnectedWorker], None] | None = None,
    ) -> None:
        """Register a worker that has said `hello`, and serve it until it disconnects."""
        lease, worker = self._settings.workers.lease, ConnectedWorker(hello)
        await transport.send(encode_frame(Welcome(lease, shared_settings(self._settings))))
        for earlier in [
            old for old in self.allocator.workers if old.hello.instance == hello.instance
        ]:
            earlier.connection.drop("it has connected anew")
        worker.connection = Connection(transport, lease, partial(self.mark_lost, worker))
        self.allocator.add(worker)
        if on_connect is None:
            log.info("Worker %s has joined", quoted(hello.worker_id))
        else:
            on_connect(worker)
        try:
            await worker.connection.run(partial(self._receive, worker))
        except Exception:
            log.exception("The connection to worker %s broke", quoted(hello.worker_id))
            self.mark_lost(worker, "its connection broke")
        finally:
            # Not a loss: at a shutdown, the next boot recovers its calls.
            self.allocator.remove(worker)

    def _receive(self, worker: ConnectedWorker, frames: list[Frame]) -> None:
        for frame in frames:
            if isinstance(frame, Draining):
                worker.is_draining = True
                self.allocator.grant_slots(worker)
            elif not isinstance(frame, AttemptFrame):
                raise Disconnected(f"it sent a {type(frame).__name__} out of turn")
            elif listener := worker.listeners.get(frame.number):
                listener(frame)
            elif isinstance(frame, Request):  # A thread of the worker may be blocked on the reply.
                worker.connection.send(Reply(frame.number, frame.id, fault=_TOO_LATE))

    def mark_lost(self, worker: ConnectedWorker, why: str) -> None:
        """Tell the worker's attempts that it is gone. Any later frame from it is ignored."""
        self.allocator.remove(worker)
        listeners, worker.listeners = worker.listeners, {}
        name = quoted(worker.hello.worker_id)
        if listeners:
            log.warning("Worker %s was lost with %d attempts: %s", name, len(listeners), why)
        elif not worker.hello.pools <= self._settings.clusters.keys():
            log.info("Worker %s has left: %s", name, why)
        for listener in listeners.values():
            listener(f"Worker {name} was lost: {why}")
