"""What a store knows of itself: its secret key, its downtime, and whether it is a restored copy.

All are entries of the server, written as the store is opened, closed or copied. The functions here
block.
"""

import secrets
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, delete, insert, select

from yukta.model import Json, decode_json, encode_json

from ._schema import entries

_SPACE = "store"  # Other spaces are digests, so no plugin can name this one.
_KEY, _RESTORED, _LOCATION, _UPTIME = "key", "restored", "home", "uptime"


class Uptime(NamedTuple):
    """The store is up while any server has it open."""

    since: float
    downtime: float  # In all, before that.
    last_noted: float


def read_key(connection: Connection) -> bytes:
    """A copy has the key of its original, so its version ids stay what they were."""
    return bytes.fromhex(_get(connection, _KEY))


def ensure_key(connection: Connection) -> None:
    if _get(connection, _KEY) is None:
        _set(connection, _KEY, secrets.token_hex(32))


def read_uptime(connection: Connection, time: float) -> Uptime:
    return Uptime(*_get(connection, _UPTIME) or (time, 0, time))


def note_uptime(connection: Connection, time: float) -> None:
    _set(connection, _UPTIME, [*read_uptime(connection, time)._replace(last_noted=time)])


def count_downtime(connection: Connection, time: float) -> Uptime:
    """At a boot."""
    _, downtime, last_noted = read_uptime(connection, time)
    uptime = Uptime(time, downtime + max(0, time - last_noted), time)
    _set(connection, _UPTIME, [*uptime])
    return uptime


def record_location(connection: Connection, location: str) -> None:
    """Note where the store is now. One that was last opened elsewhere is a restored copy."""
    earlier = _get(connection, _LOCATION)
    if earlier != location:
        _set(connection, _LOCATION, location)
        if earlier is not None:
            mark_restored(connection)


def mark_restored(connection: Connection) -> None:
    _set(connection, _RESTORED, True)


def is_restored(connection: Connection) -> bool:
    return bool(_get(connection, _RESTORED))


def take_restored_mark(connection: Connection) -> bool:
    return bool(connection.execute(delete(entries).where(_named(_RESTORED))).rowcount)


def _get(connection: Connection, name: str) -> Json:
    value = connection.scalar(select(entries.c.value).where(_named(name)))
    return None if value is None else decode_json(value)


def _set(connection: Connection, name: str, value: Json) -> None:
    connection.execute(delete(entries).where(_named(name)))
    row = {"session_id": "", "space": _SPACE, "key": name, "value": encode_json(value)}
    connection.execute(insert(entries).values(row))


def _named(name: str) -> ColumnElement[bool]:
    return and_(entries.c.session_id == "", entries.c.space == _SPACE, entries.c.key == name)
