"""Where psycopg's own reading and writing of a type would lose something."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any, Self

import attrs
import psycopg
from psycopg.abc import AdaptContext, Buffer, DumperKey
from psycopg.adapt import Dumper, Loader, PyFormat
from psycopg.pq import Format
from psycopg.types.json import set_json_loads
from psycopg.types.string import TextLoader

_TIMES = ("date", "time", "timetz", "timestamp", "timestamptz")
_RANGES = ("int4", "int8", "num", "date", "ts", "tstz")
# A timedelta has no months, and Python writes a range in a way that PostgreSQL cannot read.
_READ_AS_TEXT = ("interval", *(name + end for name in _RANGES for end in ("range", "multirange")))


@attrs.frozen
class Declared:
    """Text or a null, as a parameter of the type `oid`."""

    text: str | None
    oid: int


def register_types(connection: psycopg.Connection[Any]) -> None:
    for name in _READ_AS_TEXT:
        connection.adapters.register_loader(name, TextLoader)
    for name in _TIMES:
        connection.adapters.register_loader(name, _TimeLoader)
    connection.adapters.register_dumper(Declared, _DeclaredDumper)
    set_json_loads(partial(json.loads, parse_float=Decimal), connection)


class _TimeLoader(Loader):
    """Gives PostgreSQL's own text for what Python has no value for: `infinity`, BC, `24:00:00`."""

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        usual: Any = psycopg.adapters.get_loader(oid, Format.TEXT)
        self._load = usual(oid, context).load

    def load(self, data: Buffer) -> object:
        try:
            value = self._load(data)
            return value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value
        except (psycopg.DataError, OverflowError):
            return bytes(data).decode()


class _DeclaredDumper(Dumper):
    def get_key(self, obj: Declared, format: PyFormat) -> DumperKey:
        return (self.cls, obj.oid)  # type: ignore[return-value]

    def upgrade(self, obj: Declared, format: PyFormat) -> Self:
        dumper = type(self)(self.cls)
        dumper.oid = obj.oid
        return dumper

    def dump(self, obj: Declared) -> bytes | None:
        if obj.text is None:
            return None
        if "\0" in obj.text:
            raise psycopg.DataError("text cannot hold a NUL character")
        return obj.text.encode()
