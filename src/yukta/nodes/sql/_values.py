"""The values of a database as JSON, and back."""

from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from math import isfinite

import msgspec

from yukta.model import BadInput, Json, JsonObject, quoted, read_json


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
    return msgspec.to_builtins(value, enc_hook=str)


def as_bytes(value: Json, advice: str) -> bytes:
    """The inverse of `as_json` for bytes."""
    with suppress(TypeError, ValueError):
        if b64encode(content := b64decode(value)).decode() == "".join(value.split()):
            return content
    raise BadInput(f"Bytes are given as base64, and {quoted(value)} is not that; {advice}")


def _decimal(value: Decimal) -> Json:
    """A number, unless JSON has none for it: NaN, an infinity, or thousands of digits."""
    digits = f"{value:f}"
    try:
        return read_json(digits)
    except ValueError:
        return digits
