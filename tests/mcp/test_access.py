"""Every tool and resource, with every kind of key. Plain HTTP, since the SDK hides the status."""

import pytest
from mcp.shared.exceptions import MCPError

from tests.mcp.support import connect
from tests.support.server import Server
from tests.support.workflows import chain, node, session

VIEWER, OPERATOR, ADMIN = 1, 2, 3
ANY, OWN, ALL = "open to limited keys", "their own sessions", "closed to limited keys"
LOGS = "yukta://sessions/{sessionId}/executions/{executionId}/logs"

RULES = {
    "get_session_creation_instructions": (VIEWER, ANY),
    "list_plugins": (VIEWER, ANY),
    "get_plugin_details": (VIEWER, ANY),
    "get_plugin_creation_guide": (VIEWER, ANY),
    "yukta://overview": (VIEWER, ANY),
    "yukta://architecture": (VIEWER, ANY),
    "list_sessions": (VIEWER, ALL),
    "get_control_bus_status": (VIEWER, ALL),
    "list_servers": (VIEWER, ALL),
    "get_session_details": (VIEWER, OWN),
    "get_workflow_details": (VIEWER, OWN),
    "get_workflow_status": (VIEWER, OWN),
    "get_workflow_history": (VIEWER, OWN),
    "get_execution_logs": (VIEWER, OWN),
    "get_execution_result": (VIEWER, OWN),
    "get_node_output": (VIEWER, OWN),
    "list_pending_approvals": (VIEWER, OWN),
    "list_workflow_versions": (VIEWER, OWN),
    "diff_workflow_versions": (VIEWER, OWN),
    LOGS: (VIEWER, OWN),
    "list_schedules": (VIEWER, OWN),
    "control_schedule": (OPERATOR, OWN),
    "start_workflow": (OPERATOR, OWN),
    "control_workflow": (OPERATOR, OWN),
    "control_node": (OPERATOR, OWN),
    "set_node_breakpoint": (OPERATOR, OWN),
    "signal_node": (OPERATOR, OWN),
    "rollback_workflow": (OPERATOR, OWN),
    "note_workflow_version": (OPERATOR, OWN),
    "validate_workflow": (ADMIN, ALL),
    "create_session": (ADMIN, ALL),
}
NAMED = {
    f"{role.lower()}{suffix}": (rank, bool(suffix))
    for rank, role in enumerate(("VIEWER", "OPERATOR", "ADMIN"), 1)
    for suffix in ("", "-of-mine")
}
KEYS = {**NAMED, "plain": (ADMIN, False), "mcp-only": (ADMIN, False)}


def secret(name):
    return f"key-for-tests-{name}"


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    flags = [f"--api-key={secret('plain')}", f"--mcp.api-key={secret('mcp-only')}"]
    for index, (name, (_, is_limited)) in enumerate(NAMED.items()):
        fields = {"name": name, "key": secret(name), "role": name.partition("-")[0].upper()}
        fields |= {"sessions": "mine"} if is_limited else {}
        flags += [f"--api-keys[{index}].{field}={value}" for field, value in fields.items()]
    with Server(tmp_path_factory.mktemp("keys"), *flags, key=secret("plain")) as server:
        server.runs = {}
        for name in ("mine", "theirs"):
            server.apply(session(chain(node("ask", "WAIT_FOR_SIGNAL", signal="go")), name))
            server.runs[name] = server.start_run({"owner": name}, session=name)
        tools = rpc(server, "plain", "tools/list").json()["result"]["tools"]
        server.schemas = {tool["name"]: tool["inputSchema"]["properties"] for tool in tools}
        yield server


def rpc(server, key, method, **params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {"authorization": f"Bearer {secret(key)}", "accept": "application/json"}
    return server.client.post("/mcp", json=body, headers=headers)


def use(server, key, name, session_id, **changes):
    """With arguments that would work, as far as one set of them can."""
    values = {
        "sessionId": session_id,
        "executionId": server.runs.get(session_id, "none"),
        "workflowId": "main",
        "nodeId": "ask",
        "action": "RESUME",
        "signalName": "other",
        "decision": "approve",
        "field": "payload",
        "equalsValue": "x",
        "version": "v",
        "olderVersion": "v",
    } | changes
    if name.startswith("yukta://"):
        return rpc(server, key, "resources/read", uri=name.format_map(values))
    arguments = {each: values[each] for each in server.schemas[name] if values.get(each)}
    return rpc(server, key, "tools/call", name=name, arguments=arguments)


def test_every_tool_and_resource_has_a_rule(locked):
    pages = rpc(locked, "plain", "resources/list").json()["result"]["resources"]
    templates = rpc(locked, "plain", "resources/templates/list").json()["result"]
    uris = [page["uri"] for page in pages]
    uris += [template["uriTemplate"] for template in templates["resourceTemplates"]]
    assert {*locked.schemas, *uris} == set(RULES)


@pytest.mark.parametrize("key", KEYS)
def test_a_key_may_use_exactly_what_its_role_and_sessions_allow(locked, key):
    rank, is_limited = KEYS[key]
    for name, (needed, reach) in RULES.items():
        for session_id in ("mine", "theirs", None):
            in_reach = not is_limited or reach == ANY or (reach, session_id) == (OWN, "mine")
            expected = 200 if rank >= needed and in_reach else 403
            assert use(locked, key, name, session_id).status_code == expected, (name, session_id)


@pytest.mark.parametrize("key", ["admin-of-mine", "plain"])
def test_another_sessions_run_is_answered_like_one_that_does_not_exist(locked, key):
    theirs = locked.runs["theirs"]
    takers = [LOGS, *(name for name, schema in locked.schemas.items() if "executionId" in schema)]
    assert len(takers) == 9
    for name in takers:
        real, made_up = (
            use(locked, key, name, "mine", executionId=e).text for e in (theirs, "no!")
        )
        assert "Execution not found" in real
        assert real.replace(theirs, "no!") == made_up


def test_a_limited_key_cannot_tell_which_other_sessions_exist(locked):
    real, made_up = (
        use(locked, "viewer-of-mine", "get_session_details", name).json()["message"]
        for name in ("theirs", "nobodys")
    )
    assert real.replace("theirs", "nobodys") == made_up


def test_nothing_in_a_limited_keys_answers_is_of_another_session(locked):
    for name in RULES:
        text = use(locked, "admin-of-mine", name, "mine").text
        assert "theirs" not in text
        assert locked.runs["theirs"] not in text


def test_an_unknown_key_a_large_body_and_a_get_are_refused_by_http(locked):
    assert rpc(locked, "unknown", "tools/list").status_code == 401
    large = {"config": {"name": "x" * 2**20}}
    assert (
        rpc(locked, "plain", "tools/call", name="create_session", arguments=large).status_code
        == 413
    )
    assert locked.client.get("/mcp").status_code == 405


@pytest.mark.parametrize(("key", "actor"), [("operator", "key:operator"), ("mcp-only", "key:mcp")])
async def test_a_command_is_audited_under_its_keys_name(locked, key, actor):
    async with connect(locked, "mine", key=secret(key)) as agent:
        await agent.own("control_workflow", locked.runs["mine"], action="RESUME")
    assert locked.get("/api/control/audit", limit=1)[0]["actor"] == actor


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_refused_call_has_no_effect_in_either_protocol_era(locked, mode):
    async with connect(locked, "mine", key=secret("viewer"), mode=mode) as agent:
        with pytest.raises(MCPError):
            await agent.own("control_workflow", locked.runs["mine"], action="STOP")
        assert (await agent.own("get_workflow_status", locked.runs["mine"]))["status"] == "RUNNING"
