"""Retry, recover, restart and dismiss over REST, with each call counted at the other side."""

import re

import pytest

import yukta.client
from tests.server.rig import faults
from tests.supervisors.support import rule_file
from tests.support.charges import ITEMS, LOST, REFUSED, charges, charging, second_charge_is
from tests.support.http_mock import HttpMock
from tests.support.server import Server
from tests.support.workflows import chain, node, session
from yukta.client import Client


@pytest.fixture
def mock():
    with HttpMock() as mock:
        yield mock


@pytest.fixture
def failed(room, mock):
    def run(answer=REFUSED):
        second_charge_is(mock, answer)
        return room.run(charging(mock), ITEMS)

    return run


def repair(server, run, action, body=None, **query):
    new = server.post(f"/api/executions/{run}/{action}", body, **query)["executionId"]
    return server.wait_for(new)


@pytest.mark.parametrize("action", ["retry", "nodes/pay/retry"])
def test_a_retry_repeats_only_the_call_that_failed(server, mock, failed, action):
    ended = repair(server, run := failed(), action)
    assert (ended["status"], charges(mock)) == ("SUCCESS", [[1], [2, 2], [3]])
    assert server.get(f"/api/executions/{run}")["continuedBy"] == ended["executionId"]
    assert server.client.post(f"/api/executions/{run}/{action}").status_code == 409


@pytest.mark.parametrize(
    ("action", "paths"),
    [("retry", 2), ("nodes/pay/retry", 2), ("restart", 3), ("restart/pay", 3)],
)
def test_latest_uses_the_current_definition(server, room, mock, failed, action, paths):
    run = failed()
    room.apply(charging(mock, "/fixed"))
    assert repair(server, run, action, latest=True)["status"] == "SUCCESS"
    assert (mock.count("/charge"), mock.count("/fixed")) == (2, paths)


@pytest.mark.parametrize(
    ("action", "kept", "repeated"),
    [("retry", 1, 0), ("nodes/pay/retry", 1, 0), ("restart", 0, 1), ("restart/pay", 0, 1)],
)
def test_a_dry_run_counts_and_changes_nothing(server, room, failed, action, kept, repeated):
    path = f"/api/executions/{(run := failed(LOST))}/{action}"
    answer = {"executionId": run, "calls": {"kept": kept, "repeated": repeated, "inDoubt": 1}}
    assert server.post(path, dryRun=True) == server.post(path, {"dryRun": True}) == answer
    assert len(server.get(f"/api/workflow/{room.name}/history")) == 1
    assert server.get("/api/control/audit", executionId=run) == []


@pytest.mark.parametrize(
    ("doubts", "status", "sent"),
    [
        ("repeat", "SUCCESS", [[1], [2, 2], [3]]),
        ("DONE", "SUCCESS", [[1], [2], [3]]),
        ("fail", "FAILURE", [[1], [2]]),
    ],
)
def test_one_word_settles_every_doubt(server, mock, failed, doubts, status, sent):
    ended = repair(server, failed(LOST), "retry", doubts=doubts)
    assert (ended["status"], ended["inDoubt"], charges(mock)) == (status, [], sent)


def test_a_doubt_is_shown_and_settled_with_its_result(server, room, mock, failed):
    with Client(server.url) as client:
        [doubt] = client.snapshot(run := failed(LOST))["inDoubt"]
        assert (doubt["target"], doubt["payload"]) == (f"POST {mock.url('/charge')}", {"n": 2})
        doubts = {doubt["callKey"]: {"outcome": "done", "result": {"found": 2}}}
        assert client.dry_run(run, "retry", node_id="pay", doubts=doubts)["inDoubt"] == 1
        assert client.wait(client.retry(run, doubts=doubts))["results"][-2] == {"found": 2}
    assert charges(mock) == [[1], [2], [3]]


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("retry?doubts=maybe", None, "doubts"),
        ("retry", {"doubts": {"other": {"outcome": "done"}}}, "doubts.other"),
        ("restart?dry_run=true", None, "dry_run"),
        ("restart?dryRun", None, "dryRun"),
        ("restart?doubts=done", None, "doubts"),
        ("recover?latest=true", None, "latest"),
        ("dismiss?dryRun=true", None, "dryRun"),
    ],
)
def test_a_repair_that_is_not_understood_is_not_applied(server, failed, path, body, field):
    run = failed(LOST)
    assert faults(server.client.post(f"/api/executions/{run}/{path}", json=body)) == [field]
    assert server.get(f"/api/executions/{run}")["unresolved"]


