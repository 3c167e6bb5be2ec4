import json

import pytest

from tests.server.rig import APPROVAL, all_pages, approve, counting, faults
from tests.support.server import ROOT, data_of, eventually
from tests.support.workflows import chain, each, node


def test_the_greeting_example_runs(server):
    server.apply(json.loads((ROOT / "contrib/examples/greeting.json").read_text()))
    body = {"sessionId": "greetings", "workflowId": "greet", "payload": {"name": "Ada"}}
    ended = server.post("/api/workflow/start", body, wait=30)
    assert (ended["status"], ended["results"]) == ("SUCCESS", [{"greeting": "Hello, Ada"}])


def test_a_wait_gives_the_first_thousand_results(room):
    room.apply(counting(1001))
    ended = data_of(room.post_start("?wait=30"))
    assert (len(ended["results"]), ended["hasMore"]) == (1000, True)


def test_a_wait_that_runs_out_gives_the_id(room):
    room.apply(APPROVAL)
    response = room.post_start("?wait=0.01", payload={"items": [1]})
    assert (response.status_code, list(data_of(response))) == (202, ["executionId"])


def test_the_same_idempotency_key_gives_the_same_run(room):
    room.apply(chain())
    first, again, other = (
        data_of(room.post_start(headers={"idempotency-key": key})) for key in "aab"
    )
    assert first == again != other


def test_a_batch_starts_all_in_order_or_none(room):
    room.apply(chain())
    assert faults(room.post_start("/batch", payloads=[{}, 3])) == ["payloads[1]"]
    assert faults(room.post_start("/batch", payloads=[{}, {"yukta.x": 1}]))
    runs = data_of(room.post_start("/batch", payloads=[{"n": 0}, {"n": 1}]))["executionIds"]
    assert [room.server.results(run, room.name) for run in runs] == [[{"n": 0}], [{"n": 1}]]
    assert len(room.server.get(f"/api/workflow/{room.name}/history")) == 2


def test_history_is_paged_and_filtered(room):
    server, path = room.server, f"/api/workflow/{room.name}/history"
    runs = [room.run(chain()) for _ in range(4)] + [room.waiting(1)]

    def found(**query):
        return [run["executionId"] for run in all_pages(server, path, limit=2, **query)]

    assert found() == runs[::-1]
    assert found(status="running") == runs[-1:]
    assert found(text=runs[1][-9:].upper()) == runs[1:2]
    began = server.get(f"/api/executions/{runs[2]}")["startTime"]
    assert found(since=began, until=began.removesuffix("Z")) == runs[2:3]
    assert len(server.get("/api/executions", sessionId=room.name, limit=3)) == 3
    assert len(all_pages(server, f"{room.path}/workflows/main/executions", limit=2)) == 5
    assert faults(server.client.get(f"{path}?status=nope&since=then")) == ["status", "since"]


def test_results_are_read_by_cursor_without_an_envelope(room):
    path = f"{room.path}/executions/{room.run(counting(3))}/results"
    first = room.server.client.get(path, params={"limit": 2}).json()
    rest = room.server.client.get(path, params={"afterCursor": first["nextCursor"]}).json()
    assert (first["complete"], rest["complete"], rest["nextCursor"]) == (False, True, 5)
    assert [event["kind"] for event in rest["events"]] == ["RESULT", "NODE_END", "EXECUTION_END"]


def test_a_nodes_output_is_read_by_cursor(room):
    path = f"/api/executions/{room.run(chain(each()), {'items': [5, 6, 7]})}/nodes"
    output = room.server.get(f"{path}/each/output", afterCursor=1, limit=1)
    assert ([each["payload"] for each in output["messages"]], output["nextCursor"]) == ([6], 2)
    assert room.server.client.get(f"{path}/nobody/output").status_code == 404


@pytest.mark.parametrize("method", ["GET", "HEAD", "OPTIONS"])
def test_only_a_post_answers_a_wait(room, method):
    url = f"/api/executions/{room.waiting(1)}/nodes/ask/signal?name=go&decision=approve"
    room.server.client.request(method, url)
    assert len(room.approvals()) == 1
    room.server.client.post(url)
    assert room.approvals() == []


def test_each_wait_is_listed_and_answered_by_its_id(room):
    run = room.waiting(1, 2, 3)
    waits = {
        wait["payload"]: wait for wait in all_pages(room.server, f"{room.path}/approvals", limit=2)
    }
    approve(room.server, run, waitId=waits[3]["waitId"])
    assert sorted(wait["payload"] for wait in room.approvals()) == [1, 2]


