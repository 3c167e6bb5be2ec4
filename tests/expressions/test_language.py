import json
import re
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from tests.expressions.support import PAYLOAD, evaluate, message, scope
from yukta.expressions import EvaluationError, Expression, ParseError, compile_regex, to_text
from yukta.model import BadInput, Failure, follow_trio_clock


def table(text):
    return [tuple(row.strip().split(" => ")) for row in text.strip().splitlines()]


OPERATORS = r"""
    payload.n / 2 => 3
    -payload.n / 2 => -3
    payload.n / 2.0 => 3.5
    -payload.n % 4 => -3
    payload.n mod -4 => 3
    -7.5 % 2 => -1.5
    payload.w * 2 => 5.0
    1 + 2 * 3 ^ 2 => 19
    -2 ^ 2 => 4
    2 ^ -1 => 0.5
    10 - 3 - 2 => 5
    12345678901234567890123 + 1 => 12345678901234567890124
    {12L, 0x1F, 2e3, 1.5f, TRUE, null} => [12, 31, 2000.0, 1.5, true, null]
    'n=' + payload.n + 1 => "n=71"
    payload.n + 1 + 'x' => "8x"
    'w=' + payload.w * 2 => "w=5.0"
    'z=' + payload.z => "z=null"
    'it''s' => "it's"
    "a ""b"" \n" => "a \"b\" \\n"
    payload.n == 7.0 => true
    payload.n == '7' => false
    true == 1 => false
    {1, {a: 0}} == {true, {a: false}} => false
    {a: 1, b: 2} eq {b: 2.0, a: 1} => true
    payload.n between {7, 9} => true
    'Z' lt 'a' => true
    payload['gone'] => null
    payload['gone'] ?: 'none' => "none"
    '' ?: 'none' => "none"
    0 ?: 9 => 0
    payload.z?.id => null
    payload.z?.trim() => null
    payload.z?.![k] => null
    false and payload.gone => false
    true || payload.gone => true
    not false AND true => true
    payload.n > 9 or payload.w > 2 ? 'y' : 'n' => "y"
    false ? 1 : false ? 2 : 3 => 3
    metadata['signal.decision'] => "ok"
    start.user.name => "Ada"
    payload.s[1] => "O"
    payload.box.id matches '\d' => false
    payload.xs.?[#this > 4] => [8, 5]
    payload.xs.^[#this > 4] => 8
    payload.xs.^[#this > 9] => null
    payload.rows.$[q > 0].k => "r"
    payload.rows.![q * #root.payload.n] => [7, 28]
    payload.rows.![#root.payload.xs.?[#this > 4].size() + q] => [3, 6]
    {id: payload.box.id, top: payload.xs[1]} => {"id": "B1", "top": 8}
    {{}, {:}, {'b c': 2}} => [[], {}, {"b c": 2}]
    {not: 1, mod: 2, null: 3}.mod => 2
    {order: 1, android: 2, notes: 3}.values().![#this] => [1, 2, 3]
    {{order: 1, notes: 2}}.![order + notes] => [3]
    {1: 'one', 2: 'two'}[2] => "two"
"""
METHODS = r"""
    payload.s.trim().toUpperCase() => "OAK"
    !payload.s.startsWith('O') => true
    payload.s.substring(1, 3) => "Oa"
    payload.s.substring(5) => ""
    payload.box.id.matches('[A-Z]\d') => true
    payload.csv.split(',').length => 2
    ',a'.split(',') => ["", "a"]
    ''.split(',') => [""]
    ',,'.split(',') => []
    'aéc'.split('') => ["a", "é", "c"]
    ' a  b '.split('\s+') => ["", "a", "b"]
    'a1b'.split('(\d)') => ["a", "b"]
    'a.b'.split('\.') => ["a", "b"]
    'a.b'.split('.') => []
    'anb'.split('\n') => ["anb"]
    payload.rows.![k + q].toString() => "[p1, r4]"
    payload.rows[0].toString() => "{k=p, q=1}"
    {1e7, 1.25e-4, 0.001, true}.toString() => "[10000000.0, 0.000125, 0.001, true]"
    {'B1', 'B2'}.contains(payload.box.id) => true
    {1, 0}.contains(true) => false
    {'ab'.length(), ''.isEmpty(), ' '.isBlank(), 'ab'.contains('b')} => [2, true, true, true]
    {'ab'.endsWith('b'), 'Ab'.equalsIgnoreCase('aB'), 'a'.equals('b')} => [true, true, false]
    {'a'.compareTo('c'), 'abc'.compareTo('a'), 2.compareTo(9)} => [-2, 2, -1]
    {'abab'.indexOf('b'), 'abab'.indexOf('b', 2), 'abab'.indexOf('x')} => [1, 3, -1]
    {'abab'.lastIndexOf('ab'), 'abab'.lastIndexOf('ab', 1), 'a'.lastIndexOf('x')} => [2, 0, -1]
    {'ab'.charAt(1), ' A '.strip().toLowerCase(), 'a.a'.replace('.', '$1')} => ["b", "a", "a$1a"]
    {payload.xs.size(), payload.xs.get(0), {}.isEmpty()} => [3, 3, true]
    {{1, 2, 1}.indexOf(1), {1, 2, 1}.lastIndexOf(1.0), {1}.indexOf('1')} => [0, 2, -1]
    {payload.box.containsKey('id'), payload.box.containsValue('B2')} => [true, false]
    {payload.box.get('x'), payload.box.getOrDefault('x', 1)} => [null, 1]
    {payload.box.keySet(), payload.box.values(), payload.box.size()} => [["id"], ["B1"], 1]
    {(-2.9).intValue(), 2.9.longValue(), 2.doubleValue(), (-2).abs()} => [-2, 2, 2.0, 2]
    {true.booleanValue(), true.compareTo(false)} => [true, 1]
    {payload.xs.sum(), payload.xs.min(), payload.xs.max()} => [16, 3, 8]
    {{}.sum(), {}.max()} => [0, null]
    payload.xs.sorted().join('-') => "3-5-8"
    {1, 1.0, true, '1', {1}, {1.0}}.distinct() => [1, true, "1", [1]]
    {2.5.round(), (-2.5).round(), 2.675.round(2), 1250.round(-2)} => [3, -3, 2.68, 1300]
    {' 12 '.toNumber(), '-1.5e1'.toNumber()} => [12, -15.0]
    '{"a": [1]}'.parseJson().a => [1]
    {payload.box.toJson(), payload.z.toJson()} => ["{\"id\":\"B1\"}", "null"]
    '2027-03-04T08:00:00Z'.plus('PT1H30M0.5S') => "2027-03-04T09:30:00.500Z"
    '2027-03-04T23:00:00-05:00'.date() => "2027-03-05"
    '2027-03-31'.minus('P1M') => "2027-02-28"
    '2027-03-04'.plus('-P1W') => "2027-02-25"
"""
FAILURES = r"""
    payload.n / 0 => division by zero
    payload.w % 0 => division by zero
    payload.z + 1 => '+' needs numbers, not null and an integer
    true + 1 => '+' needs numbers, not a boolean and an integer
    payload.n > '6' => cannot order an integer and a string; toNumber()
    payload.z < 0 => cannot order null
    payload.gone => no field 'gone'
    payload?.gone => no field 'gone'
    payload.rowz => did you mean 'rows'?
    payload.z.id => null has no field 'id'
    payload.z?.a.b => null has no field 'b'
    payload.s.length => use .length()
    payload.xs[3] => index 3 is outside a list of length 3
    payload.xs[-1] => index -1 is outside
    payload.xs[true] => cannot be indexed by a boolean
    payload.rows.![payload.n] => #root.payload reaches the message
    payload.box.?[true] => need a list, not an object
    payload.xs.?[#this] => a selection needs a boolean
    1 or true => 'or' needs a boolean
    true and null => 'and' needs a boolean
    !payload.z => ! needs a boolean
    payload.n ? 1 : 2 => needs a boolean
    1 between {1} => a list of two values
    payload.s.substring(2, 9) => outside a string of length 5
    payload.n.trim() => an integer has no method trim()
    payload.s.contains(1) => contains() needs a string, not an integer
    payload.xs.indexOf(1, 2) => takes fewer arguments
    {1, 'a'}.max() => holds an integer and a string
    {1, true}.sum() => sum() needs numbers, not a boolean
    'NaN'.toNumber() => not a number
    '1_000'.toNumber() => not a number
    'x'.parseJson() => not JSON
    'a' matches '(' + 'a' => not a valid regular expression
    'soon'.date() => not an ISO-8601 time
    '2027-03-04'.plus('1h') => not an ISO-8601 duration
    '2027-03-04'.plus('P9999Y') => outside the years
    #iterationCount => only in the condition of a loop
"""
MISTAKES = r"""
    payload.s.repeat(2) => Unknown method 'repeat' at column 11
    payload.s.toUppercase() => did you mean 'toUpperCase'?
    1 + paylod.n => Unknown name 'paylod' at column 5; did you mean 'payload'?
    amount > 3 => write payload.amount
    #root.gone => Unknown name 'gone'
    #iteration => did you mean '#iterationCount'?
    #now => did you mean '#now()'?
    #now(1) => takes no arguments
    payload.n = 7 => at column 11; compare with ==
    payload.n === 7 => write == or !=
    ${payload.n} > 1 => at column 1; ${...} is for text
    1 < 2 < 3 => comparisons do not chain
    true & false => write && or ||
    'open => at column 1; the string is not closed
    'it\'s' => double the quote
    [1, 2] => a list is written {1, 2}
    1 in {1} => list.contains(value)
    payload.xs.0 => list[0]
    (1 + 2 => at column 7; ) is missing
    payload.n + => a name or value is missing
    true ? 1 => : is missing
    payload.s.trim(1) => it takes 0, not 1
    {a: 1, 'a': 2} => appears twice
    1e9999 => too large
    payload.s matches '(?=a)' => at column 19; lookaround and backreferences are not supported
    T(java.lang.Runtime) => no types
    new Object() => no types
    @bean => no types
"""


