"""MAPPER, FILTER, BRANCH and SPLITTER."""

import pytest

from tests.nodes.rig import problems, through


def projection(mapping, **more):
    return {"mode": "PROJECTION", "mapping": mapping, **more}


async def test_a_projection_nests_writes_nulls_and_reads_only_the_incoming_message():
    mapping = {"n": "payload.n + 1", "was.n": "payload.n", "none": "null"}
    result = await through("MAPPER", projection(mapping), [{"n": 1, "other": 2}])
    assert result.payloads() == [{"n": 2, "was": {"n": 1}, "none": None}]
    assert result.messages()[0].id == result.inputs[0].id


async def test_a_projection_can_write_over_a_copy_of_the_payload():
    config = projection({"a.b": "1"}, dropOriginal=False)
    result = await through("MAPPER", config, [{"a": {"b": 0, "c": 2}}, "text"])
    assert result.payloads() == [{"a": {"b": 1, "c": 2}}, {"value": "text", "a": {"b": 1}}]
    assert result.inputs[0].payload == {"a": {"b": 0, "c": 2}}


async def test_a_lenient_projection_leaves_out_what_is_null_or_fails():
    config = projection({"a": "payload.gone", "b": "null", "c": "0"}, strictMode=False)
    assert (await through("MAPPER", config, [{}])).payloads() == [{"c": 0}]


@pytest.mark.parametrize("drop_original", [True, False])
async def test_a_strict_projection_fails_on_a_missing_field(drop_original):
    config = projection({"a": "payload.gone"}, dropOriginal=drop_original)
    assert "payload.gone" in (await through("MAPPER", config, [{}])).error


async def test_only_true_passes_a_filter():
    config = {"condition": "payload", "discardPort": "no"}
    result = await through("FILTER", config, [True, 1, "true", None], ports=["default", "no"])
    assert (result.payloads(), result.payloads("no")) == ([True], [1, "true", None])


async def test_a_filter_that_cannot_evaluate_fails_unless_it_is_lenient():
    config, payloads = {"condition": "payload.n > 1"}, [{}, {"n": 2}]
    assert "payload.n" in (await through("FILTER", config, payloads)).error
    lenient = await through("FILTER", {**config, "strictMode": False}, payloads)
    assert lenient.payloads() == [{"n": 2}]


@pytest.mark.parametrize(
    ("condition", "passing"),
    [
        ("payload.a == '7'", [7, "7"]),
        ("payload.a == ''", [""]),
        ("payload.a == 'it''s'", ["it's"]),
        ("payload.a exists", [7, "7", "77", "", "it's"]),
        (r"payload.a matches '\d'", [7, "7"]),
    ],
)
async def test_a_simple_filter_compares_as_text(condition, passing):
    payloads = [{}, "text", *({"a": a} for a in (7, "7", "77", "", "it's", None))]
    result = await through("FILTER", {"engine": "SIMPLE", "condition": condition}, payloads)
    assert result.payloads() == [{"a": a} for a in passing]


BY_KEY = {"mode": "SELECT_KEY", "selector": "payload.k", "cases": {"7": "a", "true": "a"}}
BY_TEST = {"mode": "EXPRESSION", "cases": {"payload > 9": "a", "payload > 1": "b", "true": "b"}}


async def test_a_branch_looks_its_selector_up_as_text():
    payloads = [{"k": 7}, {"k": "x"}, {"k": True}]
    result = await through("BRANCH", {**BY_KEY, "defaultPort": "b"}, payloads, ports="ab")
    assert (result.payloads("a"), result.payloads("b")) == ([{"k": 7}, {"k": True}], [{"k": "x"}])


async def test_a_branch_takes_the_first_true_case():
    result = await through("BRANCH", BY_TEST, [10, 2], ports="ab")
    assert (result.payloads("a"), result.payloads("b")) == ([10], [2])


async def test_a_branch_can_send_one_copy_to_each_port_that_matches():
    result = await through("BRANCH", {**BY_TEST, "allowMultipleMatches": True}, [10], ports="ab")
    assert [message.id for port in "ab" for message in result.messages(port)] == [
        result.inputs[0].id
    ] * 2


async def test_no_match_fails_a_strict_branch_and_is_dropped_by_a_lenient_one():
    payloads = [{"k": 8}, {}, {"k": 7}]
    assert "No case matches '8'" in (await through("BRANCH", BY_KEY, payloads, ports="a")).error
    lenient = await through("BRANCH", {**BY_KEY, "strictMode": False}, payloads, ports="a")
    assert lenient.payloads("a") == [{"k": 7}]


