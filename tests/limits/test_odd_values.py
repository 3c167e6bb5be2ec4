"""Odd but legal values arrive as they were sent, or fail only their own message."""

import json
import re

import pytest

from tests.limits.rig import SURVIVING
from tests.support.command_line import invoke
from tests.support.http_mock import Answer, HttpMock
from tests.support.server import eventually
from tests.support.workflows import SESSION, chain, node, session
from yukta.client import Client
from yukta.graph import parse_document
from yukta.model import Invalid

TEXTS = [
    "",
    "a\0b",
    "\U0001f600\U000e0041",
    "\u202e\u05e9\u05dc",
    "\r\n\u2028\x85\x1b[2J",
    "${env.HOME}",
]
NUMBERS = [10**3999, -(2**63) - 1, 2**53 + 1, -0.0, 1.0, 1e308, 5e-324]
VALUES = [*TEXTS, *NUMBERS, None, [], {"": {"": 0}, "__proto__": 1, "a.b": 2, "\0": 3, "1": 4}]
PAYLOAD = {"": VALUES}
ASK = node("ask", "WAIT_FOR_SIGNAL", signal="go")
BOXED = [{"value": value} for value in VALUES if value is not None]


def same(*values):
    """As text, since `-0.0 == 0` and the order of keys counts too."""
    return len({json.dumps(value) for value in values}) == 1


def test_they_pass_through_rest_its_streams_and_the_log(arena):
    outcome = arena.run(payload=PAYLOAD)
    run = outcome["executionId"]
    entries = arena.server.read_stream(f"/api/sessions/{SESSION}/executions/{run}/logs/entries")
    logged = [json.loads(e.data["message"]) for e in entries if e.data["message"].startswith("{")]
    assert same([PAYLOAD], outcome["results"], arena.server.results(run), logged)


def test_they_pass_through_mcp(arena):
    arena.apply()
    asked = {"sessionId": SESSION, "workflowId": "main", "payload": PAYLOAD, "waitSeconds": 50}
    result = arena.call_tool("start_workflow", **asked).json()["result"]
    text = json.loads(result["content"][0]["text"])
    assert same([PAYLOAD], result["structuredContent"]["results"], text["results"])


def test_they_pass_through_the_client(arena):
    arena.apply()
    with Client(arena.server.url) as client:
        assert same([PAYLOAD], client.wait(client.start(SESSION, "main", PAYLOAD))["results"])


@pytest.mark.parametrize("name", ["payload.json", "payload.yaml"])
def test_they_pass_through_the_command_line(capfd, tmp_path, name):
    (tmp_path / "flow.json").write_text(json.dumps(chain()))
    (tmp_path / name).write_text(json.dumps(PAYLOAD))
    ran = invoke(capfd, "run", tmp_path / "flow.json", "--payload-file", tmp_path / name)
    assert same([PAYLOAD], ran.json_lines)


def test_they_pass_through_a_signal(arena):
    answer = node("m", "MAPPER", mode="PROJECTION", mapping={"a": "metadata['signal.data']"})
    arena.apply(ASK, answer)
    run = arena.server.start_run(PAYLOAD)
    eventually(lambda: arena.server.get(f"/api/sessions/{SESSION}/approvals"))
    signal = {"name": "go", "decision": "approve", "data": PAYLOAD}
    arena.server.post(f"/api/executions/{run}/nodes/ask/signal", signal)
    assert same([{"a": PAYLOAD}], arena.server.results(run))


def test_they_pass_through_the_key_value_store_and_a_child_run(arena):
    key = "${message.id}"
    put, get = node("put", "KV_STORE", op="put", key=key), node("get", "KV_STORE", op="get")
    child = node("child", "SUB_WORKFLOW", workflowId="echo")
    results = arena.results_for(BOXED, put, get, child, echo=chain())
    assert same(BOXED, [{"value": result["results"][0]["value"]} for result in results])


def test_they_pass_through_a_call_and_a_program(arena):
    cat = node("x", "PROCESS_EXECUTOR", command=["cat"], inputMode="STDIN", outputFormat="JSON")
    assert same([PAYLOAD], [result["output"] for result in arena.results_for([PAYLOAD], cat)])
    with HttpMock() as mock:
        mock.on("/", lambda request: Answer(body=request.json))
        call = node("x", "HTTP_REQUEST", url=mock.url(), method="POST", body="${payload:json}")
        assert same([PAYLOAD], [result["body"] for result in arena.results_for([PAYLOAD], call)])


