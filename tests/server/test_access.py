"""Every route, with every kind of key. The rules are stated here again, by path."""

import re

import pytest
import trio

from tests.server.rig import Room
from tests.support.server import Server
from tests.support.workflows import chain
from yukta.model import Forbidden
from yukta.server._guard import Guard
from yukta.server._routes import ROUTES
from yukta.service import hash_key
from yukta.settings import load_settings

ROLES = ["VIEWER", "OPERATOR", "ADMIN"]
SESSION, RUN = "/api/sessions/{sessionId}", "/api/executions/{executionId}"
# The methods and paths, the role they need, and whether a key limited to the session may call.
RULES = [
    ("GET /api/plugins(/{type})?", "VIEWER", True),
    (f"GET {SESSION}(/config|/approvals|/workflows|/schedules)?", "VIEWER", True),
    (
        f"GET {SESSION}/workflows/{{workflowId}}(/graph|/executions|/versions(/diff)?)?",
        "VIEWER",
        True,
    ),
    (f"GET {SESSION}/executions/{{executionId}}/(results|logs(/entries)?)", "VIEWER", True),
    ("GET /api/workflow/{sessionId}/(history|status/{executionId}(/stream)?)", "VIEWER", True),
    (f"GET {RUN}(/status/stream|/nodes/{{nodeId}}/output)?", "VIEWER", True),
    ("GET /api/(sessions(/summaries)?|executions|events/stream|supervisors)", "VIEWER", False),
    ("GET /api/(workers|servers)", "VIEWER", False),
    (
        "GET /(actuator/(info|prometheus)|api/(scheduler/limits|control/(audit|nodes)))",
        "VIEWER",
        False,
    ),
    ("GET /api/control/workflows/{workflowId}/nodes(/{nodeId}/heartbeat)?", "VIEWER", False),
    ("POST /api/workflow/(start(/batch)?|{sessionId}/{workflowId}/stop)", "OPERATOR", True),
    (f"(POST|DELETE) {RUN}/.+", "OPERATOR", True),
    (f"POST {SESSION}/workflows/{{workflowId}}/schedule/(suspend|resume)", "OPERATOR", True),
    (f"DELETE {SESSION}", "ADMIN", True),
    (f"POST {SESSION}/workflows/{{workflowId}}/(rollback|versions/note)", "ADMIN", True),
    ("POST /api/(sessions(/validate)?|scheduler/limits)", "ADMIN", False),
    ("POST /api/control/workflows/{workflowId}/nodes/{nodeId}/command", "ADMIN", False),
]
OPEN = ["/actuator/health", "/v3/api-docs", "/schema/session.json"]
ARGUMENTS = {
    "version": "1",
    "from": "1",
    "priority": 1,
    "field": "payload",
    "equals": "1",
    "name": "go",
    "decision": "approve",
}
NO_RUN = "00000000-0000-7000-8000-000000000000"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    (folder / "keys.toml").write_text(
        'api-key = "root"\nmcp.api-key = "mcp-only"\n'
        + "".join(
            f'[[api-keys]]\nname = "{role}"\nkey = "{role}"\nrole = "{role}"\n'
            f'[[api-keys]]\nkey = "{hash_key("own-" + role)}"\n'
            f'role = "{role}"\nsessions = ["own"]\n'
            for role in ROLES
        )
    )
    with Server(folder, "--config=keys.toml", key="root") as server:
        yield server


@pytest.fixture(scope="module")
def runs(server):
    """An ended run of each session. Another that waits keeps the session from being deleted."""
    rooms = [Room(server, name) for name in ("own", "other")]
    for room in rooms:
        room.waiting(1)
    return {room.name: room.run(chain()) for room in rooms}


