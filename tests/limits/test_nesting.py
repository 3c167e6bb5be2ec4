"""No value is nested more than 128 levels deep, wherever it comes from."""

import json
import sys
from contextlib import nullcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import yukta
from tests.limits.rig import SURVIVING, nested
from tests.support.http_mock import Answer, HttpMock
from tests.support.workflows import SESSION, chain, node, start
from yukta.model import encode_json, require_shallow

TOO_DEEP = "nested more than 128 levels deep"
WRAP = {"mode": "PROJECTION", "mapping": {"a.b.c.d.e.f.g.h": "payload"}}

misleading_text = st.text('[]{}"\\,', max_size=6)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(misleading_text, min_size=1, max_size=5), st.integers(126, 131), st.booleans())
def test_depth_is_exact_whatever_the_strings_hold(texts, depth, is_wide):
    value = [[]] * 200 if is_wide else [[]]
    for level in range(depth - 2):
        text = texts[level % len(texts)]
        value = {text: value, "z": text} if level % 3 else [text, value, text]
    with pytest.raises(ValueError, match=TOO_DEEP) if depth > 128 else nullcontext():
        require_shallow(encode_json(value))


@pytest.mark.parametrize("depth", [127, 985, 400_000])
def test_a_request_that_is_too_deep_is_told_so(arena, depth):
    arena.apply()
    refusal = arena.post_start('{"a":' + "[" * depth + "]" * depth + "}").json()
    assert refusal["errors"] == [{"field": "body", "message": f"a value is {TOO_DEEP}"}]


def test_the_deepest_request_can_be_read_back_in_every_way(arena):
    payload = {"a": nested(126)}
    outcome = arena.run(payload=payload)
    run = outcome["executionId"]
    assert outcome["results"] == arena.server.results(run) == [payload]
    assert json.dumps(payload) in json.dumps(
        arena.server.get(f"/api/executions/{run}/nodes/in/output")
    )
    told = arena.call_tool("get_execution_result", sessionId=SESSION, executionId=run).json()
    assert json.dumps(payload) in json.dumps(told["result"]["structuredContent"])


def test_mcp_has_the_same_limit(arena):
    answer = arena.call_tool("start_workflow", payload={"a": nested(128)})
    assert TOO_DEEP in answer.json()["error"]["message"]


@pytest.mark.parametrize("depth", [128, 985, 100_000])
async def test_a_payload_from_python_has_the_same_limit(depth):
    async with yukta.open_engine(None) as engine:
        with pytest.raises(yukta.Invalid, match=TOO_DEEP):
            await start(engine, chain(), {"a": nested(depth)})
        deepest = await start(engine, chain(), {"a": nested(127)})
        assert (await deepest.wait()).results == [{"a": nested(127)}]


def test_what_a_plugin_nests_too_deeply_fails_only_its_own_message(arena):
    results = arena.results_for([1, 129, 985, 100_000, 128], node("x", "NEST", engine=SURVIVING))
    assert results == [nested(1), nested(128)]


@pytest.mark.parametrize(
    ("node_type", "config"),
    [
        ("MAPPER", WRAP | {"mapping": {"a": "payload"}}),
        ("SPLITTER", {"itemsPath": "{{{{{{payload}}}}}}"}),
    ],
)
def test_a_line_of_nodes_cannot_deepen_a_payload_step_by_step(arena, node_type, config):
    assert TOO_DEEP in arena.error_of(*(node(f"n{n}", node_type, **config) for n in range(130)))


@pytest.mark.parametrize(
    "target", [WRAP, {"mode": "SCRIPT", "mapping": "[[[[payload]]]]"}], ids=["projection", "script"]
)
def test_nor_can_a_loop(arena, target):
    loop = {"targetPluginId": "MAPPER", "exitCondition": "false", "maxIterations": 10_000}
    assert TOO_DEEP in arena.error_of(node("x", "LOOP_PREDICATE", targetConfig=target, **loop))


def test_a_response_that_is_too_deep_stays_text(arena):
    text = "[" * 985 + "]" * 985
    with HttpMock() as mock:
        mock.on("/", Answer(body=text, headers={"content-type": "application/json"}))
        [result] = arena.run(node("x", "HTTP_REQUEST", url=mock.url()))["results"]
    assert result["body"] == text


def test_a_programs_output_and_a_line_of_a_file_have_the_same_limit(arena):
    command = [sys.executable, "-Sc", "print('[' * 985 + ']' * 985)"]
    assert TOO_DEEP in arena.error_of(
        node("x", "PROCESS_EXECUTOR", command=command, outputFormat="JSON")
    )
    (arena.folder / "deep").write_text("1\n" + "[" * 985 + "]" * 985)
    error = arena.error_of(node("x", "FILE_READ", baseDir=".", path="deep", format="jsonl"))
    assert "Line 2" in error
    assert TOO_DEEP in error
