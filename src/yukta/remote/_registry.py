"""The workers that are connected to this server, whether over a websocket or through Dask."""

import logging
from collections.abc import Callable
from functools import partial

from yukta.model import quoted
from yukta.settings import Settings

from ._connection import Connection, Transport
from ._frames import AttemptFrame, Disconnected, Draining, Frame, Hello, Welcome, encode_frame
from ._shared_settings import shared_settings
from ._slots import ConnectedWorker, SlotAllocator

log = logging.getLogger("yukta.remote")


class WorkerRegistry:
    """Serves each worker's connection, and routes its frames to the attempts that it runs."""

    def __init__(self, settings: Settings) -> None:
        self.allocator = SlotAllocator()
        self.outages: dict[str, str] = {}  # By pool, why its cluster supplies no workers.
        self.on_change: Callable[[], None] = lambda: None  # A worker joins, drains or leaves.
        self._settings = settings

    async def serve(
        self,
        transport: Transport,
        hello: Hello,
        on_connect: Callable[[ConnectedWorker], None] | None = None,
    ) -> None:
        """Register a worker that has said `hello`, and serve it until it disconnects."""
        lease = self._settings.workers.lease
        worker = ConnectedWorker(hello, is_dask_task=on_connect is not None)
        await transport.send(encode_frame(Welcome(lease, shared_settings(self._settings))))
        for earlier in [
            old for old in self.allocator.workers if old.hello.instance == hello.instance
        ]:
            earlier.connection.drop("it has connected anew")
        worker.connection = Connection(transport, lease, partial(self.mark_lost, worker))
        self.allocator.add(worker)
        self.on_change()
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
            self.on_change()

    def _receive(self, worker: ConnectedWorker, frames: list[Frame]) -> None:
        for frame in frames:
            if isinstance(frame, Draining):
                worker.is_draining = True
                self.allocator.grant_slots(worker)
                self.on_change()
            elif isinstance(frame, AttemptFrame):
                worker.deliver(frame)
            else:
                raise Disconnected(f"it sent a {type(frame).__name__} out of turn")

    def mark_lost(self, worker: ConnectedWorker, why: str) -> None:
        """Tell the worker's attempts that it is gone. Any later frame from it is ignored."""
        self.allocator.remove(worker)
        listeners, worker.listeners = worker.listeners, {}
        name = quoted(worker.hello.worker_id)
        if listeners:
            log.warning("Worker %s was lost with %d attempts: %s", name, len(listeners), why)
        elif not worker.is_dask_task:
            log.info("Worker %s has left: %s", name, why)
        for listener in listeners.values():
            listener(f"Worker {name} was lost: {why}")
