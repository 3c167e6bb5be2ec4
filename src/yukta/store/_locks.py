"""Mutual exclusion by name across all servers, first come first served.

A server queues with a row, and holds the lock once no earlier row has that name. It lets go in the
commit of what it wrote meanwhile or a later one, so the next holder reads all of that. A server
that is alone writes no rows until another joins.
"""

from collections.abc import AsyncIterator, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial
from typing import TypedDict

import trio
from sqlalchemy import BigInteger, Connection, bindparam, delete, insert, select

from yukta.model import digest
from yukta.plugin import KeyedLock

from ._database import Database
from ._schema import locks

_FIRST_WAIT = 0.02  # As a share of the backend's time between polls.
_NO_OTHER_SERVERS = nullcontext()

_OWN = (
    locks.c.owner == bindparam("me", type_=BigInteger),
    locks.c.name.in_(bindparam("names", expanding=True)),
)
_QUEUE = insert(locks)
_LEAVE = delete(locks).where(*_OWN)
_other = locks.alias("other")
_AHEAD = (
    select(_other.c.id).where(*_OWN, _other.c.name == locks.c.name, _other.c.id < locks.c.id)
).limit(1)


class _Given(TypedDict):
    me: int
    names: list[str]


class Locks:
    """A name is text, or a tuple of texts."""

    def __init__(self, database: Database) -> None:
        self.local = KeyedLock()  # Among this server's tasks only.
        self.epoch = 0
        self.is_alone = True
        self.has_had_company = False
        self._database = database
        self._without_rows: set[tuple[Hashable, ...]] = set()

    def take(self, name: Hashable) -> AbstractAsyncContextManager[None]:
        return self._take(name) if self._database.backend.is_shared else self.local.take(name)

    def across_servers(self, *names: Hashable) -> AbstractAsyncContextManager[None]:
        """For a task that holds each of these in `local`."""
        return self._hold(names) if self._database.backend.is_shared else _NO_OTHER_SERVERS

    def expect_others(self) -> None:
        """Give each lock that is held now its rows."""
        self.is_alone, self.has_had_company = False, True
        while self._without_rows:
            self._database.decide(partial(_queue, self._given(self._without_rows.pop())))

    @asynccontextmanager
    async def _take(self, name: Hashable) -> AsyncIterator[None]:
        async with self.local.take(name), self._hold((name,)):
            yield

    @asynccontextmanager
    async def _hold(self, names: tuple[Hashable, ...]) -> AsyncIterator[None]:
        try:
            if self.is_alone:
                self._without_rows.add(names)
            else:
                await self._wait_for_turn(self._given(names))
            yield
        finally:
            if names in self._without_rows:
                self._without_rows.remove(names)
            else:
                given = self._given(names)
                self._database.decide(lambda connection: connection.execute(_LEAVE, given).close())

    async def _wait_for_turn(self, given: _Given) -> None:
        database = self._database
        is_behind, pause = await database.decided(partial(_queue, given)), _FIRST_WAIT
        while is_behind:
            await trio.sleep(pause * database.backend.poll)
            is_behind, pause = bool(await database.fetch(_AHEAD, given)), min(1.5 * pause, 1)

    def _given(self, names: tuple[Hashable, ...]) -> _Given:
        return _Given(me=self.epoch, names=[digest(ascii(name)) for name in names])


def _queue(given: _Given, connection: Connection) -> bool:
    """Says whether another server is ahead."""
    connection.execute(_QUEUE, [{"name": name, "owner": given["me"]} for name in given["names"]])
    return connection.scalar(_AHEAD, given) is not None
