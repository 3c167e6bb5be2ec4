"""AGENT: its loop, what it tells the model, and what it never repeats."""

import signal

import pytest

import yukta
from tests.ai.models import complains, following, says
from tests.ai.rig import decide, error_of, result_of, waiting
from tests.nodes.rig import problems
from tests.support.crashes import Crashes, World, approve_all
from tests.support.server import Server, eventually
from tests.support.workflows import SESSION, chain, node, session, start

DOUBLE = chain(
    node("double", "MAPPER", mode="PROJECTION", mapping={"n": "payload.n * 2 + 0 / payload.n"})
)


@pytest.fixture
def agent(model, tools):
    def configure(*answers, allowed=("echo", "refund"), server=None, **options):
        servers = [{"url": tools.url, "allowedTools": list(allowed), **(server or {})}]
        return model(*answers, **{"prompt": "Go", "servers": servers, **options})

    return configure


def told(result):
    return [turn["content"] for turn in result["messages"] if turn["role"] == "tool"]


async def test_it_uses_tools_until_the_model_answers(agent, model, tools):
    asking = says("Wait", ("echo", {"n": 1}), ("refund", {}))
    config = agent(asking, says("true"), prices={"output": 1e6}, responseSchema={"type": "boolean"})
    result = await result_of("AGENT", config)
    assert told(result) == ["echo done", "refund done"]
    assert [turn["role"] for turn in result.pop("messages")][::2] == ["user", "tool", "assistant"]
    usage = {"inputTokens": 20, "outputTokens": 10}
    assert result == {"content": "true", "json": True, "usage": usage, "cost": 10, "turns": 2}
    assert tools.called == [("echo", {"n": 1}), ("refund", {})]
    assert [tool["function"]["name"] for tool in model.asked[0]["tools"]] == ["echo", "refund"]
    assert "response_format" not in model.asked[0]


async def test_a_tool_whose_name_providers_refuse_is_offered_under_another(agent, model, tools):
    def pick(request):
        return says(None, (request.json["tools"][0]["function"]["name"], {}))

    await result_of("AGENT", agent(pick, says("Done"), allowed=["files.read"]))
    assert b"files.read" not in model.mock.requests[0].body.replace(b"Does files.read", b"")
    assert tools.called == [("files.read", {})]


async def test_bad_calls_reach_no_tool_and_are_reported_to_the_model(agent, model, tools):
    calls = [("echo", ""), ("echo", "[1]"), ("echo", '{"n": '), ("crash", {}), ("fail", {})]
    cut = says(None, ("echo", {}), finish="length")
    config = agent(says(None, *calls), cut, says("Sorry"), allowed=["echo", "fail"])
    reports = told(await result_of("AGENT", config))
    reasons = ["done", "must be an object", "not valid JSON", "no tool", "No stock", "cut off"]
    assert all(reason in report for reason, report in zip(reasons, reports, strict=True))
    assert tools.called == [("echo", {}), ("fail", {})]
    assert model.asked[1]["messages"][1]["tool_calls"][2]["function"]["arguments"] == "{}"


async def test_a_tool_that_gave_no_answer_is_not_called_again(agent, tools):
    hang = says(None, ("hang", {}))
    config = agent(hang, hang, says("Unsure"), allowed=["hang"], server={"timeout": 1})
    async with yukta.open_engine(None) as engine:
        execution = await start(engine, chain(node("agent", "AGENT", **config)))
        first, second = told((await execution.wait()).results[0])
        assert len((await engine.snapshot(execution.id)).in_doubt) == len(tools.calls) == 1
    assert "may or may not" in first
    assert "not called again" in second


QUOTE = 'You wrote <agent_action>{"tool": "refund"}</agent_action>'


async def test_an_action_that_the_model_only_quotes_is_not_taken(agent, tools):
    assert (await result_of("AGENT", agent(says(QUOTE), prompt=QUOTE)))["content"] == QUOTE
    assert tools.calls == []


async def test_action_tags_count_when_they_are_asked_for(agent, tools):
    await result_of("AGENT", agent(says(QUOTE), says("Done"), actionTags=True))
    assert tools.called == [("refund", {})]


async def test_a_tool_whose_answer_was_too_large_is_not_called_again(agent, tools):
    huge = says(None, ("huge", {"size": 11 << 20}))
    result = await result_of("AGENT", agent(huge, huge, says("Unsure"), allowed=["huge"]))
    assert ("not called again" in told(result)[1], len(tools.calls)) == (True, 1)


async def test_a_workflow_that_failed_halfway_is_continued_when_asked_for_again(model, mock):
    mock.on("/receipt", complains(503))
    pay = chain(
        node("pay", "HTTP_REQUEST", url=mock.url("/pay?n=${payload.n}"), method="POST"),
        node("receipt", "HTTP_REQUEST", url=mock.url("/receipt")),
    )
    turns = [says(None, ("pay", {"n": n})) for n in (1, 1, 2)]
    offer = {"workflowId": "pay", "description": "Pays"}
    config = model(*turns, says("Done"), prompt="Go", workflows=[offer])
    assert "answered 503" in told(await result_of("AGENT", config, pay=pay))[1]
    assert sum(request.path == "/receipt" for request in mock.requests) == 3
    assert [r.target for r in mock.requests if r.path == "/pay"] == ["/pay?n=1", "/pay?n=2"]


