"""What all calls have in common."""

import http.client
import json
import socket
from contextlib import closing

import httpx
import psutil
import pytest

from tests.server.rig import faults
from tests.support.server import eventually
from tests.support.workflows import chain, session

START = "/api/workflow/start"


def test_an_answer_comes_in_an_envelope_that_repeats_its_status(room):
    room.apply(chain())
    body = room.post_start().json()
    assert list(body) == ["timestamp", "status", "message", "data"]
    assert body["status"] == 202
    assert body["timestamp"].endswith("Z")


@pytest.mark.parametrize(
    ("method", "path", "status", "phrase"),
    [
        ("GET", "/api/nothing", 404, "Not Found"),
        ("GET", "/api/sessions/nobody", 404, "Not Found"),
        ("PUT", "/api/sessions", 405, "Method Not Allowed"),
        ("GET", "/api/executions/none/status/stream", 404, "Not Found"),
    ],
)
def test_an_error_has_its_phrase_and_path_and_no_data(server, method, path, status, phrase):
    response = server.client.request(method, path)
    body = response.json()
    assert (response.status_code, body["status"], body["error"]) == (status, status, phrase)
    assert body["path"] == path
    assert "data" not in body
    assert response.headers["x-request-id"]


def test_an_unknown_field_is_named(room):
    response = room.post_start(paylod={})
    assert response.json()["errors"] == [{"field": "paylod", "message": "Unknown field: 'paylod'"}]


def test_every_bad_field_is_reported_at_once(server):
    response = server.client.post(f"{START}?wait=301", json={"sessionId": " ", "payload": []})
    assert faults(response) == ["sessionId", "workflowId", "payload", "wait"]


@pytest.mark.parametrize(
    "body", [b"{", b"[]", b"\xff", b'{"a":"\\ud800"}', b'{"a":1e9999}', b"[" * 100_000]
)
@pytest.mark.parametrize("path", [START, "/api/sessions"])
def test_a_malformed_body_is_refused(server, path, body):
    assert faults(server.client.post(path, content=body))


@pytest.mark.parametrize("depth", [100, 900, 940, 960, 970, 980, 990, 5000])
def test_a_deep_payload_is_refused_or_comes_back_whole(room, depth):
    room.apply(chain())
    nested = "[" * depth + "]" * depth
    body = f'{{"sessionId":"{room.name}","workflowId":"main","payload":{{"a":{nested}}}}}'
    response = room.server.client.post(f"{START}?wait=30", content=body)
    assert nested in response.text or (depth > 100 and response.status_code == 400)


def test_a_byte_order_mark_is_ignored(room):
    room.apply(chain())
    body = f'\ufeff{{"sessionId":"{room.name}",\r\n"workflowId":"main"}}'
    assert room.server.client.post(START, content=body).status_code == 202


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_body_over_the_limit_is_refused(server, is_chunked):
    chunks = [b" " * 2**16] * 64
    response = server.client.post(START, content=iter(chunks) if is_chunked else b"".join(chunks))
    assert response.json()["status"] == 413


def test_a_body_at_the_limit_is_read(room):
    room.apply(chain())
    body = f'{{"sessionId":"{room.name}","workflowId":"main"}}'.ljust(2**20)
    assert room.server.client.post(START, content=body).status_code == 202


@pytest.mark.parametrize("header", ["x-request-id", "x-correlation-id"])
@pytest.mark.parametrize(("given", "is_kept"), [("a-1", True), ("a b", False), ("a" * 65, False)])
def test_a_clients_id_is_kept_only_if_it_is_plain(server, header, given, is_kept):
    answered = server.client.get("/actuator/health", headers={header: given}).headers[header]
    assert (answered == given) is is_kept


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:1", 200), ("[::1]", 200), ("evil.test", 403), ("localhost.evil.test", 403)],
)
def test_without_a_key_only_local_names_are_hosts(server, host, status):
    assert server.client.get("/api/plugins", headers={"host": host}).json()["status"] == status


@pytest.mark.parametrize("origin", ["http://evil.test", "null", "http://127.0.0.1:1"])
def test_a_page_of_another_origin_cannot_post(room, origin):
    room.apply(chain())
    assert room.post_start(headers={"origin": origin}).status_code == 403
    assert room.post_start(headers={"origin": room.server.url}).status_code == 202


def test_a_connection_that_breaks_the_protocol_harms_no_other(server):
    url = httpx.URL(server.url)
    upgrade = b"GET / HTTP/1.1\r\nhost: localhost\r\nupgrade: h2c\r\nhttp2-settings: \xff!\r\n\r\n"
    for garbage in (b"\x00\xff\r\n\r\n", upgrade, b"PRI * HTTP/2.0\r\n\r\nxx"):
        with socket.create_connection((url.host, url.port)) as connection:
            connection.sendall(garbage)
            connection.recv(100)
    assert server.client.get("/actuator/health").json() == {"status": "UP"}


def test_connections_that_clients_close_are_released(server):
    process = psutil.Process(server.process.pid)
    before = process.num_fds()
    with httpx.Client(limits=httpx.Limits(max_keepalive_connections=0), trust_env=False) as client:
        for _ in range(100):
            client.get(f"{server.url}/actuator/health")
    assert eventually(lambda: process.num_fds() <= before)


def test_the_catalogue_describes_each_type(server):
    for entry in server.get("/api/plugins"):
        assert server.get(f"/api/plugins/{entry['type']}")["category"] == entry["category"]
    delay = server.get("/api/plugins/DELAY")
    assert (delay["outputPorts"], delay["configSchema"][0]["name"]) == (["default"], "delayMs")
    unknown = server.client.get("/api/plugins/DELLAY").json()
    assert (unknown["status"], unknown["errors"][0]["field"]) == (404, "type")


def test_the_server_tells_its_version_meters_and_reviewers(room):
    room.run(chain())
    assert room.server.client.get("/actuator/info").json()["name"] == "yukta"
    assert "yukta_node_executions_total{" in room.server.client.get("/actuator/prometheus").text
    assert [each["id"] for each in room.server.get("/api/supervisors")] == ["no-vetoed-stops"]


def test_a_forwarded_request_is_refused_by_a_server_with_no_key(server):
    headers = {"X-Forwarded-For": "192.0.2.1"}
    assert server.client.get("/api/sessions", headers=headers).status_code == 403


@pytest.mark.parametrize("request_id", ["plain", "content-length"])
def test_the_head_of_a_stream_is_sent_before_its_first_event(server, request_id):
    headers = {"x-request-id": request_id}
    with server.client.stream(
        "GET", "/api/events/stream?executionId=none", headers=headers, timeout=10
    ) as response:
        assert response.headers["x-request-id"] == request_id


def test_one_connection_serves_answers_with_and_without_a_body(server):
    connection = http.client.HTTPConnection(httpx.URL(server.url).netloc.decode(), timeout=10)
    with closing(connection):
        for method, path, status in [
            ("HEAD", "/api/plugins", 200),
            ("POST", START, 400),
            ("GET", "/api/plugins", 200),
        ]:
            connection.request(method, path)
            response = connection.getresponse()
            assert (response.status, bool(response.read())) == (status, method != "HEAD")
            assert not response.will_close


def test_a_post_is_carried_out_though_its_client_has_left(room):
    url = httpx.URL(room.server.url)
    body = json.dumps(session(chain(), room.name))
    head = f"POST /api/sessions HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
    with socket.create_connection((url.host, url.port)) as connection:
        connection.sendall((head + body).encode())
    assert eventually(lambda: room.server.client.get(room.path).is_success)
