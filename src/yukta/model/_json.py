"""JSON values: the only data that messages, expressions and the store deal in."""

import json
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from typing import Any, NoReturn, TypeAlias

import msgspec

from ._errors import BadInput
from ._numbers import as_decimal, plain_digits, read_decimal
from ._wording import quoted

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Json]

# Far below Python's own limit, which depends on the reader's stack: a value just short of that
# could be stored and then never read.
_DEEPEST = 128
_TOO_DEEP = f"a value is nested more than {_DEEPEST} levels deep"
_BYTES_WORTH_A_CALL = 100  # Writing this many takes about as long as one call of a hook.
_ONE_KIND_OF_BRACKET = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


_encoder = msgspec.json.Encoder(decimal_format="number")
encode_json, encode_json_lines = _encoder.encode, _encoder.encode_lines


class _Decoder:
    """Reads each number in an untyped place with `read_decimal`."""

    def __init__(self, shape: Any) -> None:
        self._exact = msgspec.json.Decoder(shape, float_hook=read_decimal)
        self._rounding = msgspec.json.Decoder(shape)
        self.decode = self._exact.decode

    def decode_lines(self, data: bytes | str) -> list[Any]:
        # A Python call for each float would double the time of a stream that is full of them.
        # If the plain reading is written back as the same bytes, it has rounded nothing.
        if isinstance(data, bytes) and data.count(b".") * _BYTES_WORTH_A_CALL > len(data):
            with suppress(ValueError):
                values = self._rounding.decode_lines(data)
                if encode_json_lines(values).rstrip() == data.rstrip():
                    return values
        return self._exact.decode_lines(data)


def json_decoder(shape: Any = Any) -> _Decoder:
    """Every decoder comes from here, so that all read a user's values alike."""
    return _Decoder(shape)


decode_json = json_decoder().decode  # For what Yukta wrote itself.


class _HoldsDecimal(Exception):
    """Ends an attempt to encode a value whose numbers are not all integers and floats."""


def _refuse_decimal(_: Decimal) -> NoReturn:
    raise _HoldsDecimal


# Floats come back from their own text unchanged, so these spare a Python call for each of them.
_encode_floats = msgspec.json.Encoder(decimal_format=_refuse_decimal).encode
_decode_floats = msgspec.json.Decoder().decode


def read_json(text: str | bytes, *, unique_keys: bool = False) -> Json:
    """JSON from outside. Raises `ValueError`, also for a repeated key if they are to be unique."""
    data = text.encode() if isinstance(text, str) else text
    try:
        value = decode_json(data)
    except RecursionError:
        raise BadInput(_TOO_DEEP) from None
    require_shallow(data)
    # A key that was overwritten takes a colon with it, though an escaped colon can make up for it.
    if unique_keys and (data.count(b":") != encode_json(value).count(b":") or b"\\u003" in data):
        json.loads(data, object_pairs_hook=_require_unique)
    return value


def copy_json(value: object) -> Json:
    """The value as it would come back from the store, sharing nothing with the original."""
    try:
        try:
            data, decode = _encode_floats(value), _decode_floats
        except _HoldsDecimal:
            data, decode = encode_json(value), decode_json
        if len(data) > 2 * _DEEPEST:  # Most are too short to be worth the call.
            require_shallow(data)
        copy = decode(data)
        if b"null" in data and copy != value:
            _require_finite(value)
    except (TypeError, ValueError, RecursionError) as error:
        cause = _TOO_DEEP if isinstance(error, RecursionError) else error
        raise BadInput(f"The value is not JSON: {cause}") from error
    return copy


def to_builtins(value: object) -> Json:
    """Structs as objects. Left to itself, msgspec would also turn a `Decimal` into text."""
    return msgspec.to_builtins(value, builtin_types=(Decimal,))


def require_shallow(data: bytes) -> None:
    """Raise `BadInput` if this valid JSON is nested too deeply. No byte is visited in Python."""
    if len(data) <= 2 * _DEEPEST or data.count(b"[") + data.count(b"{") <= _DEEPEST:
        return
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = data.translate(_ONE_KIND_OF_BRACKET, _ALL_BUT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(structure.split(b'"')[::2])  # Those outside of strings.
    for levels_left in range(_DEEPEST, 0, -1):
        if len(brackets) <= 2 * levels_left:
            return
        brackets = brackets.replace(b"[]", b"")
    if brackets:
        raise BadInput(_TOO_DEEP)


def as_text(value: Json) -> str:
    """A string as it is, and any other value as JSON. A number on its own has no exponent."""
    if isinstance(value, str):
        return value
    is_decimal = type(value) in (float, Decimal) and as_decimal(value).is_finite()
    return plain_digits(value) if is_decimal else encode_json(value).decode()


def _require_finite(value: object) -> None:
    """Our encoder writes NaN and infinity as null, where the standard one can refuse them."""
    try:
        json.dumps(msgspec.to_builtins(value), allow_nan=False)
    except ValueError:
        raise ValueError("it holds NaN or infinity; use None") from None


def _require_unique(pairs: list[tuple[str, Json]]) -> None:
    if len(dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quoted(key)} is given twice")
