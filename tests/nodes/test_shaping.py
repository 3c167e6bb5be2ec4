"""RECIPIENT_LIST, VALIDATE and CONTENT_FILTER."""

import pytest

from tests.nodes.rig import problems, through
from tests.support.crashes import Crashes
from tests.support.workflows import chain, graph, node, run

ORDER = {"id": 1, "card": {"last4": "4242", "cvc": "123"}, "lines": [{"sku": "a", "cost": 2}]}


@pytest.mark.parametrize(
    "config",
    [
        {"mode": "STATIC", "recipients": ["a", "b"]},
        {"expression": "payload.to"},
        {"mode": "EXTERNAL", "sourceField": "payload.to"},
    ],
)
async def test_one_copy_leaves_on_each_named_port(config):
    payload = {"to": ["a", "b", "a"]}
    result = await through("RECIPIENT_LIST", config, [payload], ports=("a", "b"))
    assert result.payloads("a") == result.payloads("b") == [payload]
    assert result.messages("a")[0].id == result.messages("b")[0].id == result.inputs[0].id


async def test_no_recipients_drop_a_message_and_bad_ones_fail_it():
    config = {"expression": "payload"}
    result = await through("RECIPIENT_LIST", config, [None, [], "a"], ports=("a",))
    assert result.payloads("a") == ["a"]
    assert "not a port's name" in (await through("RECIPIENT_LIST", config, [["a", 1]])).error
    assert (await through("RECIPIENT_LIST", config | {"strictMode": False}, [1])).payloads() == []
    routed = await through("RECIPIENT_LIST", config | {"errorPort": "bad"}, [1], ports=("bad",))
    assert routed.messages("bad")[0].failure.node == "node"


async def test_an_invalid_message_leaves_unchanged_with_all_its_problems():
    config = {"required": ["sku"], "types": {"weight": "number", "a.b": "array"}}
    good = [{"sku": "", "weight": 1.5}, {"sku": 0, "weight": None, "a": {"b": 1}}]
    bad = [{"sku": None, "weight": True}, [1]]
    result = await through("VALIDATE", config, good + bad, ports=("default", "invalid"))
    assert (result.payloads(), result.payloads("invalid")) == (good, bad)
    assert [(each.failure.node, each.failure.reason) for each in result.messages("invalid")] == [
        ("VALIDATE", "missing field: sku; field weight is not number"),
        ("VALIDATE", "payload is not an object"),
    ]


@pytest.mark.parametrize(
    ("config", "kept"),
    [
        ({"paths": ["card.last4"]}, {"card": {"last4": "4242"}}),
        ({"paths": ["lines.sku", "id"]}, {"id": 1, "lines": [{"sku": "a"}]}),
        ({"paths": ["card", "card.cvc"]}, {"card": ORDER["card"]}),
        ({"paths": ["card.last4"], "flatten": True}, {"card.last4": "4242"}),
        ({"paths": ["id", "card.gone", "#root.payload.gone"], "strictMode": False}, {"id": 1}),
        ({"paths": ["#root.payload.id + 1"]}, {"#root.payload.id + 1": 2}),
        (
            {"mode": "EXCLUDE", "paths": ["card.cvc", "lines.cost", "id.gone", "gone"]},
            {"id": 1, "card": {"last4": "4242"}, "lines": [{"sku": "a"}]},
        ),
    ],
)
async def test_a_filter_keeps_or_removes_paths_of_a_copy(config, kept):
    result = await through("CONTENT_FILTER", config, [{**ORDER, "card": {**ORDER["card"]}}])
    assert (result.payloads(), result.inputs[0].payload) == ([kept], ORDER)


async def test_an_excluded_field_cannot_hide_in_a_dotted_key_or_a_list():
    config = {"mode": "EXCLUDE", "paths": ["card.cvc"]}
    result = await through("CONTENT-FILTER", config, [[{"card.cvc": 1}, {"card": [[{"cvc": 1}]]}]])
    assert result.payloads() == [{}, {"card": [[{}]]}]


async def test_a_missing_path_fails_the_whole_message():
    config, payload = {"paths": ["id"]}, [{"id": None}, {"secret": 1}]
    assert "no 'id'" in (await through("CONTENT_FILTER", config, [payload])).error
    ports = ("default", "bad")
    routed = await through("CONTENT_FILTER", config | {"errorPort": "bad"}, [payload], ports=ports)
    assert (routed.payloads(), routed.payloads("bad")) == ([], [payload])


@pytest.mark.parametrize(("mode", "kept"), [("INCLUDE", {"a": 1}), ("EXCLUDE", {"b": 1})])
@pytest.mark.parametrize("item", [{}, [{}]])
async def test_metadata_is_cut_down_when_a_path_names_it(mode, kept, item):
    workflow = chain(
        node("mark", "SPLITTER", itemsPath="payload.items", headerMapping={"a": "1", "b": "1"}),
        node("cut", "CONTENT_FILTER", mode=mode, paths=["headers.a"]),
        node("show", "MAPPER", mode="PROJECTION", mapping={"metadata": "metadata"}),
    )
    assert (await run(workflow, {"items": [item]})).results == [{"metadata": kept}]


async def test_all_three_survive_a_crash_at_every_commit(virtual_clock, tmp_path):
    nodes = [
        node("in", "api-trigger"),
        node("check", "VALIDATE", required=["id"]),
        node("cut", "CONTENT_FILTER", paths=["id"]),
        node("fan", "RECIPIENT_LIST", mode="STATIC", recipients=["a", "b"]),
        node("out", "CONSOLE_TERMINAL"),
    ]
    workflow = graph(nodes, "in check", "check cut", "cut fan", "fan out a", "fan out b")
    trials = await Crashes(tmp_path, workflow, ORDER, fine=True).everywhere(lands=(False,))
    assert trials[0].outcome.results == [{"id": 1}] * 2


@pytest.mark.parametrize(
    ("node_type", "config", "place"),
    [
        ("RECIPIENT_LIST", {}, "expression"),
        ("RECIPIENT_LIST", {"mode": "STATIC", "expression": "'a'"}, "recipients"),
        ("VALIDATE", {}, "required"),
        ("VALIDATE", {"types": {"n": "integer"}}, "types.n"),
        ("CONTENT_FILTER", {"paths": []}, "paths"),
        ("CONTENT_FILTER", {"mode": "EXCLUDE", "paths": ["#root.payload.cvc"]}, "paths"),
    ],
)
async def test_options_that_make_no_sense_are_refused(node_type, config, place):
    assert await problems(node_type, config) == [place]