def ask(server, route, key, session, run):
    """The status and, for a refusal, its message."""
    ids = {"sessionId": session, "workflowId": "gone", "executionId": run, "nodeId": "out"}
    body = {name: ids.get(name, {} if name == "payload" else [{}]) for name in route.fields}
    request = server.client.build_request(
        route.method,
        route.path.format(**ids, type="DELAY"),
        params={name: value for name, value in ARGUMENTS.items() if name in route.places},
        json=body or None,
        headers={"accept": "text/event-stream"} if "follow" in route.operation.name else {},
    )
    del request.headers["authorization"]
    if key is not None:
        request.headers["x-api-key"] = key
    response = server.client.send(request, stream=True)
    try:
        is_refusal = response.is_error and response.read()
        return response.status_code, is_refusal and response.json()["message"].replace(run, "RUN")
    finally:
        response.close()


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: f"{route.method} {route.path}")
def test_a_route_admits_only_the_keys_that_its_rule_names(server, runs, route):
    rules = [rule for rule in RULES if re.fullmatch(rule[0], f"{route.method} {route.path}")]
    assert len(rules) == 1, "Give this route its rule in RULES"
    _, needed, is_open_to_limited_keys = rules[0]

    def status(key, session="own"):
        return ask(server, route, key, session, runs[session])[0]

    assert {status(key) for key in (None, "wrong", "mcp-only", hash_key("own-ADMIN"))} == {401}
    for role in ROLES:
        is_enough = ROLES.index(role) >= ROLES.index(needed)
        assert status(role) == (status("root") if is_enough else 403)
        assert (status(f"own-{role}") != 403) is (is_enough and is_open_to_limited_keys)
    assert status("root") in (200, 400, 404, 409)
    if "sessionId" in (*route.fields, *re.findall(r"\w+", route.path)):
        assert (
            status("own-ADMIN", "other") == ask(server, route, "own-ADMIN", "no", NO_RUN)[0] == 403
        )
    if "{executionId}" in route.path:
        foreign, unknown = (
            ask(server, route, "own-ADMIN", "own", run) for run in (runs["other"], NO_RUN)
        )
        assert foreign == unknown == (404, "Execution not found: RUN")


def test_a_cursor_tells_nothing_of_another_sessions_run(server, runs):
    path, key = "/api/workflow/own/history", {"authorization": "bearer own-VIEWER"}
    for run in (runs["other"], NO_RUN):
        assert server.client.get(path, params={"cursor": run}, headers=key).status_code == 400


@pytest.mark.parametrize("path", OPEN)
def test_health_and_the_documents_need_no_key(server, path):
    assert server.client.get(path, headers={"authorization": ""}).status_code == 200


@pytest.mark.parametrize("path", ["/api/nothing", "/actuator/nothing", "/mcp", "/sse"])
def test_without_a_key_nothing_else_is_even_looked_for(server, path):
    response = server.client.get(path, headers={"authorization": ""})
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize("odd", ["a;b", "a//b", "a..b", "a%2Fb", "%2e", "%25", "a%5cb"])
def test_an_ambiguous_path_is_refused(server, odd):
    assert server.client.get(f"/api/sessions/{odd}").status_code == 400


def test_a_key_turns_the_host_check_off(server):
    assert server.client.get("/api/plugins", headers={"host": "any..name"}).status_code == 200


@pytest.mark.parametrize(("key", "actor"), [("OPERATOR", "key:OPERATOR"), ("root", "key:default")])
def test_a_command_is_audited_under_its_keys_name(server, runs, key, actor):
    server.client.post(
        f"/api/executions/{runs['own']}/pause", headers={"authorization": f"Bearer {key}"}
    )
    assert server.get("/api/control/audit", limit=1)[0]["actor"] == actor


def admit(settings, path, client="127.0.0.1", method="GET", **headers):
    scope = {"path": path, "raw_path": path.encode(), "method": method, "client": (client, 1)}
    scope["http_version"] = headers.pop("version", "1.1")
    fields = {
        name.encode(): value.encode() for name, value in {"host": "localhost", **headers}.items()
    }
    return trio.run(Guard(load_settings(settings, environ={})).admit, scope, fields)


def test_with_only_an_mcp_key_all_else_is_for_this_machine():
    settings, away = {"mcp.api-key": "k"}, "192.0.2.1"
    assert admit(settings, "/mcp", away, host="far.test", authorization="Bearer k").over_mcp
    assert not admit(settings, "/api/plugins").over_mcp
    with pytest.raises(Forbidden, match="own machine"):
        admit(settings, "/api/plugins", away, authorization="Bearer k")


@pytest.mark.parametrize(
    "sign",
    [
        {"x-forwarded-for": "127.0.0.1"},
        {"x-forwarded-proto": "https"},
        {"forwarded": "for=192.0.2.1"},
        {"via": "1.1 proxy"},
        {"x-real-ip": "192.0.2.1"},
        {"cf-connecting-ip": "192.0.2.1"},
        {"version": "1.0"},
    ],
)
def test_without_a_key_a_forwarded_request_reaches_only_hooks(sign):
    for settings, path in [
        ({}, "/api/x"),
        ({}, "/mcp"),
        ({}, "/"),
        ({"mcp.api-key": "k"}, "/api/x"),
    ]:
        with pytest.raises(Forbidden, match="A proxy forwarded"):
            admit(settings, path, **sign)
    assert admit({}, "/hooks/s/w", method="POST", **sign) is None
    assert admit({"api-key": "k"}, "/api/x", authorization="Bearer k", **sign)


def test_more_hosts_and_origins_can_be_allowed():
    settings = {"allowed-hosts": "Box.test", "allowed-origins": "https://app.test/"}
    assert admit(settings, "/api/x", method="POST", host="box.test:80", origin="https://app.test")
