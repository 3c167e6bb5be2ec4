"""Clients and pools that all runs share."""

import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

import trio

from yukta.plugin import KeyedLock
from yukta.settings import Settings

Resource = TypeVar("Resource")
_CLOSING_TIME = 5.0

log = logging.getLogger("yukta.engine")


class SharedResources:
    """Each is opened on first use, in a task of its own that outlives the run which asked."""

    def __init__(self, settings: Settings, nursery: trio.Nursery) -> None:
        self._settings = settings
        self._nursery = nursery
        self._opened: dict[object, Any] = {}
        self._locks = KeyedLock()
        self._closers: list[tuple[trio.Event, trio.Event]] = []  # Asked to close, and closed.

    async def get(
        self, opener: Callable[[Settings], AbstractAsyncContextManager[Resource]]
    ) -> Resource:
        while opener not in self._opened:
            async with self._locks.take(opener):
                if opener not in self._opened:
                    await self._nursery.start(self._hold, opener)
        resource: Resource = self._opened[opener]
        return resource

    def provide(
        self, opener: Callable[[Settings], AbstractAsyncContextManager[Resource]], value: Resource
    ) -> None:
        """Give this to whoever asks for what `opener` would open."""
        self._opened[opener] = value

    def is_open(self, opener: object) -> bool:
        return opener in self._opened

    async def close(self) -> None:
        """The last opened goes first, since it may have borrowed an earlier one."""
        self._nursery.cancel_scope.deadline = trio.current_time() + _CLOSING_TIME
        while self._closers:
            asked, closed = self._closers.pop()
            asked.set()
            await closed.wait()

    async def _hold(
        self,
        opener: Callable[[Settings], AbstractAsyncContextManager[object]],
        *,
        task_status: trio.TaskStatus[object],
    ) -> None:
        asked, closed = closer = trio.Event(), trio.Event()
        try:
            async with opener(self._settings) as resource:
                self._opened[opener] = resource
                self._closers.append(closer)
                task_status.started(resource)
                await asked.wait()
        except Exception:
            if opener not in self._opened:
                raise  # To the node that asked for it.
            log.exception("A shared resource broke; its next use opens it again")
            del self._opened[opener]
        finally:
            closed.set()
            if closer in self._closers:
                self._closers.remove(closer)
