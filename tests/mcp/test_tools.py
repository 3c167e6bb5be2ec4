import json
import signal

import pytest

from tests.mcp.support import connect
from tests.support.http_mock import Answer, HttpMock
from tests.support.server import Server
from tests.support.workflows import chain, each, node

ASK = node("ask", "WAIT_FOR_SIGNAL", signal="go")


def mapper(**mapping):
    return node("map", "MAPPER", mode="PROJECTION", mapping=mapping)


def tasks_of(snapshot):
    return {task["nodeId"]: task for task in snapshot["tasks"]}


async def approve(agent, run, **more):
    arguments = {"nodeId": "ask", "signalName": "go", "decision": "approve"} | more
    return await agent.own("signal_node", run, **arguments)


@pytest.mark.parametrize(("path", "mode"), [("/mcp", "auto"), ("/mcp", "legacy"), ("/sse", "auto")])
async def test_an_agent_greets_ada(server, path, mode):
    greet = chain(mapper(greeting="'Hello, ' + payload.name"), workflowId="greet")
    config = {"sessionId": "hi", "initiator": "agent", "workflows": {"greet": greet}}
    async with connect(server, "hi", path=path, mode=mode) as agent:
        plugins = (await agent.call("list_plugins"))["plugins"]
        assert {"type": "MAPPER", "category": "PROCESSOR"} in plugins
        assert await agent.call("create_session", config=config) == {
            "sessionId": "hi",
            "createdWorkflows": ["greet"],
            "warnings": [],
            "success": True,
        }
        started = await agent.own("start_workflow", workflowId="greet", payload={"name": "Ada"})
        [run] = started.values()
        assert await agent.ending(run) == ("SUCCESS", [{"greeting": "Hello, Ada"}])
        status = await agent.own("get_workflow_status", run)
        assert [task["status"] for task in status["tasks"]] == ["SUCCESS"] * 3
        logs = await agent.own("get_execution_logs", run, afterCursor=0)
        assert any("Hello, Ada" in line for line in logs["lines"])


async def test_a_bad_edit_is_refused_alike_by_validate_and_save_and_changes_nothing(agent):
    await agent.save(chain(mapper(n="payload.n + 1")), other=chain())
    before = (await agent.own("get_session_details", includeConfig=True))["config"]
    config = json.loads(json.dumps(before))
    edited = config["workflows"]["main"]
    edited["nodes"][1]["config"]["mapping"]["n"] = "paylod.n * 2"

    [problem] = (await agent.call("validate_workflow", workflow=edited))["problems"]
    assert problem["path"] == "nodes[1].config.mapping.n"
    assert "did you mean 'payload'" in problem["message"].lower()
    refusal = await agent.error("create_session", config=config)
    assert f"workflows.main.{problem['path']}: {problem['message']}" in refusal
    assert await agent.own("get_workflow_details", workflowId="main") == before["workflows"]["main"]

    edited["nodes"][1]["config"]["mapping"]["n"] = "payload.n * 2"
    assert (await agent.call("validate_workflow", workflow=edited))["valid"]
    assert "removedWorkflows" not in await agent.call("create_session", config=config)
    assert (await agent.run({"n": 21}))["results"] == [{"n": 42}]
    assert (await agent.save(chain()))["removedWorkflows"] == ["other"]


async def test_a_failed_run_is_inspected_fixed_and_retried_on_its_recorded_input(agent):
    await agent.save(chain(each(), mapper(name="payload.nmae")))
    failed = await agent.run({"items": [{"name": "Ada"}]})
    run = failed["executionId"]
    assert (failed["status"], "nmae" in failed["error"]) == ("FAILURE", True)
    status = await agent.own("get_workflow_status", run)
    assert "nmae" in tasks_of(status)["map"]["metadata"]["error"]
    [given] = (await agent.own("get_node_output", run, nodeId="each"))["messages"]
    assert given["payload"] == {"name": "Ada"}

    await agent.save(chain(each(), mapper(name="payload.name")))
    retried = await agent.own("control_node", run, nodeId="map", action="RETRY", latest=True)
    assert await agent.ending(*retried["resultExecutionIds"]) == ("SUCCESS", [{"name": "Ada"}])


