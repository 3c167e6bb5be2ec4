"""What each operator means. Compiled code handles the commonest cases itself, and calls these
for the rest, which include every error."""

import math
import operator
from collections.abc import Callable
from decimal import Decimal
from itertools import islice
from typing import Any

from yukta.model import NUMBER_TYPES, Json, Number, shorten

from . import _regex
from ._budget import MAX_INTEGER_BITS, Budget
from ._errors import Fault, suggest
from ._numbers import bounded, comparable, long_arithmetic, negated
from ._roots import MESSAGE_NAMES
from ._values import equal, kind_of, print_value

Operator = Callable[[Json, Json, Budget], Json]


def field(subject: Json, name: str) -> Json:
    """`subject.name`, once it is known not to be a key of an object."""
    if type(subject) is list and name == "length":
        return len(subject)
    if type(subject) is dict:
        hint = suggest(name, islice(subject, 50), f"['{name}'] gives null for an absent key")
        raise Fault(f"the object has no field '{name}'; {hint}")
    hint = f"; ?.{name} passes null on" if subject is None else ""
    if type(subject) in (str, list, dict) and name in ("length", "size"):
        hint = "; use .size()" if type(subject) is list else "; use .length()"
    raise Fault(f"{kind_of(subject)} has no field '{name}'{hint}")


def element_field(element: Json, name: str) -> Json:
    if name in MESSAGE_NAMES:
        raise Fault(f"the element has no field '{name}'; #root.{name} reaches the message")
    return field(element, name)


def index(subject: Json, key: Json, budget: Budget) -> Json:
    if type(subject) is dict and type(key) in (str, int):
        return subject.get(print_value(key, budget))
    if type(subject) in (list, str) and type(key) is int:
        return element_at(subject, key)
    raise Fault(f"{kind_of(subject)} cannot be indexed by {kind_of(key)}")


def element_at(subject: str | list[Json], position: int) -> Json:
    if not 0 <= position < len(subject):
        place = shorten(str(position))
        raise Fault(f"index {place} is outside {kind_of(subject)} of length {len(subject)}")
    return subject[position]


def elements(subject: Json, steps_each: float, budget: Budget) -> list[Json]:
    """The list that a selection or projection runs over, with every round paid for."""
    if type(subject) is not list:
        raise Fault(f"selection and projection need a list, not {kind_of(subject)}")
    budget.spend(len(subject) * steps_each)
    return subject


def not_boolean(value: Json, user: str) -> Fault:
    return Fault(f"{user} needs a boolean, not {kind_of(value)}")


def signed(value: Json, sign: str, budget: Budget) -> Json:
    if type(value) not in NUMBER_TYPES:
        raise Fault(f"'{sign}' needs a number, not {kind_of(value)}")
    return _paid(negated(value) if sign == "-" else value, budget)


def _paid(number: Number, budget: Budget) -> Number:
    if isinstance(number, Decimal):
        budget.weigh(number)
        return number
    budget.spend(8 + (number.bit_length() / 8 if isinstance(number, int) else 0))
    return bounded(number)


def _arithmetic(
    symbol: str, on_integers: Callable[[int, int], Any], on_decimals: Callable[[Any, Any], Any]
) -> Operator:
    def apply(left: Json, right: Json, budget: Budget) -> Json:
        if type(left) not in NUMBER_TYPES or type(right) not in NUMBER_TYPES:
            raise Fault(f"'{symbol}' needs numbers, not {kind_of(left)} and {kind_of(right)}")
        if right == 0 and symbol in "/%":
            raise Fault("division by zero")
        if type(left) is int and type(right) is int:
            budget.spend((left.bit_length() + right.bit_length()) / 64)
            return _paid(on_integers(left, right), budget)
        if type(left) is Decimal or type(right) is Decimal:
            return long_arithmetic(symbol, left, right, budget)
        return _paid(on_decimals(left, right), budget)

    return apply


def _quotient(left: int, right: int) -> int:
    return left // right if (left < 0) == (right < 0) else -(-left // right)


def _remainder(left: int, right: int) -> int:
    return left - right * _quotient(left, right)


def _integer_power(base: int, exponent: int) -> int | float:
    if exponent < 0:
        return _decimal_power(base, exponent)
    if (base.bit_length() - 1) * exponent > MAX_INTEGER_BITS:
        raise OverflowError
    return int(base**exponent)


def _decimal_power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except ValueError:
        raise Fault("the power is not a real number") from None


_sum = _arithmetic("+", operator.add, operator.add)


def _add(left: Json, right: Json, budget: Budget) -> Json:
    if type(left) is str and type(right) is str:
        budget.spend_characters(32 + len(left) + len(right))
        return left + right
    if type(left) is str or type(right) is str:
        return print_value(left, budget) + print_value(right, budget)
    return _sum(left, right, budget)


def _ordering(compare: Callable[[Any, Any], bool]) -> Operator:
    def apply(left: Json, right: Json, budget: Budget) -> bool:
        if type(left) is str and type(right) is str:
            budget.spend_characters(32 + min(len(left), len(right)))
            return compare(left, right)
        if type(left) not in NUMBER_TYPES or type(right) not in NUMBER_TYPES:
            hint = "; toNumber() reads a number from a string"
            mixed = {type(left), type(right)} in ({str, kind} for kind in NUMBER_TYPES)
            raise Fault(f"cannot order {kind_of(left)} and {kind_of(right)}{hint * mixed}")
        return compare(*comparable(left, right, budget))

    return apply


_at_most = _ordering(operator.le)


def _between(value: Json, bounds: Json, budget: Budget) -> bool:
    if type(bounds) is not list or len(bounds) != 2:
        raise Fault("'between' needs a list of two values, as in {1, 9}")
    return all([_at_most(bounds[0], value, budget), _at_most(value, bounds[1], budget)])


def _matches(text: Json, pattern: Json, budget: Budget) -> bool:
    if type(text) is not str or type(pattern) is not str:
        raise Fault(f"'matches' needs strings, not {kind_of(text)} and {kind_of(pattern)}")
    return _regex.matches(text, pattern, budget)


ARITHMETIC: dict[str, Operator] = {
    "+": _add,
    "-": _arithmetic("-", operator.sub, operator.sub),
    "*": _arithmetic("*", operator.mul, operator.mul),
    "/": _arithmetic("/", _quotient, operator.truediv),
    "%": _arithmetic("%", _remainder, math.fmod),
    "^": _arithmetic("^", _integer_power, _decimal_power),
}
COMPARISONS: dict[str, Operator] = {
    "==": equal,
    "!=": lambda left, right, budget: not equal(left, right, budget),
    "<": _ordering(operator.lt),
    "<=": _at_most,
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
    "between": _between,
    "matches": _matches,
}
