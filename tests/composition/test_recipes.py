"""The recipes of contrib/examples on a real server, which is killed in the middle of each."""

import json
import os
import signal
import threading
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.ai.models import PATHS, says
from tests.composition.senders import SECRET, github, standard, token
from tests.support.http_mock import Answer
from tests.support.postgres import execute
from tests.support.server import ROOT, Server, eventually
from yukta.graph import parse_document

RECORDS = int(os.environ.get("IMPORT_RECORDS", 2000))
KEY = "dummy-key-of-the-recipe-tests"


def example(name):
    return parse_document((ROOT / "contrib" / "examples" / name).read_bytes(), name)


def serving(folder, mock, *flags, **secrets):
    urls = [f"--var.{name}={mock.url('')}" for name in ("crm", "supplier", "github", "shop")]
    urls.append(f"--var.model={mock.url('/v1')}")
    env = {f"YUKTA_SECRET_{name.upper()}": value for name, value in secrets.items()}
    return Server(folder, f"--api-key={KEY}", *urls, *flags, env=env, key=KEY)


def deliver(server, path, payload, sign, **how):
    """As a sender, who has no API key."""
    body = json.dumps(payload).encode()
    request = server.client.build_request("POST", f"/hooks/{path}", content=body)
    del request.headers["authorization"]
    request.headers.update(sign(body, **how))
    return server.client.send(request)


def run_of(answer):
    assert answer.status_code == 202, answer.text
    return answer.json()["data"]["executionId"]


def posted(mock, path):
    return [request.json for request in mock.requests if request.path == path]


def dead_letters(folder):
    return list(map(json.loads, Path(folder, "dead-letters.jsonl").read_text().splitlines()))


def test_support_tickets(tmp_path, mock):
    def ticket(number, amount, customer=41):
        return {"id": number, "customerId": customer, "text": "Broken", "amount": amount}

    def send(payload):
        delivery = f"ticket-{payload['id']}"
        return run_of(deliver(server, "helpdesk/ticket", payload, standard, delivery=delivery))

    mock.on("/customers/41", Answer(body={"plan": "gold"}))
    mock.on("/customers/0", Answer(404))
    mock.on(PATHS["openai"], says('{"answer": {"choice": "refund", "probability": 0.9}}'))
    mock.on("/cases", Answer(held=True), Answer(201))
    tickets = [ticket(1, 20), ticket(2, 250), ticket(3, 900), ticket(4, 20, customer=0)]
    with serving(tmp_path, mock, helpdesk_hook=SECRET) as server:
        server.apply(example("support-ticket.yaml"))
        runs = list(map(send, tickets))
        server.wait_for(runs[3])
        mock.block_until(1, "/cases")
        eventually(lambda: len(server.get("/api/sessions/helpdesk/approvals")) == 2)
        server.restart(signal.SIGKILL)
        assert list(map(send, tickets)) == runs
        for run, decision in ((runs[1], "approve"), (runs[2], "reject")):
            server.post(
                f"/api/executions/{run}/nodes/approval/signal", name="refund", decision=decision
            )
        ends = [server.wait_for(run) for run in runs]
    assert [(end["status"], end["failedMessages"]) for end in ends] == [
        ("SUCCESS", failed) for failed in (1, 0, 0, 1)
    ]
    assert posted(mock, "/cases") == [
        {"ticket": each, "customer": {"plan": "gold"}, "category": "refund"} for each in tickets[:2]
    ]
    assert posted(mock, "/tickets/3/declined") == [{"because": "reject"}]
    assert (mock.count("/customers/41"), mock.count(PATHS["openai"])) == (3, 3)
    letters = [(each["payload"]["id"], each["node"]) for each in dead_letters(tmp_path)]
    assert letters == [(4, "customer"), (1, "file")]


def supply(mock, count):
    """The first look-up of every hundredth product is told to slow down, and product 7 has none."""

    def page(request):
        first = int(parse_qs(urlsplit(request.target).query).get("cursor", [0])[0])
        last = min(first + 500, count)
        products = [{"sku": f"p{n}", "name": f"Product {n}"} for n in range(first, last)]
        return Answer(body={"items": products, "next": last if last < count else None})

    mock.on("/products", page)
    for n in range(count):
        slow_down = [Answer(429, headers={"Retry-After": 0})] * (n % 100 == 0)
        mock.on(f"/stock/p{n}", *slow_down, Answer(body={"count": n}))
    mock.on("/stock/p7", Answer(500, headers={"Retry-After": 0}))


