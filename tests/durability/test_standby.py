import signal
import threading
from collections import Counter
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.support.http_mock import Answer, HttpMock
from tests.support.server import PATIENCE, Server, eventually
from tests.support.workflows import SESSION, chain, each, node, session

APPROVAL = node("ask", "WAIT_FOR_SIGNAL", signal="go")


@pytest.fixture
def pair(tmp_path, database_url):
    flag = f"--database-url={database_url}"
    with Server(tmp_path / "a", flag) as leader, Server(tmp_path / "b", flag) as standby:
        yield leader, standby


@pytest.fixture
def mock():
    with HttpMock() as mock:
        mock.on("/pay", Answer(body={}))
        yield mock


def payments(mock):
    return chain(each(), node("pay", "HTTP_REQUEST", method="POST", url=mock.url("/pay")))


def leads(server):
    return "standby" not in server.client.get("/actuator/health").json()


@contextmanager
def under_load(server, accepted):
    """Starts runs of ten payments each, until the server stops answering."""

    def start_runs():
        body = {"sessionId": SESSION, "workflowId": "main", "payload": {"items": [0] * 10}}
        with suppress(httpx.HTTPError), httpx.Client(timeout=3, trust_env=False) as client:
            for _ in range(200):
                answer = client.post(f"{server.url}/api/workflow/start", json=body)
                accepted.append(answer.raise_for_status().json()["data"]["executionId"])

    thread = threading.Thread(target=start_runs)
    thread.start()
    eventually(lambda: len(accepted) >= 10)
    yield
    thread.join()


def assert_nothing_lost_or_repeated_unasked(server, accepted, mock):
    in_doubt = set()
    for run in accepted:
        snapshot = server.wait_for(run)
        if snapshot["status"] == "ABORTED":
            in_doubt |= {doubt["callKey"] for doubt in snapshot["inDoubt"]}
            run = server.post(f"/api/executions/{run}/recover")["executionId"]
        assert len(server.results(run)) == 10
    calls = Counter(request.headers["idempotency-key"] for request in mock.requests)
    assert {key for key, count in calls.items() if count > 1} <= in_doubt


def test_a_standby_answers_reads_and_refuses_writes(pair):
    leader, standby = pair
    leader.apply(session(chain(APPROVAL)))
    run = leader.start_run({"n": 1})
    waits = eventually(lambda: leader.get(f"/api/sessions/{SESSION}/approvals"))
    assert standby.get(f"/api/sessions/{SESSION}/approvals") == waits
    assert standby.get(f"/api/executions/{run}") == leader.get(f"/api/executions/{run}")
    assert standby.get(f"/api/sessions/{SESSION}")["workflowIds"] == ["main"]

    refused = [
        standby.client.post("/api/sessions", json=session(chain())),
        standby.client.post(
            "/api/workflow/start", json={"sessionId": SESSION, "workflowId": "main"}
        ),
        standby.client.post(f"/api/executions/{run}/pause"),
        standby.client.delete(f"/api/sessions/{SESSION}"),
    ]
    assert [answer.status_code for answer in refused] == [503] * 4
    assert "yukta_leader 0" in standby.client.get("/actuator/prometheus").text

    leader.apply(session(chain(APPROVAL), other=chain()))
    assert standby.get(f"/api/sessions/{SESSION}")["workflowIds"] == ["main", "other"]
    with standby.follow(f"/api/sessions/{SESSION}/executions/{run}/results") as events:
        leader.post(f"/api/executions/{run}/nodes/ask/signal", name="go", decision="approve")
        assert [event.data["kind"] for event in events] == ["RESULT", "NODE_END", "EXECUTION_END"]


def test_a_standby_takes_over_from_a_leader_that_is_killed(pair, mock):
    (leader, standby), accepted = pair, []
    leader.apply(session(payments(mock)))
    with under_load(leader, accepted):
        leader.kill()
    eventually(lambda: leads(standby))
    assert_nothing_lost_or_repeated_unasked(standby, accepted, mock)


def test_a_leader_that_froze_is_fenced_when_it_wakes(pair, mock):
    (leader, standby), accepted = pair, []
    leader.apply(session(payments(mock)))
    with under_load(leader, accepted):
        leader.process.send_signal(signal.SIGSTOP)
    eventually(lambda: leads(standby))
    before = [standby.wait_for(run) for run in accepted]

    leader.process.send_signal(signal.SIGCONT)
    assert leader.process.wait(PATIENCE) == 1
    assert "taken over" in leader.output
    assert [standby.wait_for(run) for run in accepted] == before
    assert_nothing_lost_or_repeated_unasked(standby, accepted, mock)
