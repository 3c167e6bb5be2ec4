"""Budgets: shared, held against parallel calls, and stored with the run."""

import pytest
import trio

import yukta
from tests.ai.models import says
from tests.ai.rig import many
from tests.support.workflows import chain, each, graph, node, run, start


def llm(node_id, config, **more):
    return node(node_id, "LLM_CALL", **config | {"prompt": "Hi"} | more)


@pytest.mark.parametrize("budget", [{"maxTokens": 45}, {"maxTokens": 31}, {"maxCost": 0.3}])
async def test_parallel_calls_stop_at_the_budget(timed_model, virtual_clock, budget):
    config = timed_model(says("Hi"), seconds=1, prompt="Hi", prices={"input": 10_000})
    outcome = await many("LLM_CALL", config | {"budget": budget}, [0] * 50)
    assert "budget is used up" in outcome.error
    assert len(timed_model.times) == len(outcome.results) == 3


async def test_calls_run_side_by_side_as_far_as_the_budget_covers_them(timed_model, virtual_clock):
    config = timed_model(says("Hi"), seconds=1, prompt="Hi", maxTokens=9000)
    outcome = await many("LLM_CALL", config | {"budget": {"maxTokens": 100_000}}, [0] * 50)
    assert (len(outcome.results), timed_model.most_in_flight) == (50, 10)


async def test_nodes_share_a_ledger_unless_they_name_an_agent(timed_model, virtual_clock):
    config = timed_model(says("Hi"))
    apart = llm("apart", config, budget={"maxTokens": 15, "agent": "other"})
    outcome = await run(chain(llm("a", config), apart, llm("b", config, budget={"maxTokens": 15})))
    assert "15 of maxTokens 15" in outcome.error
    assert len(timed_model.times) == 2


async def test_a_child_run_spends_from_its_parents_budget(timed_model, virtual_clock):
    config = timed_model(says("Hi"), budget={"maxTokens": 15})
    parent = chain(node("sub", "SUB_WORKFLOW", workflowId="child"), llm("llm", config))
    assert "used up" in (await run(parent, child=chain(llm("llm", config)))).error


async def test_an_answer_that_was_of_no_use_is_paid_for_all_the_same(timed_model, virtual_clock):
    config = timed_model(says(""), retries=9, budget={"maxTokens": 30})
    assert "used up" in (await run(chain(llm("llm", config)))).error
    assert len(timed_model.times) == 2


@pytest.mark.parametrize(("hard_stop", "status"), [(False, "SUCCESS"), (True, "FAILURE")])
async def test_nothing_absorbs_a_hard_stop(timed_model, virtual_clock, hard_stop, status):
    config = timed_model(says("Hi"), prompt="Hi", budget={"maxTokens": 1, "hardStop": hard_stop})
    lenient = {"failureMode": "CONTINUE", "engine": {"onError": "CONTINUE"}}
    assert (await many("LLM_CALL", config | lenient, [0, 0])).status == status


async def test_spending_on_parallel_branches_outlasts_a_restart(
    timed_model, virtual_clock, tmp_path
):
    config = timed_model(says("Hi"), seconds=10, budget={"maxTokens": 90}, failureMode="CONTINUE")
    ends = [node(name, "CONSOLE_TERMINAL") for name in "xy"]
    nodes = [node("in", "API_TRIGGER"), each(), llm("a", config), llm("b", config), *ends]
    workflow = graph(nodes, "in each", "each a", "each b", "a x", "b y")
    async with yukta.open_engine(tmp_path) as engine:
        execution = await start(engine, workflow, {"items": [0] * 10})
        await trio.sleep(25)
    assert len(timed_model.times) == 3
    async with yukta.open_engine(tmp_path) as engine:
        results = (await engine.execution(execution.id).wait()).results
    assert (len(timed_model.times), results.count(0)) == (6, 14)


async def test_tool_calls_count_against_the_model_too(model, tools):
    budget = {"maxCalls": 2}
    call = node("call", "MCP_TOOL_CALL", url=tools.url, tool="echo", budget=budget)
    lenient = call | {"config": call["config"] | {"failureMode": "CONTINUE"}}
    workflow = chain(each(), lenient, llm("llm", model(says("Hi")), budget=budget))
    assert "2 of maxCalls 2" in (await run(workflow, {"items": [0] * 9})).error
    assert len(tools.calls) == 2
