"""Numbers that a float cannot hold compute, compare and print by their digits."""

import decimal
import operator
import random
from decimal import Decimal
from fractions import Fraction

import pytest

from tests.expressions.support import evaluate, message, scope
from yukta.expressions import EvaluationError, Secrets, Text
from yukta.model import copy_json, encode_json, read_json

PAYLOAD = read_json("""{
    "long": 1234567890123456.78, "near": 0.100000000000000001, "huge": 1e400, "big": 1e23,
    "wide": 1234567890123456789012345678901234567890.12, "satoshi": 0.00000001
}""")
WIDE = "1234567890123456789012345678901234567890.12"


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("'Total: ' + 12500000.5", '"Total: 12500000.5"'),
        ("'' + 0.0005", '"0.0005"'),
        ("{1e21, -0.0, satoshi}.join(' ')", '"1000000000000000000000.0 -0.0 0.00000001"'),
        ("'' + long", '"1234567890123456.78"'),
        ("long + 0.01", "1234567890123456.79"),
        ("1 + long", "1234567890123457.78"),
        ("long * 100", "123456789012345678.00"),
        ("long / 3", "411522630041152.26"),
        ("long / 7", "176366841446208.1114285714285714286"),
        ("-long % 1", "-0.78"),
        ("long - 1234567890123456", "0.78"),
        ("huge ^ 0.5", "1e200"),
        ("-wide", f"-{WIDE}"),
        ("(-wide).abs()", WIDE),
        ("wide / 10 * 10 == wide", "true"),
        ("long == 1234567890123456.78", "true"),
        ("long == 1234567890123456.8", "false"),
        ("long between {1234567890123456.77, 1234567890123456.79}", "true"),
        ("{near > 0.1, 0.1 < near, near.compareTo(0.1)}", "[true,true,1]"),
        ("{near, 0.1, 0}.sorted()", "[0,0.1,0.100000000000000001]"),
        ("{huge == 10 ^ 400, {huge} == {10 ^ 400}}", "[true,true]"),
        ("{long, 1234567890123456.780, '' + long}.distinct().size()", "2"),
        ("{long, 0.01, 1}.sum()", "1234567890123457.79"),
        ("{long.round(), long.round(-2)}", "[1234567890123457,1234567890123500.0]"),
        ("{long.longValue(), long.doubleValue()}", "[1234567890123456,1234567890123456.8]"),
        ("big.longValue()", "100000000000000000000000"),
        (f"'{WIDE}'.toNumber()", WIDE),
        (f"'[{WIDE}]'.parseJson().toJson()", f'"[{WIDE}]"'),
    ],
)
def test_an_expression_keeps_the_digits(text, written):
    with decimal.localcontext(prec=5):  # The host program's context is none of our business.
        [value] = evaluate(f"payload.![{text}]", [PAYLOAD])
    assert encode_json(value).decode() == written


def test_arithmetic_with_a_long_decimal_is_exact_and_in_the_form_that_is_stored():
    dice = random.Random(0)
    operations = {"+": operator.add, "-": operator.sub, "*": operator.mul, "<": operator.lt}
    for _ in range(500):
        long = f"{dice.randrange(10**20, 10**40)}.{dice.randrange(10**9)}e{dice.randint(-50, 50)}"
        other = dice.choice([long, str(dice.randint(-99, 99)), repr(dice.uniform(-1, 1))])
        operands, symbol = dice.sample([long, other], 2), dice.choice(list(operations))
        value = evaluate(f"payload[0] {symbol} payload[1]", [*map(read_json, operands)])
        found = value if symbol == "<" else Fraction(str(value))
        assert found == operations[symbol](*map(Fraction, operands))
        assert repr(copy_json(value)) == repr(value)


@pytest.mark.parametrize("text", ["long / 0", "long % 0.0", "(-long) ^ 0.5", "0 ^ -long"])
def test_what_has_no_value_is_an_error(text):
    with pytest.raises(EvaluationError, match=r"division by zero|not a real number"):
        evaluate(f"payload.![{text}]", [PAYLOAD])


@pytest.mark.parametrize("text", ["huge == vast", "huge < vast", "huge + vast", "{huge} == {1}"])
def test_work_on_many_digits_is_paid_for(text):
    with pytest.raises(EvaluationError, match="too much work"):
        evaluate(f"payload.![{text}]", [{"huge": Decimal("1e4000"), "vast": 10**4000}] * 1000)


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("${payload.long} ${payload.satoshi}", "1234567890123456.78 0.00000001"),
        ("${payload.long:double}", Decimal("1234567890123456.78")),
        ("${payload.gone:double:-9007199254740993}", Decimal("9007199254740993.0")),
        ("${payload.big:long}", 10**23),
    ],
)
def test_a_placeholder_keeps_the_digits(source, value):
    assert repr(Text(source).fill(message(PAYLOAD), scope())) == repr(value)


def test_a_secret_that_comes_back_as_a_long_decimal_is_masked():
    secrets = Secrets()
    secrets.remember("1234567890123456.78")
    assert secrets.mask([PAYLOAD["long"]]) == ["******"]