@pytest.mark.parametrize(
    ("node_type", "config", "port"),
    [
        ("FILTER", {"condition": "payload.k == 7"}, "default"),
        ("SPLITTER", {"itemsPath": "payload.k == 7 ? {1} : {}"}, "default"),
        ("RECIPIENT_LIST", {"expression": "payload.k == 7 ? 'a' : null"}, "a"),
        ("BRANCH", BY_KEY, "a"),
        ("BRANCH", {"mode": "EXPRESSION", "cases": {"payload.k == 7": "a"}}, "a"),
    ],
)
async def test_what_a_lenient_node_cannot_evaluate_is_counted_or_routed(node_type, config, port):
    config, payloads = config | {"strictMode": False}, [{"k": 8}, {}, {"k": 7}]
    unwired = await through(node_type, config, payloads, ports=[port])
    assert (len(unwired.messages(port)), unwired.failed_messages) == (1, 1)
    wired = await through(node_type, config, payloads, ports=[port, "error"])
    assert wired.payloads("error") == [{}]


async def test_a_lenient_branch_goes_on_past_a_condition_that_fails():
    result = await through("BRANCH", {**BY_TEST, "strictMode": False}, ["text"], ports="ab")
    assert result.payloads("b") == ["text"]


@pytest.mark.parametrize(
    ("node_type", "config", "port"),
    [("BRANCH", BY_KEY, "a"), ("SPLITTER", {"itemsPath": "payload.k"}, "default")],
)
async def test_an_error_port_gets_the_message_and_the_cause(node_type, config, port):
    result = await through(node_type, {**config, "errorPort": "bad"}, [{}], ports=[port, "bad"])
    [message] = result.messages("bad")
    assert (message.payload, message.failure.node) == ({}, "node")
    assert "payload.k" in message.failure.detail


async def test_a_splitter_numbers_its_items_and_links_them_to_their_parent():
    config = {"itemsPath": "payload.xs", "headerMapping": {"order": "payload.id"}}
    result = await through("SPLITTER", config, [{"id": 5, "xs": list(range(600))}])
    assert [
        (m.payload, m.sequence_number, m.sequence_size, m.correlation_id, m.metadata)
        for m in result.messages()
    ] == [(n, n + 1, 600, result.inputs[0].id, {"order": 5}) for n in range(600)]


async def test_a_splitter_takes_any_other_value_as_one_item():
    result = await through("SPLITTER", {"itemsPath": "payload"}, ["ab", [], {"a": 1}, [None], 0])
    assert result.payloads() == ["ab", {"a": 1}, None, 0]


async def test_a_splitter_with_nothing_to_split_fails_unless_it_is_lenient():
    config = {"itemsPath": "payload['xs']", "headerMapping": {"a": "payload.gone", "b": "1"}}
    payloads = [{}, {"xs": [1]}]
    assert "has no value" in (await through("SPLITTER", config, payloads)).error
    lenient = await through("SPLITTER", {**config, "strictMode": False}, payloads)
    assert [(m.payload, m.metadata) for m in lenient.messages()] == [(1, {"b": 1})]


@pytest.mark.parametrize(
    ("node_type", "config", "places"),
    [
        ("MAPPER", projection({"a": "1 +", "b.c": ")"}), ["mapping.a", "mapping['b.c']"]),
        ("MAPPER", projection({"a": "1", "a.b": "2"}), ["mapping"]),
        ("FILTER", {"condition": "1 +"}, ["condition"]),
        ("FILTER", {"condition": "true", "engine": "REGO"}, ["engine"]),
        ("FILTER", {"condition": "payload.a > 1", "engine": "SIMPLE"}, ["condition"]),
        ("FILTER", {"condition": "payload.a matches '('", "engine": "SIMPLE"}, ["condition"]),
        ("BRANCH", {"mode": "SELECT_KEY", "cases": {"1": "default"}}, ["selector"]),
        ("BRANCH", {"mode": "EXPRESSION", "cases": {}}, ["cases"]),
        ("BRANCH", {"mode": "EXPRESSION", "cases": {"1 +": "default"}}, ["cases['1 +']"]),
        ("BRANCH", {**BY_KEY, "defaultPort": "b"}, ["cases", "defaultPort"]),
        ("AGGREGATE", {"size": 0}, ["size"]),
        ("DELAY", {"delayMs": 0}, ["delayMs"]),
        ("FILE_READ", {"baseDir": ".", "encoding": "hex"}, ["encoding"]),
        ("FILE_READ", {"baseDir": ".", "format": "csv", "delimiter": "ab"}, ["delimiter"]),
        ("HTTP_REQUEST", {"url": "example.org"}, ["url"]),
        ("HTTP_REQUEST", {"url": "http://a", "method": "FETCH"}, ["method"]),
        ("HTTP_REQUEST", {"url": "http://a", "timeout": "soon"}, ["timeout"]),
        ("HTTP_REQUEST", {"url": "http://a", "routeByStatus": True}, ["routeByStatus"]),
        ("HTTP_REQUEST", {"url": "http://a", "headers": {"A b": "c"}}, ["headers['A b']"]),
    ],
)
async def test_bad_options_are_refused_at_their_place(node_type, config, places):
    assert await problems(node_type, config) == places
