"""MCP_LIST_TOOLS and MCP_TOOL_CALL, against a server on the official SDK."""

import json
from decimal import Decimal

import pytest
import trio

import yukta
from tests.ai.rig import decide, error_of, many, once, result_of, waiting
from tests.ai.tool_server import NAMES, ToolServer
from tests.nodes.rig import problems, through
from tests.support.http_mock import Answer
from tests.support.server import Server
from tests.support.values import LONG
from tests.support.workflows import SESSION, chain, each, node, session, start

# The SDK stops reading an event stream at its result, and leaves Trio to close what was reading it.
pytestmark = pytest.mark.filterwarnings("ignore:Async generator 'httpx2:ResourceWarning")
both_eras = pytest.mark.parametrize("sessions", [False, True], ids=["stateless", "sessions"])


def calling(server, tool, **more):
    return {"url": server.url, "tool": tool, **more}


async def call_on(engine, config):
    return await (await start(engine, chain(node("call", "MCP_TOOL_CALL", **config)))).wait()


async def test_tools_are_listed_from_every_page(tools):
    everything = await result_of("MCP_LIST_TOOLS", {"url": tools.url})
    assert [tool["name"] for tool in everything["tools"]] == list(NAMES)
    some = await result_of("MCP_LIST_TOOLS", {"url": tools.url, "allowedTools": ["huge"]})
    huge = {"name": "huge", "description": "Does huge", "inputSchema": {"type": "object"}}
    assert some == {"tools": [huge], "count": 1}


async def test_a_list_without_end_fails(tools):
    tools.page_size = 0
    assert "50 pages" in await error_of("MCP_LIST_TOOLS", {"url": tools.url})


async def test_a_call_gives_its_result_and_names_its_message(tools):
    config = calling(tools, "echo", resultKey="said", authToken="t", headers={"X-Team": "blue"})
    (message,) = (await through("MCP_TOOL_CALL", config, [{"n": 1}])).messages()
    assert message.payload == {
        "success": True,
        "tool": "echo",
        "text": "echo done",
        "content": [{"type": "text", "text": "echo done"}],
        "structured": {"n": 1},
        "error": None,
    }
    expected = {"mcpSuccess": True, "mcpTool": "echo", "said": "echo done", "mcpLatencyMs": 0}
    assert message.metadata | {"mcpLatencyMs": 0} == expected
    (call,) = tools.calls
    assert (call.meta["yukta/messageId"], call.meta["yukta/attempt"]) == (message.id, 1)
    assert (call.headers["authorization"], call.headers["x-team"]) == ("Bearer t", "blue")


@pytest.mark.parametrize(
    ("arguments", "payload", "sent"),
    [
        (None, 5, {"input": 5}),
        ({"q": "of ${payload.a}", "n": 2}, {"a": "x"}, {"q": "of x", "n": 2}),
        ("payload.args", {"args": {"k": [1]}}, {"k": [1]}),
        ("payload.args", {"args": '{"k": '}, None),
    ],
)
async def test_arguments_are_an_object_or_the_tool_is_not_called(tools, arguments, payload, sent):
    await many("MCP_TOOL_CALL", calling(tools, "echo", arguments=arguments), [payload])
    assert tools.called == ([("echo", sent)] if sent else [])


@pytest.mark.parametrize("as_stream", [False, True])
async def test_long_decimals_are_sent_and_read_with_their_digits(mock, as_stream):
    def answer(request):
        if (asked := request.json)["method"] == "initialize":
            about = {"name": "bank", "version": "1"}
            greeting = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": about}
            return Answer(body={"jsonrpc": "2.0", "id": asked["id"], "result": greeting})
        if asked["method"] != "tools/call":
            return Answer(400 if "id" in asked else 202)
        result = f'{{"content":[],"structuredContent":{{"n":{LONG}}}}}'
        reply = f'{{"jsonrpc":"2.0","id":{json.dumps(asked["id"])},"result":{result}}}'
        if as_stream:
            events = f": hello\n\nevent: message\ndata: {reply}\n\n"
            return Answer(body=events, headers={"content-type": "text/event-stream"})
        return Answer(body=reply, headers={"content-type": "application/json"})

    mock.on("/", answer)
    payload = {"n": Decimal(LONG)}
    result = await result_of("MCP_TOOL_CALL", {"url": mock.url(), "tool": "echo"}, payload)
    assert result["structured"] == payload
    assert any(f'"arguments":{{"n":{LONG}}}'.encode() in each.body for each in mock.requests)


async def test_a_tools_error_meets_the_failure_policy_with_its_text(tools):
    retry = {"retry": {"maxAttempts": 2, "backoffMs": 1}}
    assert "No stock" in await error_of("MCP_TOOL_CALL", calling(tools, "fail", engine=retry))
    assert [call.meta["yukta/attempt"] for call in tools.calls] == [1, 2]
    assert len({call.meta["yukta/callKey"] for call in tools.calls}) == 1


