"""JSON values as PostgreSQL's parameters.

A number or a boolean has the type that its literal would have. Any other value takes the type that
its place needs, and the server is asked which that is: a list may be an array or JSON, and text may
be base64 for a `bytea`.
"""

import re
import selectors
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import psycopg
from psycopg import errors, pq
from psycopg.adapt import PyFormat, Transformer
from psycopg.postgres import types
from psycopg.types.numeric import Int4

from yukta.model import Json, as_text, encode_json

from ._postgres_types import Declared
from ._statement import Statement
from ._transaction import Values
from ._values import as_bytes

_UNKNOWN = 0
_TEXT, _BYTEA = types["text"].oid, types["bytea"].oid
_JSON = (types["json"].oid, types["jsonb"].oid)
# What a type of the user's own is made of: a domain's base, or an array's element.
_MADE_OF = """
    SELECT typbasetype, CASE typcategory WHEN 'A' THEN typelem ELSE 0 END
    FROM pg_catalog.pg_type WHERE oid = $1
"""


class UntypedMarker(Exception):
    """Any type would do for this marker, as in `? IS NULL`. The transaction has failed."""

    def __init__(self, place: int) -> None:
        super().__init__()
        self.place = place


class _MarkerType(NamedTuple):
    """The type of a marker, or of its elements if it is an array."""

    oid: int = _UNKNOWN
    is_array: bool = False


class Binding:
    """Gives the text and the parameters with which to run a statement on each of a batch."""

    def __init__(self, statement: Statement, batch: Sequence[Values]) -> None:
        self._columns = list(zip(*batch, strict=True))  # All the values of each marker.
        self._lists = {
            place
            for place, values in enumerate(self._columns)
            if statement.markers[place].in_list and any(isinstance(each, list) for each in values)
        }
        self.sql = _numbered(statement, self._lists)
        self._declared = [
            _UNKNOWN if place in self._lists else _literal_type(values)
            for place, values in enumerate(self._columns)
        ]
        self._types = [_MarkerType()] * len(self._columns)

    def learn_types(self, connection: psycopg.Connection[Any]) -> None:
        """Raises `UntypedMarker`; call it again after `declare_text`."""
        if all(self._declared):
            return
        connection.pgconn.send_prepare(b"", self.sql.encode(), self._declared)
        try:
            _answer(connection.pgconn)
        except errors.IndeterminateDatatype as error:
            named = re.search(r"\$(\d+)", error.diag.message_primary or "")
            if named and self._declared[int(named[1]) - 1 : int(named[1])] == [_UNKNOWN]:
                raise UntypedMarker(int(named[1]) - 1) from error
            raise
        connection.pgconn.send_describe_prepared(b"")
        found = _answer(connection.pgconn)
        self._types = [
            _marker_type(found.param_type(n), connection) for n in range(len(self._types))
        ]

    def declare_text(self, place: int) -> None:
        self._declared[place] = _TEXT

    def bind(self, values: Values) -> list[object]:
        return [self._parameter(place, value) for place, value in enumerate(values)]

    def _parameter(self, place: int, value: Json) -> object:
        wanted = self._types[place]
        if place in self._lists and not isinstance(value, list):
            value = [value]
        if isinstance(value, int | float | Decimal):
            return _literal(value)
        if wanted.is_array and isinstance(value, list):
            return _elements(value, wanted.oid)
        text = None if value is None else _text(value, _UNKNOWN if wanted.is_array else wanted.oid)
        return Declared(text, oid) if (oid := self._declared[place]) else text


def _numbered(statement: Statement, lists: set[int]) -> str:
    """Here `?` is also an operator, which is written `??`, and only `ANY` takes an array."""
    new = {place: "?" for place, token in enumerate(statement.tokens) if token == "??"}
    for place, marker in enumerate(statement.markers):
        new[marker.token] = f"${place + 1} "
        if marker.in_list and place in lists:
            first = marker.in_list[0]
            is_negated = statement.tokens[first] == "NOT"
            new |= {first: " <>", first + 1: "ALL"} if is_negated else {first: " = ANY"}
    return statement.rewritten(new)


def _literal(value: int | float | Decimal) -> object:
    if type(value) is int and abs(value) < 2**31:
        return Int4(value)
    return Decimal(repr(value)) if isinstance(value, float) else value


def _literal_type(values: Sequence[Json]) -> int:
    """The type of a marker that is given only numbers or booleans, and perhaps nulls."""
    given = [value for value in values if value is not None]
    if not given or any(isinstance(value, str | list | dict) for value in given):
        return _UNKNOWN
    return Transformer().get_dumper(_literal(given[0]), PyFormat.AUTO).oid


def _text(value: Json, oid: int) -> str:
    text = as_text(value)
    if oid == _BYTEA and not text.startswith("\\x"):
        return "\\x" + as_bytes(value, "to store text there, write convert_to(?, 'UTF8')").hex()
    return text


def _elements(value: Json, oid: int) -> Json:
    """A list of texts has no type, so it takes that of its place."""
    if oid in _JSON:
        return [None if each is None else encode_json(each).decode() for each in value]
    if isinstance(value, list):
        return [_elements(each, oid) for each in value]
    return None if value is None else _text(value, oid)


def _marker_type(oid: int, connection: psycopg.Connection[Any]) -> _MarkerType:
    if built_in := types.get(oid):
        return _MarkerType(built_in.oid, oid == built_in.array_oid)
    base, element = connection.execute(_MADE_OF, [oid]).fetchone() or (0, 0)
    if base:
        return _marker_type(base, connection)
    return _MarkerType(_marker_type(element, connection).oid, True) if element else _MarkerType(oid)


def _answer(pgconn: pq.abc.PGconn) -> pq.abc.PGresult:
    """The result of what was just sent. libpq's own way of waiting for it would hold the GIL."""
    results = []
    with selectors.DefaultSelector() as selector:
        selector.register(pgconn.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
        while pgconn.flush():
            selector.select()
            pgconn.consume_input()
        selector.modify(pgconn.socket, selectors.EVENT_READ)
        while True:
            while pgconn.is_busy():
                selector.select()
                pgconn.consume_input()
            if (result := pgconn.get_result()) is None:
                break
            results.append(result)
    if results[0].status != pq.ExecStatus.COMMAND_OK:
        raise errors.error_from_result(results[0])
    return results[0]
