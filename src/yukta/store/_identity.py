"""A store's secret key, and whether it is a restored copy.

Both are entries of the server. They are written while the store is opened or copied, so they are
durable before anything depends on them. The functions here block.
"""

import secrets
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, delete, insert, select

from yukta.model import Json, decode_json, encode_json

from ._schema import entries

_SPACE = "store"  # Other spaces are digests, so no plugin can name this one.
_KEY, _RESTORED, _LOCATION = "key", "restored", "home"


class Identity(NamedTuple):
    """A copy has the key of its original, so its version ids stay what they were."""

    key: bytes
    is_restored: bool


def new_identity() -> Identity:
    return Identity(secrets.token_bytes(32), is_restored=False)


def read_identity(connection: Connection) -> Identity | None:
    """`None` until an owner has given the store a key."""
    key = _get(connection, _KEY)
    return Identity(bytes.fromhex(key), bool(_get(connection, _RESTORED))) if key else None


def ensure_key(connection: Connection) -> None:
    if _get(connection, _KEY) is None:
        _set(connection, _KEY, new_identity().key.hex())


def record_location(connection: Connection, location: str) -> None:
    """Note where the store is now. One that was last opened elsewhere is a restored copy."""
    earlier = _get(connection, _LOCATION)
    if earlier != location:
        _set(connection, _LOCATION, location)
        if earlier is not None:
            mark_restored(connection)


def mark_restored(connection: Connection) -> None:
    _set(connection, _RESTORED, True)


def _get(connection: Connection, name: str) -> Json:
    value = connection.scalar(select(entries.c.value).where(_named(name)))
    return None if value is None else decode_json(value)


def _set(connection: Connection, name: str, value: Json) -> None:
    connection.execute(delete(entries).where(_named(name)))
    row = {"session_id": "", "space": _SPACE, "key": name, "value": encode_json(value)}
    connection.execute(insert(entries).values(row))


def _named(name: str) -> ColumnElement[bool]:
    return and_(entries.c.session_id == "", entries.c.space == _SPACE, entries.c.key == name)


UNMARK_RESTORED = delete(entries).where(_named(_RESTORED))