@pytest.mark.parametrize(
    ("call", "state"),
    [
        ("pause", "PAUSED"),
        ("resume", "RESUMED"),
        ("stop?mode=cancel", "STOPPING"),
        ("nodes/ask/pause", "NODE_PAUSED"),
        ("nodes/ask/resume", "NODE_RESUMED"),
        ("nodes/ask/stop?immediate=true", "NODE_STOPPED"),
        ("nodes/ask/skip", "NODE_SKIPPED"),
        ("nodes/ask/skip?skip=false", "NODE_UNSKIPPED"),
        ("nodes/ask/step/enable", "STEP_MODE_ENABLED"),
        ("nodes/ask/step/disable", "STEP_MODE_DISABLED"),
        ("nodes/ask/step?count=2", "NODE_STEPPED"),
    ],
)
def test_a_command_is_applied_when_it_is_answered(room, call, state):
    run = room.waiting(1)
    assert data_of(room.server.client.post(f"/api/executions/{run}/{call}")) == {"executionId": run}
    assert room.server.get(f"/api/executions/{run}")["controlState"] == state


@pytest.mark.parametrize(
    ("call", "status"),
    [
        ("stop?mode=soft", 400),
        ("priority", 400),
        ("priority?priority=1", 400),
        ("recover", 409),
        ("nodes/nobody/pause", 404),
        ("nodes/ask/retry", 400),
        ("nodes/ask/signal?name=other&decision=approve", 409),
        ("nodes/ask/signal?name=go&decision=perhaps", 400),
    ],
)
def test_a_command_that_does_not_fit_is_refused(room, call, status):
    assert (
        room.server.client.post(f"/api/executions/{room.waiting(1)}/{call}").status_code == status
    )


def test_arguments_may_come_in_a_body_instead(room):
    run = f"/api/executions/{room.waiting(1)}"
    path = f"{run}/nodes/ask/breakpoint"

    def breakpoint():
        return room.server.get(run)["tasks"][2]["metadata"].get("breakpoint")

    room.server.post(path, {"field": "payload", "equals": 7})
    assert breakpoint() == {"field": "payload", "equals": "7"}
    room.server.client.delete(path)
    assert breakpoint() is None
    assert faults(room.server.client.post(f"{run}/stop?mode=KILL", json={"mode": "DRAIN"})) == [
        "mode"
    ]


@pytest.mark.parametrize("call", ["restart", "restart/out"])
def test_a_restart_answers_with_the_new_run(room, call):
    old = room.run(chain(), {"n": 1})
    new = room.server.post(f"/api/executions/{old}/{call}")["executionId"]
    assert room.server.wait_for(new)["continuedFrom"] == old
    assert room.server.results(new, room.name) == [{"n": 1}]


def test_a_veto_is_forbidden_and_audited(room):
    run = room.waiting(1)
    for path in (f"/api/executions/{run}/stop", f"/api/workflow/{room.name}/main/stop"):
        refusal = room.server.client.post(f"{path}?reason=veto").json()
        assert (refusal["status"], refusal["message"]) == (403, "not today")
    entry = room.server.get("/api/control/audit", executionId=run)[0]
    assert (entry["command"], entry["applied"], entry["reason"]) == (
        "StopWorkflowCommand",
        False,
        "not today",
    )


def test_stopping_a_workflow_stops_its_active_and_queued_runs(room):
    server, active = room.server, room.waiting(1)
    assert server.post("/api/scheduler/limits", {"maxPerSession": 1}) == server.get(
        "/api/scheduler/limits"
    )
    try:
        queued = room.start({"items": [2]})
        server.post(f"/api/executions/{queued}/priority", priority=3)
        stopped = server.post(f"/api/workflow/{room.name}/main/stop")["executionIds"]
    finally:
        server.post("/api/scheduler/limits", maxPerSession=0)
    assert stopped == [queued, active]
    assert [server.wait_for(run)["status"] for run in stopped] == ["STOPPED", "STOPPED"]


def test_a_node_that_beats_is_listed_and_can_be_told_things(room):
    server, nodes = room.server, f"/api/control/workflows/{room.name}/nodes"
    room.apply(**{room.name: chain(node("beat", "BEAT"))})
    run = server.start_run(workflow=room.name, session=room.name)
    assert eventually(lambda: server.get(nodes)) == ["beat"]
    assert server.get(f"{nodes}/beat/heartbeat")["executionId"] == run
    assert server.post(f"{nodes}/beat/command", {"a": 1})["payload"] == {"heard": {"a": 1}}
    assert faults(server.client.post(f"{nodes}/beat/command", json={})) == ["body"]
