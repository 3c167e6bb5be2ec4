"""The cases of each operator that are common and simple enough to run without a call."""

from typing import NamedTuple

from ._code import BUDGET, Code
from ._operators import ARITHMETIC, COMPARISONS
from ._values import NUMBERS

_PYTHON_AGREES = ("+", "-", "*", "==", "!=", "<", "<=", ">", ">=")
_SMALL = 2**63


class Value(NamedTuple):
    """The Python name that holds a result, and what is known of it before any message comes."""

    name: str
    kind: type | None = None
    is_literal: bool = False
    # Whether its size is accounted for, so that a list or object may hold it at no further cost.
    is_paid: bool = False
    # The keys that lead to it, if it is simply a part of the input or of a loop's element.
    path: tuple[str, ...] | None = None


def arithmetic(code: Code, operator: str, left: Value, right: Value) -> Value:
    a, b, result = left.name, right.name, code.variable()
    in_full = f"{result} = {code.invoke(ARITHMETIC[operator], a, b, BUDGET)}"
    numbers = _all_numbers(left, right)
    if numbers is None or operator == "^":
        code.line(in_full)
        return Value(result, is_paid=True)
    if operator == "/":
        quick = f"{a} // {b} if type({a}) is type({b}) is int else {a} / {b}"
    else:
        quick = f"{a} {operator} {b}"
    if operator not in _PYTHON_AGREES:  # Python rounds down, not toward zero.
        numbers += f" and 0 < {a} < {_SMALL} and {b} > 0"
    code.line(f"if not ({numbers} and -{_SMALL} < ({result} := {quick}) < {_SMALL}): {in_full}")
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
    if any(value.kind and value.kind not in NUMBERS for value in values):
        return None
    unknown = [value.name for value in values if value.kind is None]
    tests = [f"(type({name}) is int or type({name}) is float)" for name in unknown]
    return " and ".join(tests) or "True"
