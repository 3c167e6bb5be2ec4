"""Only JSON is in reach, and no expression takes long or builds much."""

import pytest

from tests.expressions.support import evaluate, message, scope
from yukta.expressions import EvaluationError, Expression, ParseError, Projection
from yukta.model import BadInput

LARGE = {"xs": list(range(20_000)), "text": "a" * 1_000_000, "huge": 10**1000}


@pytest.mark.parametrize(
    "text",
    [
        "payload.__class__",
        "payload.s.__class__",
        "payload.items",
        "payload.xs.![__builtins__]",
        "#root.envelope",
        "payload.s.__len__()",
        "payload.s.format(1)",
        "payload.xs.pop()",
        "__import__('os')",
        "scope",
        "message",
    ],
)
def test_nothing_of_python_is_in_reach(text):
    with pytest.raises((ParseError, EvaluationError)):
        evaluate(text)


def test_text_that_looks_like_python_stays_text():
    key = '"]; raise SystemExit #\n\\'
    assert evaluate(f"{{'{key}': payload['{key}']}}", {key: key}) == {key: key}


def test_evaluating_leaves_the_payload_alone():
    payload = [3, 1, 2]
    assert evaluate("payload.sorted()", payload) == [1, 2, 3]
    assert payload == [3, 1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "9 ^ 9 ^ 9",
        "payload.huge * payload.huge",
        "payload.huge + 0.5",
        "1e308 * 10",
        "1e308 + 1e308",
        "1e308 / 1e-9",
        "10.0 ^ 400",
        "{1e308, 1e308}.sum()",
        "1e400.doubleValue()",
        "1e4000 * 1e4000",
        "1e400 ^ 1e30",
        "1e4000.intValue()",
        "'1e9999'.toNumber()",
    ],
)
def test_a_number_out_of_range_is_an_error(text):
    with pytest.raises(EvaluationError, match="too large"):
        evaluate(text, LARGE)


@pytest.mark.parametrize(
    "text",
    [
        "0.0 / 0",
        "(-8) ^ 0.5",
        "0 ^ -1",
        "'NaN'.parseJson()",
        "'1e9999'.parseJson()",
        r"""'"\ud800"'.parseJson()""",
    ],
)
def test_no_value_is_made_that_json_cannot_hold(text):
    with pytest.raises(EvaluationError):
        evaluate(text)


def test_half_a_surrogate_pair_is_neither_read_nor_made():
    assert evaluate("'😀x'.substring(0, 1)") == "😀"
    with pytest.raises(ParseError, match="surrogate pair at column 2"):
        Expression("'\ud800'")


@pytest.mark.parametrize(
    "text",
    [
        "payload.xs.![#root.payload.xs.?[false]]",
        "payload.xs.![#root.payload]",
        "payload.xs.![{#root.payload.text}]",
        "payload.xs.![true ? #root.payload.text : 1]",
        "payload.xs.?[#root.payload.text.contains('b')]",
        "payload.xs.?[#root.payload.text == #root.payload.text]",
        "payload.xs.?[#root.payload.xs.contains('b')]",
        "payload.xs.![{#root.payload.huge + 1, #root.payload.huge - 1}]",
        "payload.xs.!['' matches 'a' + #this]",
        "payload.xs.!['" + "x" * 5000 + "']",
        "payload.xs.![{" + "x" * 5000 + ": 1}]",
        "payload.xs.join(payload.text)",
        "payload.text.replace('a', payload.text)",
        "payload.text.matches('(.*a){200}')",
        "payload.text.split('a*b|a')",
        "payload.text" + ".toUpperCase()" * 600,
        "{" + "payload.text, " * 600 + "1}",
        "{'ab'}" + ".![#this + #this]" * 30,
        "{1}" + ".![{#this, #this}]" * 30,
        "'\"'" + ".toJson()" * 60,
    ],
    ids=lambda text: text[:50],
)
def test_enormous_work_and_values_are_refused(text):
    with pytest.raises(EvaluationError, match="too much work or builds too large a value"):
        evaluate(text, LARGE)


def test_a_value_cannot_keep_doubling_from_one_message_to_the_next():
    twice = Projection({"a": Expression("payload"), "b": Expression("payload")})

    def go_round(payload):
        for _ in range(64):
            payload = twice.evaluate(message(payload), scope())

    with pytest.raises(BadInput, match="too large a value"):
        go_round("x" * 1000)


def test_everyday_large_data_is_within_the_limits():
    rows = [{"k": f"k{n}", "q": n} for n in range(100_000)]
    assert evaluate("payload.?[q % 2 == 1].![q * 2].sum()", rows) == 5_000_000_000
    assert evaluate("payload.![k].join(',').split(',').length", rows) == 100_000
    assert evaluate("payload.trim().toUpperCase().length()", "a" * 10_000_000) == 10_000_000


def test_a_pattern_that_would_backtrack_is_answered():
    assert evaluate("payload matches '(a+)+$'", "a" * 50_000 + "!") is False


@pytest.mark.parametrize(
    "text",
    [
        "{" * 4000 + "}" * 4000,
        "1+(" * 2000 + "1" + ")" * 2000,
        "true?1:" * 1000 + "1",
        "{1}" + ".![{{{#this}}}]" * 100,
        "{1}.![" * 9 + "1" + "]" * 9,
        "'" + "[" * 200 + "]" * 200 + "'.parseJson()",
    ],
    ids=lambda text: text[:20],
)
def test_deep_nesting_is_refused(text):
    with pytest.raises((ParseError, EvaluationError), match="nested"):
        evaluate(text)


def test_the_deepest_nesting_allowed_works():
    inner = "true ? (" * 55 + "1" + ") : 0" * 55
    assert evaluate("#root.payload?.![" * 8 + inner + "]" * 8, [0]) == [[[[[[[[1]]]]]]]]


def test_a_long_chain_is_not_nesting():
    assert evaluate("+".join(["payload"] * 1000), 1) == 1000
    assert evaluate(" or ".join(f"payload == {n}" for n in range(500)), 499) is True


def test_the_length_of_an_expression_is_limited():
    with pytest.raises(ParseError, match="10,001 characters, and the limit is 10,000"):
        Expression("1" + " " * 10_000)
    assert Expression("1" + " " * 10_000, max_length=20_000).evaluate(message(), scope()) == 1


def test_a_large_text_can_be_split_into_its_lines():
    assert evaluate(r"payload.split('\n').size()", "a line of a log\n" * 300_000) == 300_000
