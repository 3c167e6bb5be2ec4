"""The cases of each operator that are common and simple enough to run without a call."""

from typing import NamedTuple

from yukta.model import Json, encode_json, require_shallow

from ._budget import CHARACTERS_PER_STEP
from ._code import BUDGET, Code
from ._operators import ARITHMETIC, COMPARISONS
from ._values import CONTAINERS

_PYTHON_AGREES = ("+", "-", "*", "==", "!=", "<", "<=", ">", ">=")
_NATIVE_NUMBERS = (int, float)
_SMALL = 2**63
_SHORT = 32


class Value(NamedTuple):
    """The Python name that holds a result, and what is known of it before any message comes."""

    name: str
    kind: type | None = None
    is_literal: bool = False
    is_small_number: bool = False
    # Whether its size is accounted for, so that a list or object may hold it at no further cost.
    is_paid: bool = False
    # The keys that lead to it, if it is simply a part of the input or of a loop's element.
    path: tuple[str, ...] | None = None


def literal(code: Code, value: Json) -> Value:
    is_small = type(value) in _NATIVE_NUMBERS and abs(value) < _SMALL
    return Value(code.constant(value), type(value), True, is_small, is_paid=True)


def weigh(code: Code, value: Value) -> None:
    name = value.name
    code.steps += _SHORT / CHARACTERS_PER_STEP
    is_short = f"type({name}) is str and len({name}) <= {_SHORT}"
    is_small = f"type({name}) is int and -{_SMALL} < {name} < {_SMALL}"
    code.line(f"if not ({is_short} or {is_small}): {BUDGET}.weigh({name})")


def limit_depth(code: Code, value: Value) -> None:
    check = code.invoke(require_shallow, code.invoke(encode_json, value.name))
    code.line(f"if type({value.name}) in {code.constant(CONTAINERS)}: {check}")


def arithmetic(code: Code, operator: str, left: Value, right: Value, in_loop: bool) -> Value:
    a, b, result = left.name, right.name, code.variable()
    in_full = code.invoke(ARITHMETIC[operator], a, b, BUDGET)
    numbers = _all_numbers(left, right)
    quick = f"{a} {operator} {b}"
    if numbers is None or operator == "^":
        code.line(f"{result} = {in_full}")
    elif operator in "+-" and right.is_small_number and not in_loop:
        # Done once, this cannot make a number larger to speak of.
        code.line(f"{result} = {quick} if {numbers} else {in_full}")
    else:
        if operator not in _PYTHON_AGREES:  # Python rounds down, not toward zero.
            numbers += f" and 0 < {a} < {_SMALL} and {b} > 0"
        if operator == "/":
            quick = f"{a} // {b} if type({a}) is type({b}) is int else {quick}"
        is_done = f"{numbers} and -{_SMALL} < ({result} := {quick}) < {_SMALL}"
        code.line(f"if not ({is_done}): {result} = {in_full}")
    return Value(result, is_paid=True)


def comparison(code: Code, operator: str, left: Value, right: Value) -> Value:
    a, b = left.name, right.name
    literals = {value.kind for value in (left, right) if value.is_literal}
    if operator in ("==", "!=") and literals & {bool, type(None)}:
        test = f"{a} {'is' if operator == '==' else 'is not'} {b}"
    elif operator in ("==", "!=") and str in literals:
        test = f"{a} {operator} {b}"
    else:
        numbers = _all_numbers(left, right) if operator in _PYTHON_AGREES else None
        test = code.invoke(COMPARISONS[operator], a, b, BUDGET, steps=1 if numbers else 6)
        if numbers:
            test = f"{a} {operator} {b} if {numbers} else {test}"
    return Value(code.assign(test), bool, is_paid=True)


def _all_numbers(*values: Value) -> str | None:
    """The test for it, or `None` if they cannot be."""
    if any(value.kind and value.kind not in _NATIVE_NUMBERS for value in values):
        return None
    unknown = [value.name for value in values if value.kind is None]
    tests = [f"(type({name}) is int or type({name}) is float)" for name in unknown]
    return " and ".join(tests) or "True"