def unresolved_count(server):
    meters = server.client.get("/actuator/prometheus").text
    return float(re.search(r"^yukta_executions_unresolved (\S+)", meters, re.MULTILINE)[1])


def lists(server, room, workflow="main", **query):
    found = (
        server.get("/api/executions", sessionId=room.name, **query),
        server.get(f"/api/workflow/{room.name}/history", **query),
        server.get(f"{room.path}/workflows/{workflow}/executions", **query),
    )
    return [[row["executionId"] for row in rows] for rows in found]


def test_a_run_is_listed_and_counted_until_it_is_dismissed(server, room, failed):
    run, _ = failed(), room.run(chain())
    assert lists(server, room, unresolved=True) == [[run]] * 3
    before = unresolved_count(server)
    server.post(f"/api/executions/{run}/dismiss", reason="Refunded")
    assert server.get(f"/api/executions/{run}")["dismissed"]["reason"] == "Refunded"
    assert lists(server, room, unresolved=True) == [[]] * 3
    assert unresolved_count(server) == before - 1


def test_the_lists_give_the_children_of_one_run(server, room):
    room.apply(chain(node("call", "SUB_WORKFLOW", workflowId="child")), child=chain())
    first, _ = (server.wait_for(room.start()) for _ in range(2))
    assert len(first["children"]) == 1
    found = lists(server, room, "child", parentExecutionId=first["executionId"])
    assert found == [first["children"]] * 3


def test_only_the_body_is_described_as_taking_doubts_by_key(server):
    paths = server.client.get("/v3/api-docs").json()["paths"]
    retry = paths["/api/executions/{executionId}/retry"]["post"]
    [in_query] = (each["schema"] for each in retry["parameters"] if each["name"] == "doubts")
    in_body = retry["requestBody"]["content"]["application/json"]["schema"]["properties"]["doubts"]
    assert in_query == {"enum": ["done", "fail", "repeat"]}
    assert [each.get("type") for each in in_body["anyOf"]] == [None, "object"]


def test_the_pages_show_a_doubt_and_offer_no_retry_of_a_continued_run(server, mock, failed):
    page = str(server.client.get(f"/executions/{(run := failed(LOST))}").next_request.url)
    before = server.client.get(f"{page}&node=pay").text
    assert f"POST {mock.url('/charge')}" in before
    assert "&#34;n&#34;: 2" in before
    assert "nodes/pay/retry" in before
    newer = repair(server, run, "retry")["executionId"]
    after = server.client.get(f"{page}&node=pay").text
    assert f'href="/executions/{newer}"' in after
    assert "nodes/pay/retry" not in after
    assert run in server.client.get("/history?unresolved=").text
    assert run not in server.client.get("/history?unresolved=true").text


def test_a_rule_logs_how_many_calls_its_restart_repeats(tmp_path, mock):
    second_charge_is(mock, REFUSED)
    when = {"event": "WorkflowStatusChanged", "status": "FAILURE"}
    settings = rule_file(tmp_path, {"id": "again", "when": when, "then": {"command": "Restart"}})
    with Server(tmp_path, *(f"--{key}={value}" for key, value in settings.items())) as server:
        server.apply(session(charging(mock)))
        run = server.start_run(ITEMS)
        mock.block_until(5)
        assert f"restart {run}. Calls that this repeats: 1" in server.output


@pytest.mark.parametrize("name", ["Snapshot", "RunSummary", "Doubt", "CallCounts", "Approval"])
def test_the_client_declares_every_field_that_the_server_answers(server, name):
    schemas = server.client.get("/v3/api-docs").json()["components"]["schemas"]
    assert set(getattr(yukta.client, name).__annotations__) == set(schemas[name]["properties"])