@pytest.mark.parametrize(("text", "value"), table(OPERATORS) + table(METHODS))
def test_an_expression_has_its_value(text, value):
    assert json.dumps(evaluate(text), ensure_ascii=False) == value


@pytest.mark.parametrize(("text", "cause"), table(FAILURES))
def test_a_failure_quotes_the_expression_and_the_cause(text, cause):
    with pytest.raises(EvaluationError, match=f"`{re.escape(text)}`: .*{re.escape(cause)}"):
        evaluate(text)


@pytest.mark.parametrize(("text", "advice"), table(MISTAKES))
def test_a_mistake_is_explained_before_any_message_comes(text, advice):
    with pytest.raises(ParseError, match=re.escape(advice)):
        Expression(text)


def test_a_failure_is_bad_input_so_it_is_never_retried():
    with pytest.raises(BadInput):
        evaluate("payload.gone")


def test_every_field_of_the_message_has_a_name():
    routed = message(1, history=("a", "b"), port="error", failure=Failure("b", "FAILED", "boom"))
    whole = Expression("#root").evaluate(routed, scope())
    assert (whole["id"], whole["sourceNodeId"], whole["origDest"]) == (routed.id, "b", "b")
    assert (whole["failureReason"], whole["exceptionDetail"]) == ("FAILED", "boom")
    assert {name: Expression(name).evaluate(routed, scope()) for name in whole} == whole