async def test_values_arrive_unchanged_and_a_repeated_key_starts_no_second_run(agent):
    await agent.save(chain())
    payload = {"z": 2**70, "a": [None, 1.5, "é😀"], "none": None}
    arguments = {"workflowId": "main", "payload": payload, "idempotencyKey": "k", "waitSeconds": 30}
    first, second = [await agent.own("start_workflow", **arguments) for _ in range(2)]
    assert json.dumps(first["results"]) == json.dumps([payload])
    assert first == second


async def test_a_wait_that_runs_out_still_gives_the_id(agent):
    await agent.save(chain(ASK))
    assert list(await agent.run(wait=0.01)) == ["executionId"]


async def test_a_signal_answers_the_wait_that_it_names(agent):
    read = mapper(item="payload", data="metadata['signal.data']")
    await agent.save(chain(each(), ASK, read))
    run = await agent.start({"items": ["a", "b"]})
    waits = {wait["payload"]: wait["waitId"] for wait in await agent.approvals(2)}
    await approve(agent, run, waitId=waits["b"], data=[1])
    await agent.approvals(1)
    await approve(agent, run)
    results = [{"item": "b", "data": [1]}, {"item": "a", "data": None}]
    assert await agent.ending(run) == ("SUCCESS", results)


async def test_a_run_is_paused_resumed_restarted_and_stopped(agent):
    await agent.save(chain(ASK))
    run = await agent.start()
    for action, state in [("PAUSE", "PAUSED"), ("resume", "RESUMED")]:
        assert (await agent.own("control_workflow", run, action=action))["resultExecutionIds"] == []
        assert (await agent.own("get_workflow_status", run))["controlState"] == state
    restarted = await agent.own("control_workflow", run, action="RESTART")
    await agent.approvals(1)
    [second] = restarted["resultExecutionIds"]
    again = await agent.own(
        "control_workflow", second, action="RESTART_FROM_NODE", fromNodeId="ask"
    )
    [third] = again["resultExecutionIds"]
    await agent.own("control_workflow", third, action="STOP", reason="Enough")
    assert [(await agent.ending(each))[0] for each in (run, second, third)] == ["STOPPED"] * 3
    assert (await agent.own("get_workflow_status", third))["error"] == "Enough"

    active = {await agent.start(), await agent.start()}
    stopped = await agent.own("control_workflow", action="STOP_ALL", workflowId="main")
    assert set(stopped["resultExecutionIds"]) == active


@pytest.mark.parametrize(
    ("action", "state"),
    [
        ("PAUSE", "NODE_PAUSED"),
        ("RESUME", "NODE_RESUMED"),
        ("STOP", "NODE_STOPPED"),
        ("STEP_ENABLE", "STEP_MODE_ENABLED"),
        ("STEP_DISABLE", "STEP_MODE_DISABLED"),
        ("STEP", "NODE_STEPPED"),
        ("SKIP", "NODE_SKIPPED"),
        ("UNSKIP", "NODE_UNSKIPPED"),
    ],
)
async def test_each_node_action_is_its_command(agent, action, state):
    await agent.save(chain(ASK))
    run = await agent.start()
    answer = await agent.own("control_node", run, nodeId="ask", action=action)
    assert (answer["action"], answer["executionId"], answer["nodeId"]) == (action, run, "ask")
    assert (await agent.own("get_workflow_status", run))["controlState"] == state