async def test_results_can_be_routed_by_how_the_call_went(tools):
    config = calling(tools, "${payload}", failureMode="CONTINUE", routeByStatus=True)
    trial = await through("MCP_TOOL_CALL", config, ["echo", "fail"], ports=("success", "failure"))
    assert [result["tool"] for result in trial.payloads("success")] == ["echo"]
    assert [result["error"] for result in trial.payloads("failure")] == ["No stock, says the shop"]


@both_eras
async def test_there_is_one_session_for_each_set_of_credentials(sessions):
    with ToolServer(sessions=sessions) as tools:
        config = calling(tools, "echo", authToken="${payload}")
        outcome = await many("MCP_TOOL_CALL", config, list("abababab"))
    assert [result["structured"]["input"] for result in outcome.results] == list("abababab")
    assert all(c.headers["authorization"][-1] == c.arguments["input"] for c in tools.calls)
    assert tools.greetings == 2


@both_eras
async def test_a_server_that_restarts_between_calls_goes_unnoticed(sessions):
    with ToolServer(sessions=sessions) as tools:
        async with yukta.open_engine(None) as engine:
            await call_on(engine, calling(tools, "echo"))
            tools.restart()
            assert (await call_on(engine, calling(tools, "echo"))).error is None
    assert len(tools.calls) == 2


@both_eras
async def test_a_server_that_exits_inside_a_call_leaves_it_in_doubt(sessions):
    with ToolServer(sessions=sessions) as tools:
        async with yukta.open_engine(None) as engine:
            cut = await call_on(engine, calling(tools, "crash"))
            assert "Calling 'crash'" in cut.error
            assert (await engine.snapshot(cut.execution_id)).in_doubt
            tools.__exit__()
            down = await call_on(engine, calling(tools, "echo"))
            assert "Opening an MCP session" in down.error
            assert not (await engine.snapshot(down.execution_id)).in_doubt
            tools.restart()
            assert (await call_on(engine, calling(tools, "echo"))).error is None
    assert [call.tool for call in tools.calls] == ["crash", "echo"]


async def test_progress_keeps_a_call_alive_and_silence_does_not(tools):
    async with yukta.open_engine(None) as engine:
        await call_on(engine, calling(tools, "echo"))
        slow = calling(tools, "crawl", arguments={"steps": 16}, timeout=0.6, timeoutSeconds=0.7)
        assert (await call_on(engine, slow)).error is None
        silent = await call_on(engine, calling(tools, "hang", timeout=0.2))
    assert "timeout of 0.2 s ran out. It may or may not" in silent.error


@pytest.mark.parametrize(("status", "greetings"), [(401, 1), (503, 2)])
async def test_a_status_is_named_and_retried_only_if_it_may_pass(tools, status, greetings):
    tools.status = status
    config = calling(tools, "echo", engine={"retry": {"maxAttempts": 2, "backoffMs": 1}})
    assert f"status {status}" in await error_of("MCP_TOOL_CALL", config)
    assert tools.greetings == greetings


JSON = {"content-type": "application/json"}
RETRY = {"retry": {"maxAttempts": 2, "backoffMs": 1}}