def test_they_pass_through_a_file(arena):
    file = {"baseDir": ".", "path": "values", "format": "jsonl"}
    arena.results_for(VALUES, node("x", "FILE_WRITE", **file))
    assert same(VALUES, arena.run(node("x", "FILE_READ", **file))["results"])


@pytest.mark.parametrize(
    ("node_type", "config"),
    [
        ("PROCESS_EXECUTOR", {"command": ["echo", "${payload.value}"]}),
        ("FILE_WRITE", {"baseDir": ".", "path": "x${payload.value}", "contentField": "value"}),
        ("KV_STORE", {"op": "incr", "key": "${payload.value}"}),
        ("MAPPER", {"mode": "SCRIPT", "mapping": "payload"}),
        ("SQL_QUERY", {"url": "sqlite:///db", "sql": "select ? as value", "params": ["value"]}),
    ],
)
def test_where_one_has_no_place_it_fails_only_its_own_message(arena, node_type, config):
    items = [*BOXED, {"value": 7}]
    outcome = arena.run(
        node("each", "SPLITTER", itemsPath="payload.items"),
        node("x", node_type, engine=SURVIVING, **config),
        payload={"items": items},
    )
    assert outcome["status"] == "SUCCESS"
    assert "7" in json.dumps(outcome["results"][-1])


@pytest.mark.parametrize("number", ["1" * 5000, "1e9999", "-" + "9" * 900_000])
def test_a_number_that_is_too_large_is_refused(arena, number):
    arena.apply()
    [error] = arena.post_start(f'{{"n":{number}}}').json()["errors"]
    assert re.search("out of range|more than 4,300 digits", error["message"])


@pytest.mark.parametrize("tokens", [-1_000_000, 10**400], ids=["negative", "huge"])
def test_a_count_of_tokens_that_cannot_be_true_is_estimated(arena, tokens):
    reply = {"message": {"content": "Hi"}, "prompt_eval_count": tokens, "eval_count": tokens}
    with HttpMock() as mock:
        mock.on("/api/chat", Answer(body=reply))
        model = {"provider": "ollama", "baseUrl": mock.url(), "model": "any", "prompt": "Hi"}
        [result] = arena.run(node("x", "LLM_CALL", **model))["results"]
    assert result["usage"]["estimated"]


@pytest.mark.parametrize("source", ["file.json", "file.yaml"])
@pytest.mark.parametrize("text", [rb'["\ud800"]', rb'{"\udc00": 1}'], ids=["value", "key"])
def test_half_a_surrogate_pair_in_any_file_is_refused_with_its_place(source, text):
    with pytest.raises(Invalid, match=f"{source}:1:2: .*half of a surrogate pair"):
        parse_document(text, source)


def test_a_limit_may_be_any_size(arena):
    (arena.folder / "file").write_text("a")
    read = node("x", "FILE_READ", baseDir=".", path="file", format="lines", maxBytes=10**30)
    assert arena.run(read)["results"] == ["a"]


@pytest.mark.parametrize("name", ["%41 a?b#c", " \U0001f600\u202e\u05e9", "é" * 256], ids=len)
def test_an_odd_id_can_be_reached(arena, name):
    workflow = json.loads(json.dumps(chain(ASK)).replace('"ask"', json.dumps(name)))
    with Client(arena.server.url) as client:
        client.apply(session(session_id=name, **{name: workflow}))
        run = client.start(name, name, idempotency_key="key")
        client.answer(eventually(lambda: client.approvals(name))[0], "approve")
        assert client.wait(run)["results"] == [{}]
        assert client.versions(name, name)


def test_an_id_that_no_url_could_name_is_refused(arena):
    for name in ["a/b", ".", "..", "a\nb", " ", "é" * 257]:
        document = session(chain(), name)
        assert arena.server.client.post("/api/sessions", json=document).status_code == 400, name


@pytest.mark.parametrize(
    "payload", ['{"n":1,"n":2}', '{"a":[{"n":"\\u003a","\\u006e":"\\u003a\\u003a"}]}']
)
def test_a_repeated_key_is_refused(arena, payload):
    arena.apply()
    assert "'n' is given twice" in arena.post_start(payload).json()["errors"][0]["message"]
    (arena.folder / "lines").write_text(payload)
    read = node("x", "FILE_READ", baseDir=".", path="lines", format="jsonl")
    assert "'n' is given twice" in arena.error_of(read)