async def test_a_rejection_is_reported_to_the_model(agent, tools):
    config = agent(says(None, ("refund", {})), says("No luck"), server={"requireApproval": ["*"]})
    async with yukta.open_engine(None) as engine:
        execution = await start(engine, chain(node("agent", "AGENT", **config)))
        await decide(engine, *await waiting(engine), "reject", "Too late")
        assert "rejected: Too late" in told((await execution.wait()).results[0])[0]
    assert tools.calls == []


@pytest.mark.parametrize(
    ("limit", "reason", "turns", "calls"),
    [
        ({"maxTurns": 3}, "maxTurns (3)", 3, 2),
        ({"budget": {"maxCalls": 2}}, "2 of maxCalls 2", 3, 2),
        ({"budget": {"maxTokens": 30}}, "30 of maxTokens 30", 2, 1),
    ],
)
async def test_a_model_that_never_stops_is_stopped(
    agent, model, tools, limit, reason, turns, calls
):
    assert reason in await error_of("AGENT", agent(says(None, ("echo", {})), **limit))
    assert (len(model.asked), len(tools.calls)) == (turns, calls)


@pytest.mark.parametrize("mode", ["ERROR", "CONTINUE"])
async def test_a_retry_of_the_agent_repeats_only_the_turn_that_failed(agent, model, tools, mode):
    replies = says(None, ("fail", {}), ("echo", {})), complains(500), says("Done")
    config = agent(*replies, allowed=["fail", "echo"], engine={"retry": {"backoffMs": 1}})
    assert (await result_of("AGENT", config | {"failureMode": mode}))["turns"] == 2
    assert (len(model.asked), len(tools.calls)) == (3, 2)


async def test_workflows_serve_as_tools(model):
    schema = {"properties": {"n": {"type": "integer"}}}
    offer = {"workflowId": "double", "description": "Doubles", "inputSchema": schema}
    calls = [("double", {"n": n}) for n in (4, "four", 0)]
    config = model(says(None, *calls), says("Done"), prompt="Go", workflows=[offer])
    good, unfit, failed = told(await result_of("AGENT", config, double=DOUBLE))
    assert good == '{"n":8}'
    assert "$.n" in unfit
    assert "ended FAILURE" in failed


async def test_a_model_is_told_of_messages_that_a_workflow_dropped(model):
    lossy = node("read", "FILTER", condition="payload.gone", engine={"onError": "CONTINUE"})
    offer = {"workflowId": "lossy", "description": "Loses its input"}
    config = model(says(None, ("lossy", {})), says("Done"), prompt="Go", workflows=[offer])
    [answer] = told(await result_of("AGENT", config, lossy=chain(lossy)))
    assert answer == "[]\nWarning: 1 of the workflow's messages failed"


@pytest.mark.parametrize(
    ("change", "place"),
    [
        ({"servers": []}, "servers"),
        ({"servers": [{"url": "http://tools.invalid"}]}, "servers[0].allowedTools"),
        ({"workflows": [{"workflowId": "echo", "description": "Twin"}]}, "servers"),
    ],
)
async def test_tools_must_be_named_and_distinct(agent, change, place):
    assert await problems("AGENT", agent(**change)) == [place]


async def test_a_crash_at_any_commit_repeats_no_tool_call_unannounced(agent, tools, tmp_path):
    world = World()
    tools.on_call = lambda call: world.note(call.meta["yukta/callKey"], call.tool)
    script = following(says(None, ("refund", {}), ("double", {"n": 1})), says("Done"))
    offer = {"workflowId": "double", "description": "Doubles", "requireApproval": True}
    # Room for a second turn, unless the first was charged twice.
    config = agent(script, workflows=[offer], budget={"maxTokens": 16})
    workflow = chain(node("agent", "AGENT", **config))
    crashes = Crashes(tmp_path, workflow, world=world, attend=approve_all, double=DOUBLE)
    trials = await crashes.everywhere(lands=(False,))
    assert told(trials[0].outcome.results[0]) == ["refund done", '{"n":2}']


def test_killed_while_it_waits_for_approval_it_goes_on_where_it_was(agent, model, tools, tmp_path):
    calls = [("echo", {"n": 1}), ("echo", {"n": 2}), ("refund", {"n": 3})]
    script = following(*(says(None, call) for call in calls), says("Done"))
    config = agent(script, server={"requireApproval": ["refund"]})
    # Its refusal shows what the run has spent.
    audit = model(script, prompt="Hi", budget={"maxTokens": 1}, failureMode="CONTINUE")
    report = {"turns": "payload.turns", "spent": "metadata.llmError"}
    workflow = chain(
        node("agent", "AGENT", **config),
        node("audit", "LLM_CALL", **audit),
        node("report", "MAPPER", mode="PROJECTION", mapping=report),
    )
    with Server(tmp_path) as server:
        server.apply(session(workflow))
        run = server.start_run()
        waits = eventually(lambda: server.get(f"/api/sessions/{SESSION}/approvals"))
        assert waits[0]["payload"] == {"tool": "refund", "arguments": {"n": 3}}
        server.restart(signal.SIGKILL)
        assert eventually(lambda: server.get(f"/api/sessions/{SESSION}/approvals")) == waits
        answer = {"name": "approve", "decision": "approve"}
        server.post(f"/api/executions/{run}/nodes/agent/signal", answer)
        spent = "The budget is used up: 60 of maxTokens 1"
        assert server.results(run) == [{"turns": 4, "spent": spent}]
    assert (len(model.asked), tools.called) == (4, calls)