async def test_a_breakpoint_is_set_cleared_and_hit(agent):
    async def held():
        return tasks_of(await agent.own("get_workflow_status", run))["out"]["metadata"]

    await agent.save(chain(ASK))
    run = await agent.start({"n": 3})
    point = {"nodeId": "out", "field": "payload.n", "equalsValue": 3}
    await agent.own("set_node_breakpoint", run, **point)
    assert (await held())["breakpoint"] == {"field": "payload.n", "equals": "3"}
    await agent.own("control_node", run, nodeId="out", action="BREAKPOINT_CLEAR")
    assert "breakpoint" not in await held()
    await agent.own("set_node_breakpoint", run, **point)
    await agent.approvals(1)
    await approve(agent, run)
    await agent.until(
        lambda s: "paused" in tasks_of(s)["out"]["metadata"], "get_workflow_status", run
    )


async def test_an_aborted_run_is_recovered(tmp_path):
    with HttpMock() as shop, Server(tmp_path) as server:
        shop.on("/pay", Answer(held=True), Answer())
        async with connect(server) as agent:
            await agent.save(
                chain(node("pay", "HTTP_REQUEST", url=shop.url("/pay"), method="POST"))
            )
            run = await agent.start()
        await shop.wait_until(1)
        async with connect(server.restart(signal.SIGKILL)) as agent:
            assert (await agent.own("get_workflow_status", run))["inDoubt"][0]["nodeId"] == "pay"
            recovered = await agent.own("control_workflow", run, action="RECOVER")
            assert (await agent.ending(*recovered["resultExecutionIds"]))[0] == "SUCCESS"


async def test_versions_are_listed_compared_noted_and_rolled_back(agent):
    await agent.save(chain())
    await agent.save(chain(mapper(n="1")))
    _, old = (await agent.own("list_workflow_versions", workflowId="main"))["versions"]
    named = {"workflowId": "main", "version": old["id"]}
    difference = await agent.own(
        "diff_workflow_versions", workflowId="main", olderVersion=old["id"]
    )
    assert (difference["addedNodes"], difference["removedEdges"]) == (
        ["map"],
        ["in -> out:default"],
    )
    assert await agent.own("note_workflow_version", **named, note=" Good ") == named | {
        "note": "Good"
    }
    assert await agent.own("rollback_workflow", **named) == named
    assert (await agent.run({"n": 0}))["results"] == [{"n": 0}]


async def test_sessions_runs_and_the_server_are_surveyed(agent):
    await agent.save(chain(ASK), other=chain())
    runs = [await agent.start() for _ in range(22)][::-1]
    own = {"sessionId": agent.session_id}
    assert own | {"workflowCount": 2} in (await agent.call("list_sessions"))["sessions"]
    assert await agent.own("get_session_details") == own | {"workflowIds": ["main", "other"]}
    first = await agent.own("get_workflow_history", limit=20, status="running")
    rest = await agent.own("get_workflow_history", cursor=first["nextCursor"])
    assert [run["executionId"] for run in first["executions"] + rest["executions"]] == runs

    status = await agent.call("get_control_bus_status")
    assert own | {"activeExecutions": 22} in status["activeSessions"]
    assert [run["executionId"] for run in status["recentExecutions"]] == runs[:20]
    assert status["systemHealth"]["peakMemoryBytes"] > 2**20
    assert list(await agent.call("get_control_bus_status", filterType="plugins")) == [
        "pluginRegistry"
    ]


async def test_logs_are_paged_filtered_and_tailed(agent):
    await agent.save(chain(node("talk", "CHATTER")))
    run = (await agent.run({"lines": 5010}))["executionId"]

    async def numbers(**arguments):
        logs = await agent.own("get_execution_logs", run, **{"filterPattern": "line"} | arguments)
        assert logs["returnedLines"] == len(logs["lines"])
        return [int(line.split()[-1]) for line in logs["lines"]], logs

    head, logs = await numbers()
    assert (head, logs["totalLines"]) == (list(range(5000)), 5010)
    rest, logs = await numbers(afterCursor=logs["nextCursor"])
    assert rest == list(range(5000, 5010))
    assert (await numbers(afterCursor=logs["nextCursor"]))[0] == []
    assert (await numbers(filterPattern=r"line \d*7 ", tailLines=2))[0] == [4997, 5007]


