import signal
import socket
from contextlib import ExitStack, contextmanager
from itertools import islice

import httpx
import pytest

from tests.server.rig import PLUGINS, Room, approve, counting
from tests.support.server import Server, eventually
from tests.support.workflows import chain, node

STREAMS = [
    "/api/executions/{run}/status/stream",
    "/api/workflow/{session}/status/{run}/stream",
    "/api/sessions/{session}/executions/{run}/logs",
    "/api/sessions/{session}/executions/{run}/logs/entries",
    "/api/sessions/{session}/executions/{run}/results",
]


@contextmanager
def stalled_reader(server, path):
    url = httpx.URL(server.url)
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        connection.connect((url.host, url.port))
        connection.sendall(
            f"GET {path} HTTP/1.1\r\nhost: localhost\r\naccept: text/event-stream\r\n\r\n".encode()
        )
        assert connection.recv(12) == b"HTTP/1.1 200"
        yield


@pytest.mark.parametrize("stream", STREAMS)
def test_a_stream_resumes_after_any_event_and_closes_at_the_end(room, stream):
    path = stream.format(session=room.name, run=room.run(counting(3)))
    events = room.server.read_stream(path)
    assert events[0].id == 0
    for place, event in enumerate(events, 1):
        assert room.server.read_stream(path, event.id) == events[place:]
    assert room.server.read_stream(path, "not a number") == events


@pytest.mark.parametrize("stream", STREAMS)
def test_a_stream_with_nothing_left_answers_204(room, stream):
    def status(last_id):
        headers = {"accept": "text/event-stream", "last-event-id": str(last_id)}
        return room.server.client.get(path, headers=headers).status_code

    path = stream.format(session=room.name, run=room.run(counting(3)))
    last = room.server.read_stream(path)[-1].id
    assert [status(last - 1), status(last), status(last + 1000)] == [200, 204, 204]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_streams_resume_across_a_restart_with_no_gap_or_repeat(tmp_path, how):
    with Server(tmp_path) as server:
        room = Room(server, "s")
        run = room.waiting(1, 2)
        approve(server, run)
        seen = {}
        for path in (stream.format(session="s", run=run) for stream in STREAMS):
            with server.follow(path) as events:
                seen[path] = list(islice(events, 1 if path.endswith("results") else 3))
        server.restart(how)
        with ExitStack() as stack:
            rest = {
                path: stack.enter_context(server.follow(path, seen[path][-1].id)) for path in seen
            }
            approve(server, run)
            for path, events in rest.items():
                assert [*seen[path], *events] == server.read_stream(path)


def test_each_snapshot_shows_the_run_as_it_stood(room):
    run = room.waiting(1)
    room.server.post(f"/api/executions/{run}/pause")
    room.server.post(f"/api/executions/{run}/resume")
    approve(room.server, run)
    path = f"/api/executions/{run}/status/stream"
    snapshots = [event.data for event in room.server.read_stream(path)]
    stages = [snapshot["tasks"][2]["status"] for snapshot in snapshots]
    assert list(dict.fromkeys(stages)) == ["PENDING", "RUNNING", "SUCCESS"]
    assert list(dict.fromkeys(each["controlState"] for each in snapshots)) == [
        None,
        "PAUSED",
        "RESUMED",
    ]
    assert [each["endTime"] for each in snapshots[:-1]] == [None] * (len(snapshots) - 1)
    (only,) = room.server.read_stream(path, includeHistory=False)
    assert only.data == snapshots[-1] == room.server.get(f"/api/executions/{run}")


def test_a_long_stream_is_whole_for_each_of_its_followers(room):
    room.apply(counting(5000))
    path = f"{room.path}/executions/{room.start()}/results"
    with room.server.follow(path) as one, room.server.follow(path, 1233) as other:
        assert [event.id for event in one] == list(range(5002))
        assert [event.id for event in other] == list(range(1234, 5002))


def test_the_results_of_one_node_still_end_with_the_run(room):
    path = f"{room.path}/executions/{room.run(counting(2))}/results"
    assert [event.data["kind"] for event in room.server.read_stream(path, nodeId="in")] == [
        "EXECUTION_END"
    ]


def test_a_log_line_with_a_line_break_stays_one_event(room):
    room.apply(chain(node("beat", "BEAT")))
    with room.server.follow(f"{room.path}/executions/{room.start()}/logs") as events:
        line = next(event.text for event in events if "first" in event.text)
    assert line.endswith("[INFO] [beat/BEAT] STDOUT: first line\nsecond line")


def test_the_feed_tells_what_happens_next_to_those_who_want_it(room):
    run, server, feed = room.waiting(1), room.server, "/api/events/stream"
    with (
        server.follow(feed, 0, executionId=run, type="workflowstatuschanged") as statuses,
        server.follow(feed, executionId=run, severity="warn") as warnings,
    ):
        server.client.post(f"/api/executions/{run}/recover")
        approve(server, run)
        assert next(statuses).data["event"]["status"] == "SUCCESS"
        refusal = next(warnings).data
    assert (refusal["type"], refusal["severity"], refusal["event"]["applied"]) == (
        "ControlOutcome",
        "WARN",
        False,
    )
    assert server.client.get(f"{feed}?severity=loud").status_code == 400


def test_a_stalled_reader_holds_up_neither_the_run_nor_others_nor_a_shutdown(tmp_path):
    with Server(tmp_path, plugins=PLUGINS) as server:
        room = Room(server, "s")
        room.apply(counting(30_000))
        path = f"{room.path}/executions/{(run := room.start())}/results"
        with stalled_reader(server, path):
            eventually(lambda: server.get(f"/api/executions/{run}")["status"] == "SUCCESS")
            assert len(server.read_stream(path)) == 30_002
            assert server.stop() == 0
        assert "Traceback" not in server.output
