"""Webhooks on a real server that has no API key."""

import json
from urllib.parse import urlencode
from uuid import uuid4

import pytest

from tests.composition.senders import SECRET, github, standard, token
from tests.server.rig import faults
from tests.support.server import Server
from tests.support.workflows import chain, graph, line, node, session

FORM = "application/x-www-form-urlencoded"
SEEN = node("seen", "MAPPER", mode="PROJECTION", mapping={"metadata": "metadata"})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    secrets = {"YUKTA_SECRET_HOOK": SECRET, "YUKTA_SECRET_BLANK": ""}
    forgetful = "--start.idempotency-ttl=1ms"  # A delivery id must outlast it.
    with Server(tmp_path_factory.mktemp("hooks"), forgetful, env=secrets) as server:
        yield server
        assert "Traceback" not in server.output


def hooked(*nodes, fields=None, **options):
    options = {"auth": "token", "secret": "decrypted:hook", "respond": "result"} | options
    ends = node("in", "WEBHOOK_TRIGGER", **options), node("out", "CONSOLE_TERMINAL")
    return line(ends[0], *nodes, ends[1], **fields or {})


class Hook:
    def __init__(self, server, workflow):
        self.server, self.session = server, uuid4().hex
        server.apply(session(workflow, self.session, plain=chain()))

    def post(self, body=b"{}", headers=None, workflow="main", **query):
        path = f"/hooks/{self.session}/{workflow}"
        sent = token() if headers is None else headers
        return self.server.client.post(path, content=body, headers=sent, params=query)

    @property
    def runs(self):
        return self.server.get(f"/api/workflow/{self.session}/history")


@pytest.mark.parametrize("sign", [github, standard, token])
def test_a_delivery_starts_one_run_however_often_it_is_sent(server, sign):
    hook, body = Hook(server, hooked(auth=sign.__name__, respond="accepted")), b'{"n": 1}'
    answers = [hook.post(body, sign(body, delivery=name)) for name in ("a", "a", "b")]
    assert [answer.status_code for answer in answers] == [202] * 3
    first, again, other = (answer.json()["data"]["executionId"] for answer in answers)
    assert first == again != other
    assert server.results(first, hook.session) == [{"n": 1}]


def test_a_wrong_secret_and_a_webhook_that_does_not_exist_are_answered_alike(server):
    hook = Hook(server, hooked())
    unset, blank = (Hook(server, hooked(secret=f"decrypted:{name}")) for name in ("no", "blank"))
    answers = [
        hook.post(b"{not json", token(secret="wrong")),
        hook.post(headers={}),
        hook.post(workflow="plain"),
        hook.post(workflow="missing"),
        server.client.post("/hooks/missing/main", headers=token()),
        unset.post(),
        blank.post(headers={"authorization": "Bearer"}),
    ]
    [(status, _)] = {(answer.status_code, answer.json()["message"]) for answer in answers}
    assert (status, hook.runs, unset.runs, blank.runs) == (401, [], [], [])
    assert "YUKTA_SECRET_NO" in server.output


@pytest.mark.parametrize(
    ("kind", "body", "payload"),
    [
        ("application/json", '[{"event": "open"}]', {"body": [{"event": "open"}]}),
        ("application/vnd.api+json; charset=utf-8", '\ufeff{"a": "é"}\r\n', {"a": "é"}),
        ("application/json", "", {}),
        (FORM, "to=%2B47&tag=a&tag=b+c&none=", {"to": "+47", "tag": ["a", "b c"], "none": ""}),
        (FORM, urlencode({"payload": '{"zen": "a & b"}'}), {"zen": "a & b"}),
        (FORM, '{"from": "curl -d"}', {"from": "curl -d"}),
        ("text/plain", "[down] web-1", {"body": "[down] web-1"}),
    ],
)
def test_a_body_of_any_usual_kind_becomes_the_payload(server, kind, body, payload):
    answer = Hook(server, hooked()).post(body.encode(), token() | {"content-type": kind})
    assert (answer.status_code, answer.json()) == (200, payload)


@pytest.mark.parametrize("body", [b'{"a": ', b"[" * 100_000, b'"\xff"'], ids=len)
def test_a_malformed_body_is_refused_with_the_cause(server, body):
    assert faults(Hook(server, hooked()).post(body)) == ["body"]