async def test_long_log_lines_come_in_answers_of_bounded_size(agent):
    await agent.save(chain(node("talk", "CHATTER")))
    run = (await agent.run({"lines": 300, "padding": 16_000}))["executionId"]
    first = await agent.own("get_execution_logs", run)
    rest = await agent.own("get_execution_logs", run, afterCursor=first["nextCursor"])
    assert sum(map(len, first["lines"])) <= 4 * 2**20
    assert first["returnedLines"] + rest["returnedLines"] == first["totalLines"]


async def test_errors_name_the_problem_and_the_next_step(agent):
    await agent.save(chain(ASK))
    own = {"sessionId": agent.session_id}
    run = own | {"executionId": await agent.start()}
    no_session = "Session not found: nope. Use list_sessions to see available sessions."
    cases = [
        ("get_session_details", {"sessionId": "nope"}, no_session),
        ("get_workflow_status", run | {"sessionId": "nope"}, no_session),
        (
            "get_workflow_status",
            own | {"executionId": "nope"},
            "Execution not found: nope. Use get_workflow_history to list executions.",
        ),
        (
            "control_workflow",
            own | {"action": "PAUSE"},
            "executionId is required for action PAUSE.",
        ),
        (
            "control_workflow",
            run | {"action": "STOP_ALL"},
            "workflowId is required for action STOP_ALL.",
        ),
        ("control_workflow", run | {"action": "STOP", "mode": "KILL"}, "No killing"),
        (
            "get_execution_logs",
            run | {"filterPattern": "a" * 201},
            "Regex pattern too long (max 200 characters).",
        ),
        (
            "get_control_bus_status",
            {"filterType": "x"},
            "Unsupported filter: x. Valid filters: sessions, executions, plugins, health; "
            "omit the filter for the full status.",
        ),
        ("get_plugin_details", {"type": "NOPE"}, "Plugin not found: NOPE"),
    ]
    for tool, arguments, message in cases:
        assert await agent.error(tool, **arguments) == message


@pytest.mark.parametrize(
    ("tool", "arguments", "part"),
    [
        ("get_execution_logs", {"filterPattern": "("}, "Invalid regex pattern: "),
        ("get_execution_logs", {"filterPattern": r"(\pL{999}){999}"}, "Invalid regex pattern: "),
        ("get_execution_logs", {"tailLine": 1}, "did you mean 'tailLines'"),
        ("get_execution_logs", {"afterCursor": "1"}, "afterCursor: Expected `int`"),
        ("get_node_output", {}, "nodeId: is required"),
        ("control_workflow", {"action": "PAWS"}, "action: expected one of PAUSE, RESUME"),
        ("control_workflow", {"action": "RESTART_FROM_NODE"}, "fromNodeId is required"),
    ],
)
async def test_a_bad_argument_is_named(agent, tool, arguments, part):
    assert part in await agent.error(tool, sessionId="s", executionId="e", **arguments)


async def test_calls_are_metered(server, agent):
    await agent.call("list_plugins")
    await agent.error("get_plugin_details", type="NOPE")
    meters = server.client.get("/actuator/prometheus").text
    assert 'yukta_mcp_call_seconds_count{outcome="success",tool="list_plugins"}' in meters
    assert 'yukta_mcp_call_seconds_count{outcome="error",tool="get_plugin_details"}' in meters


@pytest.mark.parametrize("number", ["NaN", "1e9999"])
def test_a_number_that_json_lacks_is_refused_and_not_made_null(server, number):
    params = {"name": "start_workflow", "arguments": {"payload": {"n": "N"}}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    headers = {"content-type": "application/json"}
    answer = server.client.post("/mcp", content=body.replace('"N"', number), headers=headers)
    assert (answer.status_code, answer.json()["error"]["code"]) == (400, -32700)
