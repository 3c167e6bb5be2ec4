"""Two queues on a Dask scheduler, as the transport between the server and one task."""

import math
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import trio
from distributed import Client, Queue

from ._frames import Disconnected

_CLOSING_TIME = 2.0
_END = b""

Result = TypeVar("Result")


async def call_dask(call: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Dask's calls block, some for long, so they must not use up Trio's default threads."""
    try:
        return await trio.to_thread.run_sync(
            partial(call, *arguments, **options),
            limiter=trio.CapacityLimiter(math.inf),
            abandon_on_cancel=True,
        )
    except Exception as error:
        raise Disconnected(f"Dask says {type(error).__name__}: {error}") from error


@asynccontextmanager
async def open_queue(client: Client, name: str) -> AsyncIterator[Queue]:
    """On exit the queue's reader is woken, or its thread would be left blocked for ever."""
    queue = await call_dask(Queue, name, client)
    try:
        yield queue
    finally:
        with trio.move_on_after(_CLOSING_TIME, shield=True), suppress(Disconnected):
            await call_dask(queue.put, _END)
        queue.close()


class QueueTransport:
    def __init__(self, inbound: Queue, outbound: Queue) -> None:
        self._inbound = inbound
        self._outbound = outbound

    async def send(self, message: bytes) -> None:
        await call_dask(self._outbound.put, message)

    async def receive(self) -> bytes:
        if message := await call_dask(self._inbound.get):
            return bytes(message)
        raise Disconnected("the connection closed")


@asynccontextmanager
async def open_transport(
    client: Client, instance: str, *, is_server: bool
) -> AsyncIterator[QueueTransport]:
    async with (
        open_queue(client, f"yukta-{instance}-up") as up,
        open_queue(client, f"yukta-{instance}-down") as down,
    ):
        yield QueueTransport(up, down) if is_server else QueueTransport(down, up)
