"""The load. Each scenario checks its own outcome, and sees every run that it starts to its end."""

import socket
import sys
from collections.abc import Callable
from random import Random
from urllib.parse import urlsplit
from uuid import uuid4

from tests.support.http_mock import Answer, HttpMock
from tests.support.server import Server, data_of, eventually
from tests.support.workflows import SESSION, chain, each, node, session
from yukta.model import UNFINISHED, JsonObject, Status

Scenario = Callable[[Server, Random], None]


def workflows(mock: HttpMock) -> JsonObject:
    mock.on("/refuse", Answer(503))
    call = {"method": "POST", "engine": {"retry": {"maxAttempts": 2, "backoffMs": 5}}}
    return session(
        chain(),
        census=chain(node("count", "CENSUS")),
        bulk=chain(
            each(),
            node("map", "MAPPER", mode="PROJECTION", mapping={"n": "payload * 2"}),
            node("filter", "FILTER", condition="payload.n % 4 == 0"),
            node("join", "AGGREGATE", size=50),
        ),
        calls=chain(each(), node("call", "HTTP_REQUEST", url=mock.url("/${payload}"), **call)),
        parent=chain(node("child", "SUB_WORKFLOW", workflowId="bulk")),
        slow=chain(each(), node("delay", "DELAY", delayMs=40)),
        approval=chain(node("ask", "WAIT_FOR_SIGNAL", signal="go")),
        script=chain(node("map", "MAPPER", mode="SCRIPT", mapping="({n: payload.n + 1})")),
        process=chain(node("run", "PROCESS_EXECUTOR", command=[sys.executable, "-Sc", "print(1)"])),
    )


def _expect(server: Server, run: str, *statuses: str) -> None:
    def ending() -> Status | None:
        status = Status(server.get(f"/api/executions/{run}")["status"])
        return None if status in UNFINISHED else status

    assert (status := eventually(ending)) in statuses, f"{run} ended {status}"


def _start_and_wait(server: Server, dice: Random) -> None:
    body = {
        "sessionId": SESSION,
        "workflowId": "main",
        "payload": {"text": "x" * dice.randrange(9999)},
    }
    headers = {"idempotency-key": str(uuid4())}
    first, again = (
        data_of(server.client.post("/api/workflow/start?wait=50", json=body, headers=headers))
        for _ in range(2)
    )
    assert first == again
    assert first["results"] == [body["payload"]]


def _stream_many(server: Server, dice: Random) -> None:
    assert len(server.results(server.start_run({"items": list(range(1000))}, "bulk"))) == 10


def _call_out(server: Server, dice: Random) -> None:
    last = dice.choice(["accept", "refuse"])
    run = server.start_run({"items": ["accept", "accept", last]}, "calls")
    _expect(server, run, "SUCCESS" if last == "accept" else "FAILURE")


def _run_another_kind(server: Server, dice: Random) -> None:
    workflow = dice.choice(["parent", "script", "process"])
    _expect(server, server.start_run({"n": 1, "items": [1, 2]}, workflow), "SUCCESS")


def _approve(server: Server, dice: Random) -> None:
    run = server.start_run({}, "approval")
    approvals = f"/api/sessions/{SESSION}/approvals"
    eventually(lambda: run in [waiting["executionId"] for waiting in server.get(approvals)])
    server.post(f"/api/executions/{run}/nodes/ask/signal", name="go", decision="approve")
    _expect(server, run, "SUCCESS")


def _pause(server: Server, dice: Random) -> None:
    run = server.start_run({"items": [1, 2, 3]}, "slow")
    target = f"/api/executions/{run}" + dice.choice(["", "/nodes/delay"])
    for action in ("pause", "resume"):
        answer = server.client.post(f"{target}/{action}")
        assert answer.status_code in (200, 404, 409), answer.text  # It may have ended already.
    assert server.results(run) == [1, 2, 3]


def _stop_and_restart(server: Server, dice: Random) -> None:
    first = server.start_run({}, "approval")
    second = server.post(f"/api/executions/{first}/restart")["executionId"]
    server.post(f"/api/executions/{second}/stop", mode=dice.choice(["CANCEL", "KILL"]))
    for run in (first, second):
        _expect(server, run, "CANCELLED", "STOPPED")


def _leave_a_stream(server: Server, dice: Random) -> None:
    run = server.start_run({}, "approval")
    own = f"/api/sessions/{SESSION}/executions/{run}"
    for path in (f"/api/executions/{run}/status/stream", f"{own}/logs", f"{own}/results"):
        with server.follow(path):
            pass
    with server.follow("/api/events/stream") as events:
        server.post(f"/api/executions/{run}/stop", mode="CANCEL")
        next(events)
    _expect(server, run, "CANCELLED", "STOPPED")


def _leave_a_request(server: Server, dice: Random) -> None:
    address = urlsplit(server.url)
    request = b"POST /api/sessions HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99\r\n\r\n{"
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(request[: dice.randrange(len(request) + 1)])


def _use_a_temporary_session(server: Server, dice: Random) -> None:
    """Its definitions recur, or they would be filling the cache of graphs for an hour."""
    name = str(uuid4())
    for version in dice.sample(range(20), 2):
        mapper = node("map", "MAPPER", mode="PROJECTION", mapping={"n": str(version)})
        server.apply(session(chain(mapper), name))
    _expect(server, server.start_run({}, session=name), "SUCCESS")
    data_of(server.client.delete(f"/api/sessions/{name}"))


def _read_metrics_and_history(server: Server, dice: Random) -> None:
    assert server.client.get("/actuator/prometheus").is_success
    assert server.client.get(f"/api/executions/{uuid4()}").status_code == 404
    params = {"name": "get_workflow_history", "arguments": {"sessionId": SESSION}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    answer = server.client.post("/mcp", json=request, headers={"accept": "application/json"})
    assert not answer.json()["result"]["isError"]


SCENARIOS: tuple[Scenario, ...] = (
    _start_and_wait,
    _stream_many,
    _call_out,
    _run_another_kind,
    _approve,
    _pause,
    _stop_and_restart,
    _leave_a_stream,
    _leave_a_request,
    _use_a_temporary_session,
    _read_metrics_and_history,
)
