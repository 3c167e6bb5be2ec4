"""JSON values as SQLite's parameters.

SQLite cannot say what type a `?` needs, and converts whatever arrives without complaint. So the
declared type of the marker's column, where it plainly has one, decides how a value is bound.
"""

import sqlite3
from collections import defaultdict
from decimal import Decimal
from typing import Literal, TypeAlias

from yukta.model import BadInput, Json, as_text, quoted

from ._markers import Column, unquoted
from ._statement import Statement
from ._transaction import Values
from ._values import as_bytes

_Kind: TypeAlias = Literal["text", "bytes", "other"]

_TABLES = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
_COLUMNS = "SELECT name, type FROM pragma_table_info(?)"


class Binding:
    """Gives the text and the parameters with which to run a statement."""

    def __init__(self, connection: sqlite3.Connection, statement: Statement) -> None:
        self._statement, self._sql = statement, statement.rewritten({})
        columns = [marker.column for marker in statement.markers]
        known = _kinds_of_columns(connection, statement) if any(columns) else {}
        self._kinds = [known.get(column, "other") if column else "other" for column in columns]

    def bind(self, values: Values) -> tuple[str, list[object]]:
        parameters: list[object] = []
        lists: dict[int, str] = {}
        for marker, kind, value in zip(self._statement.markers, self._kinds, values, strict=True):
            if marker.in_list and isinstance(value, list):
                lists[marker.token] = ",".join("?" * len(value))
                parameters += (_parameter(element, kind) for element in value)
            else:
                parameters.append(_parameter(value, kind))
        return self._statement.rewritten(lists) if lists else self._sql, parameters


def decode(text: str | None, form: str) -> bytes | None:
    """PostgreSQL's function of that name, for SQLite."""
    if form != "base64":
        raise ValueError(form)
    return None if text is None else as_bytes(text, "decode needs that")


def _parameter(value: Json, kind: _Kind) -> object:
    if isinstance(value, str) and kind == "bytes":
        return as_bytes(value, "to store text there, write CAST(? AS BLOB)")
    if isinstance(value, list | dict):
        return as_text(value)
    is_too_long = isinstance(value, Decimal) or (
        isinstance(value, int) and not -(2**63) <= value < 2**63
    )
    if kind == "text" and (is_too_long or isinstance(value, float)):
        return as_text(value)  # SQLite would write only 15 digits of a float.
    if is_too_long:
        raise BadInput(
            f"SQLite would round {quoted(value)}. To keep its digits, put it in a TEXT column"
        )
    return value


def _kinds_of_columns(connection: sqlite3.Connection, statement: Statement) -> dict[Column, _Kind]:
    """For the tables that the statement names. A name on which they disagree is left out."""
    words = set(map(unquoted, statement.tokens))
    found = defaultdict[Column, set[_Kind]](set)
    for (table,) in connection.execute(_TABLES).fetchall():
        if (owner := table.upper()) in words:
            for position, (name, declared) in enumerate(connection.execute(_COLUMNS, [table])):
                for key in ((None, name.upper()), (owner, name.upper()), (owner, position)):
                    found[Column(*key)].add(_kind(declared.upper()))
    return {column: kinds.pop() for column, kinds in found.items() if len(kinds) == 1}


def _kind(declared: str) -> _Kind:
    """As SQLite derives a column's affinity."""
    if "INT" in declared:
        return "other"
    if any(word in declared for word in ("CHAR", "CLOB", "TEXT")):
        return "text"
    return "bytes" if "BLOB" in declared else "other"
