"""WAIT_FOR_SIGNAL's ports, AGGREGATE without a size, and FILE_WRITE's lines of JSON."""

import json

import pytest
import trio

import yukta
from tests.engine.rig import approval, branching, finished, items, over_items, running, sink, work
from tests.nodes.rig import problems, through
from tests.support.crashes import Crashes
from tests.support.workflows import chain, each, node
from yukta.commands import SignalNode


async def test_each_decision_and_a_timeout_take_their_own_port(virtual_clock):
    ports = ["approve", "reject", "Later", "timeout"]
    ask = approval(routeByDecision=True, decisions=["Later"], timeoutSeconds=60)
    workflow = branching([ask, *map(sink, ports)], "each a", *(f"a {p} {p}" for p in ports))
    async with running(workflow, items(4)) as run:
        with pytest.raises(yukta.Invalid):
            await run.send(SignalNode("a", "go", "deny"))
        for decision in ("APPROVE", "Reject", "later"):
            await run.send(SignalNode("a", "go", decision), "ops")
        view = await run.end()
    seen = [(c.node_id, c.payload, c.message.metadata["signal.actor"]) for c in view.calls]
    assert seen == [*zip(ports, (1, 2, 3, 4), ("ops", "ops", "ops", None), strict=True)]
    assert view.status == "SUCCESS"


async def test_a_decision_cannot_be_the_error_port():
    config = {"signal": "go", "routeByDecision": True, "decisions": ["error"]}
    assert await problems("WAIT_FOR_SIGNAL", config) == ["decisions"]


@pytest.mark.parametrize(
    ("config", "count", "sizes"),
    [({}, 600, [600]), ({}, 0, []), ({"emitEmpty": True}, 0, [0]), ({"emitEmpty": True}, 1, [1])],
)
async def test_an_aggregate_without_a_size_gathers_everything(config, count, sizes):
    batches = (await through("AGGREGATE", config, range(count))).payloads()
    assert batches == [{"items": list(range(size)), "count": size} for size in sizes]


async def test_no_empty_batch_follows_a_full_one_even_after_a_crash(tmp_path, virtual_clock):
    slow, batch = node("slow", "DELAY", delayMs=100), node("b", "AGGREGATE", size=1, emitEmpty=True)
    trials = await Crashes(tmp_path, chain(each(), slow, batch), items(2)).everywhere(
        lands=(False,)
    )
    assert [batch["count"] for batch in trials[0].outcome.results] == [1, 1]


async def test_no_empty_batch_stands_in_for_input_that_failed(virtual_clock):
    view = await finished(over_items(work(failOn=[1]), node("b", "AGGREGATE", emitEmpty=True)))
    assert (view.status, view.results) == ("FAILURE", [])


async def test_each_payload_is_one_more_line_of_json(tmp_path):
    payloads = [{"content": "a\nb"}, "text", None]
    config = {"baseDir": str(tmp_path), "path": "out.jsonl", "format": "jsonl"}
    assert (await through("FILE_WRITE", config, payloads)).payloads() == payloads
    lines = (await trio.Path(tmp_path, "out.jsonl").read_text()).splitlines()
    assert list(map(json.loads, lines)) == payloads


async def test_a_routed_failure_is_written_with_its_node_error_and_attempts(
    tmp_path, virtual_clock
):
    flaky = work(failOn=[2], engine={"retry": {"maxAttempts": 2}})
    dead = node("dead", "FILE_WRITE", baseDir=str(tmp_path), path="dead.jsonl", format="jsonl")
    workflow = branching([flaky, dead, sink()], "each a", "a out", "dead out", onError="dead")
    view = await finished(workflow)
    letter = json.loads(await trio.Path(tmp_path, "dead.jsonl").read_text())
    assert letter.pop("time").endswith("Z")
    assert letter.pop("executionId") == view.snapshot.execution_id
    assert letter == {"payload": 2, "node": "a", "error": "OSError: no 2", "attempts": 2}
