"""JSON values as the language sees them: their kinds, their text, and when two are equal."""

import operator
from collections.abc import Collection
from decimal import Decimal

import msgspec

from yukta.model import NUMBER_TYPES, Json, plain_digits

from ._budget import Budget
from ._numbers import canonical, comparable

DECIMALS = (float, Decimal)
CONTAINERS = (list, dict)
KINDS: dict[type, str] = {
    type(None): "null",
    bool: "a boolean",
    int: "an integer",
    float: "a decimal",
    Decimal: "a decimal",
    str: "a string",
    list: "a list",
    dict: "an object",
}

_encode_sorted = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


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


def _print_scalar(value: Json) -> str:
    if type(value) in DECIMALS:
        return plain_digits(value)
    return "null" if value is None else str(value).lower()


def kinds_of(types: Collection[type]) -> list[str]:
    return [*dict.fromkeys(name for kind, name in KINDS.items() if kind in types)]


def equal(left: Json, right: Json, budget: Budget) -> bool:
    """Python's `==`, except that `true` is not `1`, at any depth."""
    kind = type(left)
    if kind is not type(right):
        are_numbers = kind in NUMBER_TYPES and type(right) in NUMBER_TYPES
        return are_numbers and operator.eq(*comparable(left, right, budget))
    if kind in CONTAINERS:
        return len(left) == len(right) and fingerprint(left, budget) == fingerprint(right, budget)
    if kind is str and len(left) == len(right):
        budget.spend_characters(len(left))
    return bool(left == right)


def fingerprint(value: Json, budget: Budget) -> bytes:
    """Bytes that equal values share. Unlike numbers, they cannot be chosen to collide in a set."""
    budget.weigh(value)
    return _encode_sorted(_with_canonical_numbers(value, budget))


def _with_canonical_numbers(value: Json, budget: Budget) -> Json:
    budget.spend(6)
    if type(value) is list:
        return [_with_canonical_numbers(item, budget) for item in value]
    if type(value) is dict:
        return {key: _with_canonical_numbers(item, budget) for key, item in value.items()}
    return canonical(value, budget) if type(value) in DECIMALS else value