def test_a_loop_lends_its_variables():
    condition = Expression("#iterationCount + #elapsedTimeMs")
    assert condition.evaluate(message(), scope(), {"iterationCount": 2, "elapsedTimeMs": 30}) == 32


def test_bare_names_can_be_the_keys_of_a_plain_object():
    rule = Expression("nodeId == 'audit' and #root.immediate", names=("nodeId", "immediate"))
    assert rule.evaluate_on({"nodeId": "audit", "immediate": True}) is True
    with pytest.raises(EvaluationError, match="no field 'nodeId'"):
        rule.evaluate_on({})
    with pytest.raises(ParseError, match="did you mean 'nodeId'"):
        Expression("nodeID", names=("nodeId",))


def test_a_plain_object_can_stand_in_for_the_message():
    expression = Expression("payload.n + start.user.name")
    assert expression.evaluate_on({"payload": PAYLOAD}, scope()) == "7Ada"


async def test_now_follows_the_virtual_clock(autojump_clock):
    follow_trio_clock(-trio.current_time())
    await trio.sleep(86_400)
    assert evaluate("#now()") == "1970-01-02T00:00:00.000Z"
    assert evaluate("#now().minus('PT1S').date()") == "1970-01-01"


def test_each_uuid_is_new():
    first, second = map(uuid.UUID, evaluate("{#uuid(), #uuid()}"))
    assert first != second


def test_an_expression_says_whether_a_replay_would_repeat_its_value():
    texts = ("payload.n + 1", "#uuid()", "payload.xs.![#now()]")
    assert [Expression(text).is_deterministic for text in texts] == [True, False, False]


def test_threads_can_parse_at_once():
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda n: evaluate(f"payload.n + {n}"), range(100)))
    assert values == list(range(7, 107))


def test_a_value_prints_as_a_branch_key():
    assert [to_text(value) for value in (7, 7.0, "a", True, None)] == [
        "7",
        "7.0",
        "a",
        "true",
        "null",
    ]


def test_nodes_get_regexes_with_groups():
    assert compile_regex(r"(?P<n>\d+)").search("é 42").group("n") == "42"
