"""Connections that are not in use, which the SQL_QUERY nodes of a server share."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any

from yukta.settings import Settings

_MOST_IDLE = 8


class IdleConnections:
    """Open connections by address. Past a limit the oldest are closed. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: list[tuple[str, Any]] = []
        self._room = _MOST_IDLE

    def take(self, address: str) -> Any:
        with self._lock:
            places = (place for place, kept in enumerate(self._kept) if kept[0] == address)
            place = max(places, default=None)
            return None if place is None else self._kept.pop(place)[1]

    def put(self, address: str, connection: Any) -> None:
        with self._lock:
            self._kept.append((address, connection))
            self._trim()

    def close(self) -> None:
        with self._lock:
            self._room = 0
            self._trim()

    def _trim(self) -> None:
        while len(self._kept) > self._room:
            self._kept.pop(0)[1].close()


@asynccontextmanager
async def open_idle_connections(settings: Settings) -> AsyncIterator[IdleConnections]:
    """The opener for `Context.shared`."""
    with closing(IdleConnections()) as idle:
        yield idle