def test_a_sender_cannot_steer_the_run(server):
    hook = Hook(server, hooked(SEEN))
    [old] = server.get(f"/api/sessions/{hook.session}/workflows/main/versions")
    server.apply(session(hooked(), hook.session))
    body = {"yukta.version": old["id"], "yukta.priority": "top", "yukta.depth": 9, "n": 1}
    assert hook.post(json.dumps(body).encode()).json() == {"n": 1}


def test_a_delivery_id_cannot_name_a_run_that_the_api_started(server):
    hook = Hook(server, hooked())
    start = {"sessionId": hook.session, "workflowId": "main", "payload": {"private": True}}
    server.client.post("/api/workflow/start", json=start, headers={"idempotency-key": "k"})
    assert hook.post(headers=token(delivery="k")).json() == {}


def test_headers_and_query_reach_the_run_but_credentials_reach_no_file(server):
    hidden = {"cookie": "c=crumb-1", "x-api-key": "crumb-2", "x-echo": SECRET, "X-Kind": "order"}
    body = json.dumps({"echo": SECRET}).encode()
    answer = Hook(server, hooked(SEEN)).post(body, token() | hidden, a="1", access_token="crumb-3")
    metadata = answer.json()["metadata"]
    assert (metadata["http.query"], metadata["http.headers"]["x-kind"]) == ({"a": "1"}, "order")
    stored = b"".join(file.read_bytes() for file in server.folder.rglob("*") if file.is_file())
    assert b"x-kind" in stored
    assert not any(text.encode() in stored for text in (SECRET, "crumb-"))


def test_githubs_ping_and_unwanted_events_are_acknowledged_and_start_nothing(server):
    hook = Hook(server, hooked(auth="github", when="payload.action == 'opened'"))

    def status(body, **how):
        return hook.post(body, github(body, **how)).status_code

    assert [status(b"{}", event="ping"), status(b'{"action": "closed"}')] == [200, 200]
    assert [status(b"{}", event="ping", secret="wrong"), status(b"{}")] == [401, 400]
    assert hook.runs == []
    assert (status(b'{"action": "opened"}'), len(hook.runs)) == (200, 1)


def test_a_sender_that_waits_learns_only_how_the_run_ended(server):
    checked = node("check", "FILTER", condition="payload.private")
    hook = Hook(server, hooked(checked))
    failed, empty = hook.post(b"{}"), hook.post(b'{"private": false}')
    assert (failed.status_code, empty.status_code, empty.content) == (500, 204, b"")
    assert "private" not in failed.text


def test_a_slow_run_gives_its_id_and_a_skipped_one_says_to_come_back(server):
    only_one = {"concurrency": {"limit": 1, "onLimit": "SKIP"}}
    wait = node("ask", "WAIT_FOR_SIGNAL", signal="go")
    hook = Hook(server, hooked(wait, fields=only_one, waitSeconds=0.3))
    slow, skipped = hook.post(), hook.post()
    assert (slow.status_code, skipped.status_code) == (202, 429)
    assert slow.json()["data"]["executionId"] == hook.runs[-1]["executionId"]


def test_a_public_name_reaches_the_webhook_and_nothing_else(server):
    hook = Hook(server, hooked())
    public = token() | {"host": "hooks.example.com", "origin": "https://sender.example.com"}
    assert hook.post(headers=public).status_code == 200
    for path in ("/api/sessions", "/", "/mcp", f"/hooks/{hook.session}/main"):
        assert server.client.get(path, headers=public).status_code == 403
    assert server.client.post("/hooks/a/b/api/sessions", headers=public).status_code == 403


def test_a_secret_that_is_written_out_is_refused_and_not_repeated(server):
    answer = server.client.post("/api/sessions", json=session(hooked(secret="hunter2")))
    assert faults(answer) == ["workflows.main.nodes[0].config.secret"]
    assert "hunter2" not in answer.text


def test_a_second_trigger_that_would_fire_on_each_delivery_is_refused(server):
    both = graph([*hooked()["nodes"], node("api", "API_TRIGGER")], "in out", "api out")
    assert "'api' would fire" in server.client.post("/api/sessions", json=session(both)).text
