"""JSON values as the language sees them: their kinds, their text, and when two are equal."""

import math
import re
from decimal import Decimal

import msgspec

from yukta.model import Json, shorten

from ._budget import MAX_INTEGER_BITS, Budget
from ._errors import Fault

NUMBERS = (int, float)
CONTAINERS = (list, dict)
KINDS: dict[type, str] = {
    type(None): "null",
    bool: "a boolean",
    int: "an integer",
    float: "a decimal",
    str: "a string",
    list: "a list",
    dict: "an object",
}

_NUMBER = re.compile(r"[+-]?(?:([0-9]++)|(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?)")
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def kind_of(value: Json) -> str:
    return KINDS.get(type(value), "a value that is not JSON")


def to_text(value: Json) -> str:
    """A value as the language prints it: `4.0`, `null`, `[a, b]`, `{k=v}`."""
    return value if type(value) is str else print_value(value, Budget())


def print_value(value: Json, budget: Budget) -> str:
    if type(value) is list:
        return f"[{', '.join([print_value(item, budget) for item in value])}]"
    if type(value) is dict:
        budget.spend_characters(sum(map(len, value)))
        entries = [f"{key}={print_value(item, budget)}" for key, item in value.items()]
        return "{" + ", ".join(entries) + "}"
    text = value if type(value) is str else _print_scalar(value)
    budget.spend_characters(len(text) + (32 if text is value else 96))
    return text


def _print_scalar(value: bool | float | None) -> str:
    if type(value) is float and value and not 1e-3 <= abs(value) < 1e7:
        mantissa, exponent = f"{Decimal(repr(value)).normalize():E}".split("E")
        return f"{mantissa}{'' if '.' in mantissa else '.0'}E{int(exponent)}"
    return "null" if value is None else str(value).lower()


def to_number(text: str) -> int | float:
    """Read decimal notation, and none of the other things that Python would take for a number."""
    match = _NUMBER.fullmatch(text.strip())
    if match is None:
        raise Fault(f"'{shorten(text)}' is not a number")
    if len(match[0]) > MAX_INTEGER_BITS:
        raise OverflowError
    return bounded(int(match[0]) if match[1] else float(match[0]))


def bounded(number: int | float) -> int | float:
    """The number, unless it is infinite or has too many digits."""
    if number.bit_length() > MAX_INTEGER_BITS if isinstance(number, int) else math.isinf(number):
        raise OverflowError
    return number


def equal(left: Json, right: Json, budget: Budget) -> bool:
    """Python's `==`, except that `true` is not `1`, at any depth."""
    kind = type(left)
    if kind is not type(right):
        return kind in NUMBERS and type(right) in NUMBERS and left == right
    if kind in CONTAINERS:
        return len(left) == len(right) and fingerprint(left, budget) == fingerprint(right, budget)
    if kind is str and len(left) == len(right):
        budget.spend_characters(len(left))
    return bool(left == right)


def fingerprint(value: Json, budget: Budget) -> bytes:
    """Bytes that equal values share. Unlike numbers, they cannot be chosen to collide in a set."""
    budget.weigh(value)
    return _encode_sorted(_without_whole_decimals(value, budget))


def _without_whole_decimals(value: Json, budget: Budget) -> Json:
    budget.spend(6)
    if type(value) is list:
        return [_without_whole_decimals(item, budget) for item in value]
    if type(value) is dict:
        return {key: _without_whole_decimals(item, budget) for key, item in value.items()}
    return int(value) if type(value) is float and value.is_integer() else value