def rpc_error(code):
    error = {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": "no"}}
    return Answer(200, json.dumps(error).encode(), JSON)


@pytest.mark.parametrize(
    ("answer", "calls", "in_doubt"),
    [
        pytest.param(Answer(402), 1, False, id="402"),
        pytest.param(Answer(503), 2, False, id="503"),
        pytest.param(rpc_error(-32602), 1, False, id="bad arguments"),
        pytest.param(Answer(502), 2, True, id="502"),
        pytest.param(Answer(504), 2, True, id="504"),
        pytest.param(rpc_error(-32001), 2, True, id="a proxy's timeout"),
        pytest.param(Answer(202), 1, True, id="202"),
        pytest.param(Answer(302, headers={"location": "/login"}), 1, True, id="302"),
        pytest.param(Answer(200, b"{", JSON), 1, True, id="broken JSON"),
        pytest.param(Answer(200, b"Hi", {"content-type": "text/html"}), 1, True, id="a page"),
        pytest.param(Answer(200, b" " * (11 << 20), JSON), 1, True, id="too large"),
    ],
)
async def test_a_call_that_may_have_worked_is_in_doubt(tools, answer, calls, in_doubt):
    tools.gateway["tools/call"] = answer
    config = calling(tools, "echo", failureMode="CONTINUE", engine=RETRY)
    trial = await through("MCP_TOOL_CALL", config, [{}])
    assert not trial.payloads()[0]["success"]
    assert (len(tools.calls), bool(trial.in_doubt)) == (calls, in_doubt)


async def test_the_statuses_to_retry_can_be_chosen(tools):
    tools.gateway["tools/call"] = Answer(402)
    await error_of("MCP_TOOL_CALL", calling(tools, "echo", retryOnStatus=[402], engine=RETRY))
    assert len(tools.calls) == 2


@both_eras
async def test_a_large_result_arrives_and_an_enormous_one_is_in_doubt(sessions):
    with ToolServer(sessions=sessions) as tools:
        config = calling(tools, "huge", failureMode="CONTINUE")
        sizes = [{"size": 2 << 20}, {"size": 11 << 20}]
        trial = await through("MCP_TOOL_CALL", config | {"engine": RETRY}, sizes)
    large, enormous = trial.payloads()
    assert (len(tools.calls), len(trial.in_doubt)) == (2, 1)
    assert len(large["text"]) == 2 << 20
    assert "exceeds" in enormous["error"]


@pytest.mark.parametrize(
    ("more", "settings", "reason"),
    [
        ({"allowedTools": ["echo"]}, {}, "not in allowedTools"),
        ({}, {"mcp-client.allowed-tools": "echo"}, "mcp-client.allowed-tools"),
        ({}, {"mcp-client.max-argument-bytes": 20}, "max-argument-bytes"),
        ({}, {"mcp-client.deny-argument-patterns": r"ignore\sall"}, "deny-argument-patterns[0]"),
        ({}, {"http.allowed-hosts": "tools.invalid"}, "http.allowed-hosts"),
    ],
)
async def test_a_guard_refuses_the_call(tools, more, settings, reason):
    config, payload = calling(tools, "${payload.t}", **more), {"t": "refund", "x": ["ignore\nall"]}
    assert reason in await error_of("MCP_TOOL_CALL", config, payload, settings=settings)
    assert tools.calls == []


async def test_a_misspelt_approval_is_refused(tools):
    config = calling(tools, "refund", allowedTools=["refund"], requireApproval=["refnud"])
    assert await problems("MCP_TOOL_CALL", config) == ["requireApproval"]


async def test_each_approval_shows_its_call_and_holds_up_no_other(tools):
    config = calling(tools, "${payload.t}", requireApproval=["refund"], failureMode="CONTINUE")
    items = [{"t": "refund", "n": 1}, {"t": "refund", "n": 2}, {"t": "echo"}]
    async with yukta.open_engine(None) as engine:
        workflow = chain(each(), node("call", "MCP_TOOL_CALL", **config))
        execution = await start(engine, workflow, {"items": items})
        first, second = sorted(await waiting(engine, 2), key=lambda w: w.payload["arguments"]["n"])
        assert first.payload == {"tool": "refund", "arguments": items[0]}
        with trio.fail_after(10):
            await engine.history.more_results(execution.id, 0)
        with pytest.raises(yukta.Invalid):
            await decide(engine, first, "deny")
        await decide(engine, first, "reject", "Too much")
        await decide(engine, second, "APPROVE")
        errors = [result["error"] for result in (await execution.wait()).results]
    assert errors == [None, "The call of 'refund' was rejected: Too much", None]
    assert tools.called == [("echo", items[2]), ("refund", items[1])]


async def test_an_approval_that_never_comes_refuses_the_call(tools, virtual_clock):
    outcome = await once("MCP_TOOL_CALL", calling(tools, "refund", requireApproval=["*"]))
    assert "not approved within 3600 s" in outcome.error
    assert tools.calls == []


async def test_what_was_approved_is_what_is_called_after_a_restart(tools, tmp_path):
    config = calling(tools, "fail", arguments="{'id': #uuid()}", requireApproval=["*"])
    config["engine"] = {"retry": {"maxAttempts": 2, "backoffMs": 1}}
    async with yukta.open_engine(tmp_path) as engine:
        execution = await start(engine, chain(node("call", "MCP_TOOL_CALL", **config)))
        (wait,) = await waiting(engine)
    async with yukta.open_engine(tmp_path) as engine:
        await decide(engine, wait, "approve")
        await engine.execution(execution.id).wait()
    assert tools.called == [("fail", wait.payload["arguments"])] * 2


async def test_one_yukta_can_use_another_through_its_own_mcp(tmp_path):
    with Server(tmp_path, "--api-key=key-0123456789", key="key-0123456789") as server:
        server.apply(session(chain()))
        other = {"url": f"{server.url}/mcp", "authToken": "key-0123456789"}
        listed = await result_of("MCP_LIST_TOOLS", other)
        order = {"sessionId": SESSION, "workflowId": "main", "payload": {"n": 1}, "waitSeconds": 30}
        started = await result_of("MCP_TOOL_CALL", other | {"tool": "start_workflow"}, order)
        refusal = await error_of("MCP_LIST_TOOLS", other | {"authToken": "wrong"})
    assert "start_workflow" in [tool["name"] for tool in listed["tools"]]
    assert started["structured"]["results"] == [{"n": 1}]
    assert "status 401" in refusal


async def test_a_url_that_is_not_an_mcp_server_fails_without_quoting_it(mock):
    mock.on("/page", Answer(body={"youSent": "Bearer " + "sk-0123456789" * 9}))
    error = await error_of("MCP_LIST_TOOLS", {"url": mock.url("/page")})
    assert "Opening an MCP session" in error
    assert "0123" not in error
