"""Two real servers on one store: two processes on SQLite, and two commands on PostgreSQL."""

import signal
import threading
from collections import Counter
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.server.rig import PLUGINS
from tests.support.http_mock import HttpMock
from tests.support.processes import processes_of
from tests.support.server import PATIENCE, Server, eventually
from tests.support.workflows import SESSION, chain, each, node, session

KEY = "a-key-for-the-tests"
ASK = node("ask", "WAIT_FOR_SIGNAL", signal="go")


@contextmanager
def two_servers(folder, database_url, *flags):
    """Gives the two processes."""
    options = {"key": KEY, "plugins": PLUGINS, "env": {"YUKTA_API_KEY": KEY}}
    if database_url is None:
        with Server(folder, "--processes=2", *flags, **options) as server:
            yield processes_of(server)
        return
    flags = (f"--database-url={database_url}", *flags)
    with Server(folder / "a", *flags, **options) as a, Server(folder / "b", *flags, **options) as b:
        yield [*processes_of(a), *processes_of(b)]


def test_whatever_begins_on_one_server_goes_on_through_the_other(tmp_path, durable, mock):
    with two_servers(tmp_path, durable.get("database-url")) as (first, second):
        with first.connect() as one, second.connect() as other:
            assert_a_saved_session_is_seen_and_guarded(one, other)
            assert_heartbeats_are_gathered(one, other)
            assert_a_run_is_steered_and_followed(first, one, other)
        assert_the_feed_has_the_events_of_both(first, second)
        assert_a_sign_in_holds_until_the_sign_out(first, second)
        assert_the_runs_of_a_killed_server_go_on(first, second, mock)


def assert_a_saved_session_is_seen_and_guarded(one, other):
    one.apply(session(chain()))
    read = other.client.get(f"/api/sessions/{SESSION}/config")
    one.apply(session(chain(each(), ASK), beating=chain(node("beat", "BEAT")), quick=chain()))
    assert other.get(f"/api/sessions/{SESSION}")["workflowIds"] == ["main", "beating", "quick"]
    stale = {"if-match": read.headers["etag"]}
    assert (
        other.client.post("/api/sessions", json=session(chain()), headers=stale).status_code == 412
    )


def assert_heartbeats_are_gathered(one, other):
    run = one.start_run(workflow="beating")
    assert eventually(lambda: other.get("/api/control/nodes")) == ["beat"]
    assert other.get("/api/control/workflows/beating/nodes/beat/heartbeat")["executionId"] == run
    refused = other.client.post(f"/api/executions/{run}/stop", json={"reason": "veto"})
    assert (refused.status_code, "not today" in refused.text) == (403, True)
    assert [each["rejected"] for each in other.get("/api/supervisors")] == [1]
    other.post(f"/api/executions/{run}/stop", {"mode": "KILL"})
    other.wait_for(run)


def assert_a_run_is_steered_and_followed(first, one, other):
    run = one.start_run({"items": [1, 2]})
    results = f"/api/sessions/{SESSION}/executions/{run}/results"

    def approve():
        eventually(lambda: other.get(f"/api/sessions/{SESSION}/approvals"))
        other.post(f"/api/executions/{run}/nodes/ask/signal", name="go", decision="approve")

    with first.connect() as reader, reader.follow(results) as events:
        approve()
        seen = next(events)
    assert other.client.post(f"/api/executions/{run}/nodes/none/pause").status_code == 404
    approve()
    resumed = other.read_stream(results, seen.id)
    assert [seen, *resumed] == one.read_stream(results)
    assert [event.data["kind"] for event in resumed] == ["RESULT", "NODE_END", "EXECUTION_END"]


def assert_the_feed_has_the_events_of_both(first, second):
    with (
        first.connect() as one,
        second.connect() as other,
        second.connect() as reader,
        reader.follow("/api/events/stream", type="WorkflowStatusChanged") as feed,
    ):
        runs = [server.start_run(workflow="quick") for server in (one, other)]
        seen = [next(feed).data["event"] for _ in range(4)]
    for run in runs:
        assert [e["status"] for e in seen if e["executionId"] == run] == ["RUNNING", "SUCCESS"]


def assert_a_sign_in_holds_until_the_sign_out(first, second):
    with first.connect() as one, second.connect() as other:
        cookie = one.client.post("/sign-in", data={"key": KEY}).headers["set-cookie"]
        for server in (one, other):
            del server.client.headers["authorization"]
            server.client.headers["cookie"] = cookie.partition(";")[0]
        assert SESSION in other.client.get("/").raise_for_status().text
        with other.client.stream("GET", "/api/events/stream") as stream:
            one.client.post("/sign-out")
            stream.raise_for_status().read()
        assert other.client.get("/").status_code == 401


@pytest.fixture
def mock():
    with HttpMock() as mock:
        yield mock


def payments(mock):
    return chain(each(), node("pay", "HTTP_REQUEST", method="POST", url=mock.url("/pay")))


@contextmanager
def under_load(process, accepted):
    """Starts runs of ten payments each, until the process stops answering."""

    def start_runs():
        with suppress(httpx.HTTPError, AssertionError):  # No answer, or a refusal.
            for _ in range(20):
                accepted.append(server.start_run({"items": [0] * 10}))

    with process.connect() as server:
        thread = threading.Thread(target=start_runs)
        thread.start()
        eventually(lambda: len(accepted) >= 3)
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


def assert_the_runs_of_a_killed_server_go_on(first, second, mock):
    accepted = []
    with (
        second.connect() as other,
        second.connect() as reader,
        reader.follow("/api/events/stream", executionId="none") as feed,
    ):
        other.apply(session(payments(mock)))
        with under_load(first, accepted):
            first.send_signal(signal.SIGKILL)
        assert next(feed).data["type"] == "EventsMissed"
        assert_nothing_lost_or_repeated_unasked(other, accepted, mock)


def test_a_server_that_froze_is_fenced_when_it_wakes(tmp_path, database_url, mock):
    accepted = []
    with (
        two_servers(tmp_path, database_url, "--server.lease=2s") as (first, second),
        second.connect() as other,
    ):
        other.apply(session(payments(mock)))
        with under_load(first, accepted):
            first.send_signal(signal.SIGSTOP)
            eventually(lambda: len(other.get("/api/servers")) == 1)
            before = {run: other.wait_for(run) for run in list(accepted)}
            first.send_signal(signal.SIGCONT)
            assert first.server.process.wait(PATIENCE) == 1
        assert "taken over" in first.server.output
        assert {run: other.wait_for(run) for run in before} == before
        assert_nothing_lost_or_repeated_unasked(other, accepted, mock)
