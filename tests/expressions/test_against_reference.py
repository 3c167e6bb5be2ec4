"""Compiled code, with its shortcuts, agrees with the plainest reading of the rules.

Each random expression is built twice over: as text, and as a closure that evaluates it.
"""

import json
import math
import operator
import random
from decimal import Decimal
from fractions import Fraction

import pytest

from tests.expressions.support import message, scope
from yukta.expressions import EvaluationError, Expression, ParseError, Projection
from yukta.model import copy_json, read_json

NUMBERS = [0, 1, -1, 2, 7, -7, 2**62, -(2**70), 0.0, 1.0, 2.5, -0.5]
OTHERS = [True, False, None, "", "a", "7", [], [1, 2.5, -3], [True], [1], {"k": 1}, [{"k": 0}]]
ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Refused(Exception):
    pass


def need(value, *kinds):
    if type(value) not in kinds:
        raise Refused
    return value


def same(a, b):
    if type(a) is type(b) is list:
        return len(a) == len(b) and all(map(same, a, b))
    if type(a) is type(b) is dict:
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    return a == b and (type(a) is bool) == (type(b) is bool)


def show(value):
    if type(value) is list:
        return "[" + ", ".join(map(show, value)) + "]"
    if type(value) is dict:
        return "{" + ", ".join(f"{key}={show(item)}" for key, item in value.items()) + "}"
    if type(value) is float:
        whole, _, fraction = f"{Decimal(repr(value)):f}".partition(".")
        return f"{whole}.{fraction or 0}"
    return value if type(value) is str else json.dumps(value)


def binary(symbol, a, b):
    if symbol in ("==", "!="):
        return same(a, b) == (symbol == "==")
    if symbol == "+" and str in (type(a), type(b)):
        return show(a) + show(b)
    if symbol in ORDERINGS and type(a) is type(b) is str:
        return ORDERINGS[symbol](a, b)
    need(a, int, float), need(b, int, float)
    if symbol not in "/%":
        return (ORDERINGS | {"+": operator.add, "-": operator.sub, "*": operator.mul})[symbol](a, b)
    if b == 0:
        raise Refused
    if float in (type(a), type(b)):
        return a / b if symbol == "/" else math.fmod(a, b)
    quotient = math.trunc(Fraction(a, b))
    return quotient if symbol == "/" else a - quotient * b


def field(value):
    if "k" not in need(value, dict):
        raise Refused
    return value["k"]


def matching(a, b, this):
    return (item for item in need(a(this), list) if need(b(item), bool))


# Each form takes its operands as functions of `#this`, so that it decides which are evaluated.
FORMS = {
    "-{0}": lambda a, b, c, this: -need(a(this), int, float),
    "!{0}": lambda a, b, c, this: not need(a(this), bool),
    "{0} and {1}": lambda a, b, c, this: need(a(this), bool) and need(b(this), bool),
    "{0} or {1}": lambda a, b, c, this: need(a(this), bool) or need(b(this), bool),
    "{0} ? {1} : {2}": lambda a, b, c, this: b(this) if need(a(this), bool) else c(this),
    "{0} ?: {1}": lambda a, b, c, this: b(this) if a(this) in (None, "") else a(this),
    "{{{0}, {1}}}": lambda a, b, c, this: [a(this), b(this)],
    "{{k: {0}}}": lambda a, b, c, this: {"k": a(this)},
    "{0}.k": lambda a, b, c, this: field(a(this)),
    "{0}?.k": lambda a, b, c, this: None if a(this) is None else field(a(this)),
    "{0}['k']": lambda a, b, c, this: need(a(this), dict).get("k"),
    "{0}.![{1}]": lambda a, b, c, this: [b(item) for item in need(a(this), list)],
    "{0}.?[{1}]": lambda a, b, c, this: list(matching(a, b, this)),
    "{0}.^[{1}]": lambda a, b, c, this: next(matching(a, b, this), None),
}
for symbol in [*"+-*/%", "==", "!=", *ORDERINGS]:
    FORMS[f"{{0}} {symbol} {{1}}"] = lambda a, b, c, this, s=symbol: binary(s, a(this), b(this))


def generate(dice, depth, payload, in_loop=False):
    if depth == 0 or dice.random() < 0.15:
        if in_loop and dice.random() < 0.5:
            return "#this", lambda this: this
        value = dice.choice(NUMBERS if dice.random() < 0.6 else OTHERS)
        if type(value) not in (list, dict) and dice.random() < 0.4:
            return f"({json.dumps(value)})", lambda this: value
        payload[key := f"v{len(payload)}"] = value
        return f"#root.payload.{key}", lambda this: value
    form, rule = dice.choice(list(FORMS.items()))
    loops = (in_loop, in_loop or "[{1}]" in form, in_loop)
    texts, operands = zip(
        *(generate(dice, depth - 1, payload, flag) for flag in loops), strict=True
    )
    return f"({form.format(*texts)})", lambda this: rule(*operands, this)


def outcome(function, *arguments):
    try:
        return repr(function(*arguments))
    except (Refused, EvaluationError):
        return "error"


@pytest.mark.parametrize("seed", range(3))
def test_compiled_expressions_agree_with_the_reference(seed):
    dice, values = random.Random(seed), 0
    for _ in range(800):
        payload = {}
        text, reference = generate(dice, dice.randint(1, 3), payload)
        expression, given = Expression(text), (message(payload), None)
        expected = outcome(reference, None)
        assert outcome(expression.evaluate, *given) == expected, (text, payload)
        projected = outcome(Projection({"k": expression}).evaluate, *given)
        assert projected == (expected if expected == "error" else f"{{'k': {expected}}}")
        values += expected != "error"
    assert values > 200


def test_any_method_on_any_values_gives_json_or_a_clear_error():
    from yukta.expressions._methods import METHODS

    long = [*map(read_json, ["1e4000", "-1e-4000", "1234567890123456.78"])]
    values = [*NUMBERS, *OTHERS, *long, long, 10**4000, -1e308, "(", "P1D", "2027-01-01"]
    dice = random.Random(0)
    for name in METHODS:
        for arguments in ("", "payload[1]", "payload[1], payload[2]"):
            try:
                expression = Expression(f"payload[0].{name}({arguments})")
            except ParseError:
                continue
            for _ in range(300):
                try:
                    value = expression.evaluate(message(dice.choices(values, k=3)), None)
                except EvaluationError:
                    continue
                assert repr(copy_json(value)) == repr(value)


def test_any_text_parses_or_is_explained():
    dice = random.Random(0)
    pieces = [
        *"(){}[].,:?!^$#'\"+-=<&|@\\ 1é\0",
        "payload",
        "or",
        ".![",
        "?.",
        "#this",
        "trim",
        "0x",
    ]
    for _ in range(1500):
        try:
            expression = Expression("".join(dice.choices(pieces, k=dice.randint(1, 6))))
        except ParseError as error:
            assert error.column or "empty" in str(error)  # noqa: PT017
        else:
            outcome(expression.evaluate, message(), scope())
