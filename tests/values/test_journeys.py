"""A value that is only passed on leaves as it came, whichever way it comes and goes."""

import json
import random
import signal

import pytest

import yukta
from tests.support import values
from tests.support.command_line import invoke
from tests.support.http_mock import Answer, HttpMock
from tests.support.postgres import execute
from tests.support.server import Server, eventually
from tests.support.values import LONG, exactly
from tests.support.workflows import SESSION, chain, each, line, node, run, session
from yukta.client import Client
from yukta.model import encode_json, read_json

JSON = {"content-type": "application/json"}
DOCUMENT = values.document(random.Random(0))
PASS_ON = node("map", "MAPPER", mode="PROJECTION", mapping={"v": "payload.v"})


@yukta.processor("ECHO", effect="none")
def echo(message, options, context):
    return message.payload


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    env = {"YUKTA_SECRET_HOOK": "the-hook-token"}
    with Server(tmp_path_factory.mktemp("server"), env=env, plugins=[__name__]) as server:
        hook = node(
            "in", "WEBHOOK_TRIGGER", auth="token", secret="decrypted:hook", respond="result"
        )
        hooked = line(hook, PASS_ON, node("out", "CONSOLE_TERMINAL"))
        server.apply(session(chain(PASS_ON), hooked=hooked))
        yield server


def start(server, payload, session_id=SESSION):
    body = f'{{"sessionId":"{session_id}","workflowId":"main","payload":{payload}}}'
    answer = server.client.post("/api/workflow/start", content=body, headers=JSON)
    return answer.json()["data"]["executionId"]


def results(server, run_id, session_id=SESSION, **how):
    assert (ended := server.wait_for(run_id))["status"] == "SUCCESS", ended["error"]
    events = server.read_stream(f"/api/sessions/{session_id}/executions/{run_id}/results")
    found = [exactly(event.text, **how) for event in events]
    return [event["payload"] for event in found if event["kind"] == "RESULT"]


def test_generated_json_survives_mappers_a_crash_http_and_sql(server, database_url):
    dice = random.Random(1)
    items = [
        f'{{"id":{n},"v":[{values.value(dice)}],"n":{values.number(dice)},"t":{values.text(dice)}}}'
        for n in range(150)
    ]
    execute(database_url, "CREATE TABLE kept (id integer, v jsonb, n numeric, t text)")
    fields = ["id", "v", "n", "t"]

    def project(name, source):
        mapping = {field: f"{source}.{field}" for field in fields}
        return node(name, "MAPPER", mode="PROJECTION", mapping=mapping)

    with HttpMock() as mock:
        mock.on("/", lambda request: Answer(body=request.body, headers=JSON))
        body = {field: f"${{payload.{field}:json}}" for field in fields}
        insert = "INSERT INTO kept VALUES (?, ?, ?, ?) RETURNING *"
        workflow = chain(
            node("script", "MAPPER", mode="SCRIPT", mapping="({...payload})"),
            node("ask", "WAIT_FOR_SIGNAL", signal="go"),
            each(),
            project("map", "payload"),
            node("plugin", echo),
            node("post", "HTTP_REQUEST", url=mock.url(), method="POST", body=body),
            project("reply", "payload.body"),
            node("sql", "SQL_QUERY", url=database_url, sql=insert, params=fields),
            project("row", "payload.rows[0]"),
        )
        server.apply(session(workflow, "journey"))
        run_id = start(server, f'{{"items":[{",".join(items)}]}}', "journey")
        eventually(lambda: server.get("/api/sessions/journey/approvals"))
        server.restart(signal.SIGKILL)
        server.post(f"/api/executions/{run_id}/nodes/ask/signal", name="go", decision="approve")
        found = results(server, run_id, "journey", signed_zero=False)  # PostgreSQL has one zero.

    posted = sorted(mock.requests, key=lambda request: request.json["id"])
    assert [exactly(request.body) for request in posted] == [*map(exactly, items)]
    rows = execute(database_url, "SELECT to_jsonb(kept)::text FROM kept ORDER BY id")
    expected = [exactly(item, signed_zero=False) for item in items]
    assert [exactly(row, signed_zero=False) for (row,) in rows] == expected
    assert found == expected


def test_rest_gives_back_what_it_was_given_in_results_logs_and_pages(server):
    run_id = start(server, f'{{"v":{DOCUMENT}}}')
    assert results(server, run_id) == [{"v": exactly(DOCUMENT)}]
    log = server.read_stream(f"/api/sessions/{SESSION}/executions/{run_id}/logs")
    assert any(LONG in event.text for event in log)
    assert LONG in server.client.get(f"/api/executions/{run_id}/nodes/map/output").text
    page = f"/sessions/{SESSION}/workflow/main?exec={run_id}"
    for query in ("tab=results", "tab=output&node=map"):
        assert LONG in server.client.get(f"{page}&{query}").text


def test_a_webhook_answers_with_what_it_was_sent(server):
    headers = JSON | {"authorization": "Bearer the-hook-token"}
    body = f'{{"v":{DOCUMENT}}}'
    answer = server.client.post(f"/hooks/{SESSION}/hooked", content=body, headers=headers)
    assert exactly(answer.text) == exactly(body)


def test_the_client_sends_and_reads_decimals(server):
    with Client(server.url) as client:
        outcome = client.wait(client.start(SESSION, "main", {"v": read_json(DOCUMENT)}))
    assert exactly(encode_json(outcome["results"])) == [{"v": exactly(DOCUMENT)}]


async def test_mcp_keeps_arguments_and_results_as_a_client_and_as_a_server(server):
    call = node("call", "MCP_TOOL_CALL", url=f"{server.url}/mcp", tool="start_workflow")
    order = {"sessionId": SESSION, "workflowId": "main", "waitSeconds": 30}
    outcome = await run(chain(call), order | {"payload": {"v": read_json(DOCUMENT)}})
    assert outcome.error is None
    [answer] = outcome.results
    for written in (encode_json(answer["structured"]), answer["text"]):
        assert exactly(written)["results"] == [{"v": exactly(DOCUMENT)}]


@pytest.mark.parametrize("name", ["flow.json", "flow.yaml"])
def test_the_command_line_keeps_constants_and_payloads(server, capfd, tmp_path, name):
    source = node("in", "CONSTANT_SOURCE", variables={"v": "NUMBERS"})
    workflow = line(source, PASS_ON, node("out", "CONSOLE_TERMINAL"))
    numbers = f"[{LONG}, 1e+400, -0.0, {10**40 + 1}]"
    written = json.dumps(session(workflow, "constants", given=chain(PASS_ON)))
    (file := tmp_path / name).write_text(written.replace('"NUMBERS"', numbers))
    expected = {"v": exactly(numbers)}

    assert exactly(invoke(capfd, "run", file, "--workflow=main").out) == expected
    payload = f'--payload={{"v":{numbers}}}'
    assert exactly(invoke(capfd, "run", file, "--workflow=given", payload).out) == expected

    assert invoke(capfd, "session", "apply", file, f"--url={server.url}").code == 0
    server.restart()
    assert results(server, start(server, "{}", "constants"), "constants") == [expected]