@pytest.mark.timeout(120 + RECORDS // 100)
def test_nightly_import(tmp_path, mock, database_url):
    def history():
        return server.get("/api/workflow/catalogue/history")[::-1]

    session = example("nightly-import.yaml")
    configs = {node["nodeId"]: node["config"] for node in session["workflows"]["import"]["nodes"]}
    configs["nightly"]["cron"] = "* * * * * *"
    for name in ("products", "stock"):
        configs[name]["engine"]["rateLimit"]["perSecond"] = 2000
    execute(database_url, "CREATE TABLE products (sku text PRIMARY KEY, name text, stock integer)")
    supply(mock, RECORDS)
    halfway, middle = threading.Event(), RECORDS // 2 + 1
    mock.on(
        f"/stock/p{middle}",
        lambda _: halfway.set() or Answer(held=True),
        Answer(body={"count": middle}),
    )
    secrets = {
        "supplier": "dummy-token",
        "database": database_url,
        "chat_webhook": mock.url("/chat"),
    }
    with serving(tmp_path, mock, **secrets) as server:
        server.apply(session)
        assert halfway.wait(RECORDS // 20)
        eventually(lambda: len(history()) > 1)
        server.post("/api/sessions/catalogue/workflows/import/schedule/suspend")
        server.restart(signal.SIGKILL)
        first, *overlapping = history()
        assert server.wait_for(first["executionId"])["status"] == "SUCCESS"
        calls, pages = mock.count(), mock.count("/products")
        supply(mock, 0)
        server.post("/api/sessions/catalogue/workflows/import/schedule/resume")
        mock.block_until(2, "/chat")
    assert {run["status"] for run in overlapping} == {"SKIPPED"}
    assert posted(mock, "/chat")[:2] == [
        {"text": f"Products saved: {RECORDS - 1}. Failures: 1."},
        {"text": "Products saved: 0. Failures: 0."},
    ]
    query = "SELECT count(*), count(*) FILTER (WHERE sku <> 'p' || stock) FROM products"
    assert execute(database_url, query) == [(RECORDS - 1, 0)]
    assert [(each["payload"]["sku"], each["attempts"]) for each in dead_letters(tmp_path)] == [
        ("p7", 5)
    ]
    assert pages <= RECORDS // 500 + 1
    assert calls <= RECORDS * 1.01 + pages + 4 + 16 + 1  # Retries, calls in flight, the summary.


CHECK = """#!/bin/sh
echo "$1 $3" >> begun
[ "$1" = lint ] || until [ -e go ]; do sleep 0.02; done
[ "$1 $3" != "lint bad" ]
"""


def test_pull_request_check(tmp_path, mock):
    def push(number, sha, action="synchronize"):
        repository = {"full_name": "shop/web", "name": "web", "owner": {"login": "shop"}}
        event = {"action": action, "number": number, "repository": repository}
        return deliver(
            server, "github/check", event | {"pull_request": {"head": {"sha": sha}}}, github
        )

    def linted(run):
        return server.get(f"/api/executions/{run}/nodes/lint/output")["messages"]

    (tmp_path / "check").write_text(CHECK)
    (tmp_path / "check").chmod(0o755)
    allowed = "--process.allowed-commands=./check"
    with serving(tmp_path, mock, allowed, github_hook=SECRET, github="dummy-token") as server:
        server.apply(example("pull-request.yaml"))
        old, other = run_of(push(1, "old")), run_of(push(2, "bad"))
        eventually(lambda: linted(old) and linted(other))
        server.restart(signal.SIGKILL)
        assert push(2, "bad", "labeled").status_code == 200
        new = run_of(push(1, "new"))
        assert server.wait_for(old)["status"] == "CANCELLED"
        (tmp_path / "go").touch()
        assert [server.wait_for(run)["status"] for run in (new, other)] == ["SUCCESS"] * 2
    assert [posted(mock, f"/repos/shop/web/issues/{number}/comments") for number in (1, 2)] == [
        [{"body": "new: lint passed, tests passed"}],
        [{"body": "bad: lint failed, tests passed"}],
    ]
    assert (tmp_path / "begun").read_text().count("lint bad") == 1


def test_chat_endpoint(tmp_path, mock):
    def model(request):
        turns = request.json["messages"]
        if turns[-1]["content"] == "Where is 17?":
            return says(None, ("find-order", {"order": 17}))
        return says(" / ".join(turn["content"] for turn in turns[1:] if turn["content"]))

    def say(conversation, message):
        payload = {"conversation": conversation, "message": message}
        return deliver(server, "assistant/turn", payload, token, delivery=message)

    mock.on(PATHS["openai"], model)
    mock.on("/orders/17", Answer(held=True), Answer(body={"state": "shipped"}))
    session, questions = example("chat-endpoint.yaml"), ["Where is 17?", "Thanks", "Bye"]
    impatient = example("chat-endpoint.yaml")
    impatient["workflows"]["turn"]["nodes"][0]["config"]["waitSeconds"] = 0.01
    with serving(tmp_path, mock, chat_token=SECRET) as server:
        server.apply(impatient)
        for question in questions:
            run_of(say("c1", question))
        mock.block_until(1, "/orders/17")
        server.apply(session)
        assert say("c2", "Hello").json() == {"reply": "Hello"}
        server.restart(signal.SIGKILL)
        first, second, third = (say("c1", question).json()["reply"] for question in questions)
        as_a_key = [server.client.post(path, headers=token()) for path in ("/api/sessions", "/mcp")]
        tool = deliver(server, "assistant/find-order", {"order": 17}, token)
    assert first == 'Where is 17? / {"state":"shipped"}'
    assert second == f"Where is 17? / {first} / Thanks"
    assert third == f"Where is 17? / {first} / Thanks / {second} / Bye"
    assert mock.count(PATHS["openai"]) == 5
    assert [answer.status_code for answer in (*as_a_key, tool)] == [401] * 3
