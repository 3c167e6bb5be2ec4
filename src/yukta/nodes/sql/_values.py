"""The rows of a database as JSON."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from math import isfinite

import msgspec

from yukta.model import BadInput, Json, JsonObject, quoted


def as_objects(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> list[JsonObject]:
    names = [column.lower() for column in columns]
    for name, uses in Counter(names).items():
        if uses > 1:
            raise BadInput(f"Several columns are named {quoted(name)}; tell them apart with AS")
    return [dict(zip(names, map(as_json, row), strict=True)) for row in rows]


def as_json(value: object) -> Json:
    match value:
        case None | str() | int():
            return value
        case float():
            return value if isfinite(value) else str(Decimal(value))
        case Decimal():
            return _decimal(value)
        case list() | tuple():
            return list(map(as_json, value))
        case dict():
            return {key: as_json(item) for key, item in value.items()}
        case datetime() if value.tzinfo is not None:
            value = value.astimezone(UTC)
    return msgspec.to_builtins(value, enc_hook=str)


def _decimal(value: Decimal) -> Json:
    """A number if one can hold it exactly, and otherwise its digits."""
    exponent = value.as_tuple().exponent
    if isinstance(exponent, int):
        if exponent >= 0 and value.adjusted() < 1000:
            return int(value)
        if Decimal(repr(float(value))) == value:
            return float(value)
    return f"{value:f}"
