"""Limits on how many calls are at one database or file at once, shared by all runs."""

from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

import trio

from yukta.settings import Settings


class Slots:
    """A semaphore for each key, which lasts while a call holds it or waits for it."""

    def __init__(self) -> None:
        self._semaphores = WeakValueDictionary[Hashable, trio.Semaphore]()

    def at(self, key: Hashable, count: int) -> trio.Semaphore:
        return self._semaphores.setdefault(key, trio.Semaphore(count))


@asynccontextmanager
async def open_slots(settings: Settings) -> AsyncIterator[Slots]:
    """The opener for `Context.shared`."""
    yield Slots()


def own_thread() -> trio.CapacityLimiter:
    """A limiter for a call whose intent is stored, which must not queue behind others' threads."""
    return trio.CapacityLimiter(1)
