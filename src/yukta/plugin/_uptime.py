"""A clock for a node that measures time across its waits, in which its run may be parked."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from yukta.model import now
from yukta.settings import Settings


@asynccontextmanager
async def open_uptime_clock(_: Settings) -> AsyncIterator[Callable[[], float]]:
    """For `context.shared`. On a server it gives one that stops while no server is up."""
    yield now
