"""JSON values by key, for what outlives one node: limits, counters, conversations."""

import math

from cachetools import LRUCache
from sqlalchemy import Connection, bindparam, delete, func, insert, or_, select

from yukta.model import Json, decode_json, digest, encode_json, now

from ._commit import StoredEntry
from ._database import Database
from ._locks import Locks
from ._schema import entries

_THE_SERVER = ""
_TURNS = "turns"  # Other spaces are digests, so no plugin can name this one.
_SPACES_COUNTED = 4096
_UNCOUNTED = 2**62
_OVERHEAD = 100

_ALIVE_IN_SPACE = (
    entries.c.session_id == bindparam("session_id"),
    entries.c.space == bindparam("space"),
    or_(entries.c.expires_at.is_(None), entries.c.expires_at > bindparam("now")),
)
_VALUE = select(entries.c.value).where(*_ALIVE_IN_SPACE, entries.c.key == bindparam("key"))
_COUNT = select(func.count()).where(*_ALIVE_IN_SPACE)


class Entries:
    """The server's own, or one session's. What is put is seen at once, before it is durable.

    Spaces and keys are stored as digests, so they may be any text of any length.
    """

    def __init__(
        self,
        database: Database,
        locks: Locks,
        session_id: str = _THE_SERVER,
        upper_bounds: LRUCache[tuple[str, str], int] | None = None,
    ) -> None:
        self._database = database
        self._locks = locks
        self._session_id = session_id
        # By session and space: its last count, plus one for each value put since.
        self._upper_bounds = LRUCache(_SPACES_COUNTED) if upper_bounds is None else upper_bounds

    def of(self, session_id: str) -> "Entries":
        return Entries(self._database, self._locks, session_id, self._upper_bounds)

    async def get(self, space: str, key: str) -> Json:
        """The value, or `None`."""
        space, key = digest(space), digest(key)
        place = (self._session_id, space, key)
        for commit in self._database.uncommitted:
            if place in commit.entries:
                entry = commit.entries[place]
                is_alive = entry and (entry.expires_at or math.inf) > now()
                return decode_json(entry.value) if entry and is_alive else None
        rows = await self._database.fetch(_VALUE, {**self._space(space), "key": key})
        return decode_json(rows[0].value) if rows else None

    async def has_room(self, space: str, most: int) -> bool:
        """Whether the space has fewer than `most` keys. It is counted only when near that."""
        name = (self._session_id, space)
        if self._locks.has_had_company:  # Other servers may have added keys.
            self._upper_bounds.pop(name, None)
        if (before := self._upper_bounds.setdefault(name, _UNCOUNTED)) < most:
            return True
        await self._database.barrier()
        [(count,)] = await self._database.fetch(_COUNT, self._space(digest(space)))
        if name in self._upper_bounds:
            self._upper_bounds[name] += count - before  # What was put meanwhile still counts.
        return bool(count < most)

    def put(self, space: str, key: str, value: Json, *, ttl: float | None = None) -> None:
        """Set a value, or remove it with `None`. It may be given `ttl` seconds to live."""
        entry = None
        if value is not None:
            entry = StoredEntry(encode_json(value), None if ttl is None else now() + ttl)
            if (name := (self._session_id, space)) in self._upper_bounds:
                self._upper_bounds[name] += 1
        commit = self._database.change(_OVERHEAD + (len(entry.value) if entry else 0))
        commit.entries[self._session_id, digest(space), digest(key)] = entry

    async def reserve_turn(self, key: str, interval: float) -> float:
        """The next free time in a series that all servers share, spaced by `interval` seconds."""
        place, time = {"session_id": _THE_SERVER, "space": _TURNS, "key": digest(key)}, now()
        named = [entries.c[name] == value for name, value in place.items()]

        def reserve(connection: Connection) -> float:
            taken = connection.scalar(delete(entries).where(*named).returning(entries.c.expires_at))
            turn = max(time, taken or 0)
            connection.execute(
                insert(entries), {**place, "value": b"0", "expires_at": turn + interval}
            )
            return turn

        return await self._database.decided(reserve)

    def clear(self) -> None:
        """Delete them all. This runs last in the pending commit, so it also covers its puts."""
        self._database.submit(delete(entries).where(entries.c.session_id == self._session_id))

    def _space(self, digested: str) -> dict[str, object]:
        return {"session_id": self._session_id, "space": digested, "now": now()}
