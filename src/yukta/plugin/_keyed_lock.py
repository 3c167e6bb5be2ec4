"""Mutual exclusion by key, first come first served."""

from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

import trio


class KeyedLock:
    """A lock for each key, which exists only while someone holds it or waits for it."""

    def __init__(self) -> None:
        self._queues: dict[Hashable, list[trio.Event]] = {}

    @asynccontextmanager
    async def take(self, key: Hashable) -> AsyncIterator[None]:
        """The caller joins the queue before any checkpoint, so the order is that of the calls."""
        queue = self._queues.setdefault(key, [])
        queue.append(mine := trio.Event())
        try:
            if queue[0] is not mine:
                await mine.wait()
            yield
        finally:
            queue.remove(mine)
            if queue:
                queue[0].set()
            else:
                del self._queues[key]

    def queue_length(self, key: Hashable) -> int:
        """How many tasks hold the lock or wait for it."""
        return len(self._queues.get(key, ()))
