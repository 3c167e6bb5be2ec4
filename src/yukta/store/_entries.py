"""JSON values by key, for what outlives one node: limits, counters, conversations."""

from sqlalchemy import ColumnElement, and_, delete, func, insert, or_, select

from yukta.model import Json, decode_json, digest, encode_json, now

from ._database import Database
from ._schema import entries

_THE_SERVER = ""


class Entries:
    """The server's own, or one session's.

    Spaces and keys are stored as digests, so they may be any text of any length.
    """

    def __init__(self, database: Database, session_id: str = _THE_SERVER) -> None:
        self._database = database
        self._session_id = session_id

    def of(self, session_id: str) -> "Entries":
        return Entries(self._database, session_id)

    async def get(self, space: str, key: str) -> Json:
        """The committed value, or `None`."""
        query = select(entries.c.value).where(self._at(space, key), _alive())
        rows = await self._database.fetch(query)
        return decode_json(rows[0].value) if rows else None

    async def count(self, space: str) -> int:
        query = select(func.count()).where(self._in(space), _alive())
        return int((await self._database.fetch(query))[0][0])

    def put(self, space: str, key: str, value: Json, *, ttl: float | None = None) -> None:
        """Set a value, or remove it with `None`. It may be given `ttl` seconds to live."""
        self._database.submit(delete(entries).where(self._at(space, key)))
        if value is not None:
            self._database.submit(
                insert(entries).values(
                    session_id=self._session_id,
                    space=digest(space),
                    key=digest(key),
                    value=encode_json(value),
                    expires_at=None if ttl is None else now() + ttl,
                )
            )

    def clear(self) -> None:
        self._database.submit(delete(entries).where(entries.c.session_id == self._session_id))

    def _in(self, space: str) -> ColumnElement[bool]:
        return and_(entries.c.session_id == self._session_id, entries.c.space == digest(space))

    def _at(self, space: str, key: str) -> ColumnElement[bool]:
        return and_(self._in(space), entries.c.key == digest(key))


def _alive() -> ColumnElement[bool]:
    return or_(entries.c.expires_at.is_(None), entries.c.expires_at > now())
