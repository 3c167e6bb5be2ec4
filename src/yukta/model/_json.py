"""JSON values: the only data that messages, expressions and the store deal in."""

from typing import Any, TypeAlias

import msgspec

from ._errors import BadInput

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Json]

encode_json = msgspec.json.Encoder(decimal_format="number").encode
decode_json = msgspec.json.Decoder().decode


def copy_json(value: object) -> Json:
    """The value as it would come back from the store, sharing nothing with the original."""
    try:
        return decode_json(encode_json(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise BadInput(f"The value is not JSON: {error}") from error


def as_text(value: Json) -> str:
    """A string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else encode_json(value).decode()
