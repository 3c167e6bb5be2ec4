import signal
import socket
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import islice
from threading import Thread

import pytest

import yukta
from tests.support.server import Server, eventually
from tests.support.workflows import chain, each, node, session
from yukta.client import ServerFault, Unreachable

REVIEW = node("review", "WAIT_FOR_SIGNAL", signal="go")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def client(server):
    with yukta.Client(server.url) as client:
        client.apply(session(chain(each()), gated=chain(REVIEW)))
        yield client


def test_an_outcome_is_what_the_server_gives_one_who_waits(client, server):
    payload = {"items": [10**40, "a\u2028b\x85c\nd", None, *range(1000)]}
    outcome = client.wait(client.start("test", "main", payload))
    body = {"sessionId": "test", "workflowId": "main", "payload": payload}
    expected = server.post("/api/workflow/start", body, wait=60)
    assert outcome == {**expected, "executionId": outcome["executionId"]}
    assert (outcome["results"], outcome["hasMore"]) == (payload["items"][:1000], True)


def test_an_approval_is_answered_and_a_rejection_has_its_reason(client):
    run = client.start("test", "gated")
    (approval,) = eventually(lambda: client.approvals("test"))
    client.answer(approval, "reject", "too dear")
    assert "too dear" in client.wait(run)["error"]
    with pytest.raises(yukta.Conflict):
        client.answer(approval, "approve")


def test_a_refusal_is_the_engines_own_error(client):
    with pytest.raises(yukta.NotFound):
        client.start("test", "absent")
    with pytest.raises(yukta.Invalid) as refusal:
        client.apply(session(chain(node("odd", "ABSENT"))))
    assert [problem.path for problem in refusal.value.problems] == ["workflows.main.nodes[1].type"]


def test_a_list_is_read_to_its_last_page(client):
    runs = [client.start("test", "main", {"items": []}) for _ in range(5)]
    listed = client.pages("/api/workflow/test/history", limit=2)
    assert {run["executionId"] for run in listed} >= set(runs)


@pytest.mark.parametrize("node_id", ["...", "a b?c#d", "é"])
def test_an_id_stays_one_segment_of_the_path(client, node_id):
    workflow = chain(dict(REVIEW))
    workflow["nodes"][1]["nodeId"] = node_id
    workflow["edges"] = [{"source": "in", "target": node_id}, {"source": node_id, "target": "out"}]
    client.apply(session(workflow, "odd"))
    run = client.start("odd", "main")
    client.node_command(run, node_id, "pause")
    assert client.snapshot(run)["controlState"] == "NODE_PAUSED"


def test_an_answer_from_something_else_is_told_apart():
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as other:
        Thread(target=other.handle_request).start()
        client = yukta.Client(f"http://127.0.0.1:{other.server_port}")
        with client, pytest.raises(ServerFault, match=r"501 .* not as a Yukta server"):
            client.sessions()


def test_a_password_in_the_url_is_not_shown():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://me:dummy@127.0.0.1:{closed.getsockname()[1]}"
        with yukta.Client(url, "dummy") as client, pytest.raises(Unreachable) as failure:
            client.sessions()
    assert "dummy" not in f"{client!r} {failure.value}"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_streams_go_on_after_a_restart_with_no_gap_and_no_repeat(tmp_path, how):
    with Server(tmp_path) as server, yukta.Client(server.url) as client:
        server.flags.append(f"--port={server.url.rpartition(':')[2]}")
        client.apply(session(chain(each(), REVIEW)))
        run = client.start("test", "main", {"items": [1, 2]})
        first, second = eventually(lambda: len(waits := client.approvals("test")) == 2 and waits)
        client.answer(first, "approve")
        streams = client.results(run), client.log(run)
        before = [list(islice(stream, 1)) for stream in streams]
        server.restart(how)
        client.answer(second, "approve")
        followed = [[*seen, *stream] for seen, stream in zip(before, streams, strict=True)]
        assert followed == [list(client.results(run)), list(client.log(run))]
        assert len(followed[0]) == 4
