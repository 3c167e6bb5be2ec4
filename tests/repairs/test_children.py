"""A retry of a node that runs a child continues that child."""

import pytest

import yukta
from tests.ai.models import says
from tests.engine.rig import Run, approval, child, finished, items, over_items, rigged, sink, work
from tests.repairs.rig import (
    RETRY,
    Services,
    after,
    counts,
    doubtful,
    failed,
    flaky,
    loop,
    made_of_steps,
    mapper,
)
from tests.support.workflows import chain, graph, node
from yukta.commands import Restart, Retry, RetryNode, Settlement, StopWorkflow
from yukta.model import watching_fault_points


def pay_then_read(times=1):
    return over_items(work("pay"), flaky("read", 2, times, effect="repeatable"))


async def only_child(run):
    [child_id] = (await run.look()).snapshot.children
    return Run(run.rig, child_id)


@pytest.mark.parametrize("retry", [{}, {"noRetryOn": ["InDoubt"]}])
async def test_a_retry_policy_continues_the_child(virtual_clock, retry):
    end = await finished(chain(child(engine={"retry": retry})), child=pay_then_read(times=2))
    assert (end.status, end.calls.payloads("pay")) == ("SUCCESS", [1, 2, 3])
    assert end.results[0]["results"] == [1, 2, 3]


@pytest.mark.parametrize("command", [Retry(), RetryNode("a")], ids=repr)
async def test_a_retry_command_continues_the_child_each_time(virtual_clock, command):
    async with rigged(chain(child()), child=pay_then_read(times=2)) as rig:
        second = await (await failed(rig)).send(command)
        assert (await second.end()).status == "FAILURE"
        end = await after(second, command)
    assert (end.results[0]["results"], end.calls.payloads("pay")) == ([1, 2, 3], [1, 2, 3])
    assert end.calls.payloads("read") == [1, 2, 2, 2, 3]


async def test_a_retry_reaches_a_grandchild_after_a_crash(virtual_clock, boot):
    family = {"child": chain(child("b", "grandchild")), "grandchild": pay_then_read()}
    async with boot(chain(child()), **family) as rig:
        run = await failed(rig)
    async with boot() as rig:
        end = await after(rig.adopt(run), Retry())
    assert (end.status, end.calls.payloads("pay")) == ("SUCCESS", [1, 2, 3])


async def test_a_parent_lists_its_children(virtual_clock):
    parent = over_items(child(payload={"n": "${payload}"}))
    async with rigged(parent, child=chain(work(seconds=1))) as rig:
        end = await (await rig.start()).end()
    assert end.snapshot.children == [result["executionId"] for result in end.results]
    assert len(set(end.snapshot.children)) == 3


async def test_a_parent_takes_the_result_of_a_child_that_was_repaired_by_itself(virtual_clock):
    async with rigged(chain(child()), child=pay_then_read()) as rig:
        run = await failed(rig)
        repaired = await after(await only_child(run), Retry())
        end = await after(run, Retry())
    assert (repaired.status, end.calls) == ("SUCCESS", repaired.calls)
    expected = {"executionId": repaired.snapshot.execution_id, "results": [1, 2, 3]}
    assert end.results == [{**expected, "status": "SUCCESS"}]


async def test_a_parent_waits_for_a_repair_of_its_child_that_is_under_way(virtual_clock):
    slow = over_items(work("pay"), flaky("read", 2, seconds=10, effect="repeatable"))
    async with rigged(chain(child()), child=slow) as rig:
        run = await failed(rig)
        await (await only_child(run)).send(Retry())
        end = await after(run, Retry())
    assert (end.status, end.calls.payloads("pay")) == ("SUCCESS", [1, 2, 3])
    assert end.calls.payloads("read") == [1, 2, 2, 3]


async def test_a_child_that_its_parent_continued_cannot_be_retried_again(virtual_clock):
    async with rigged(chain(child()), child=pay_then_read()) as rig:
        run = await failed(rig)
        first = await only_child(run)
        end = await after(run, Retry())
        with pytest.raises(yukta.Conflict, match=end.results[0]["executionId"]):
            await first.send(Retry())


async def test_only_latest_brings_a_saved_fix_to_the_child(virtual_clock):
    def dividing(expression):
        return over_items(work("pay"), mapper("divide", expression))

    async with rigged(chain(child()), child=dividing("6 / (payload - 2)")) as rig:
        run = await failed(rig)
        await rig.apply(chain(child()), child=dividing("6 / payload"))
        unfixed = await run.send(Retry())
        assert (await unfixed.end()).status == "FAILURE"
        end = await after(unfixed, Retry(latest=True))
    assert end.results[0]["results"] == [{"n": -6}, {"n": 3}, {"n": 2}]
    assert end.calls.payloads("pay") == [1, 2, 3]


async def test_an_edit_that_a_child_cannot_take_is_refused_at_the_parent(virtual_clock):
    async with rigged(chain(child()), child=over_items(flaky("pay", 2))) as rig:
        run = await failed(rig)
        await rig.apply(chain(child()), child=over_items(work("renamed")))
        with pytest.raises(yukta.Conflict, match="pay"):
            await run.send(Retry(latest=True))
        assert rig.calls.to("renamed") == []


async def test_a_doubt_of_a_child_is_its_parents(virtual_clock):
    async with rigged(chain(child()), child=over_items(doubtful("pay", 2))) as rig:
        run = await failed(rig)
        view, inner = await run.look(), await only_child(run)
        [doubt] = view.snapshot.in_doubt
        assert (doubt.execution_id, doubt.node_id, doubt.payload) == (inner.id, "pay", 2)
        assert doubt.call_key == view.calls[-1].key
        assert await counts(run, Retry(doubts="done")) == (1, 0, 1)
        assert await counts(run, Restart()) == (0, 1, 1)


@pytest.mark.parametrize(
    ("settlement", "results", "paid"),
    [
        (Settlement("done"), [1, 2, 3], [1, 2, 3]),
        (Settlement("done", "receipt"), [1, "receipt", 3], [1, 2, 3]),
        (Settlement("repeat"), [1, 2, 3], [1, 2, 2, 3]),
    ],
)
async def test_a_childs_doubt_is_settled_at_the_parent(virtual_clock, settlement, results, paid):
    async with rigged(chain(child()), child=over_items(doubtful("pay", 2))) as rig:
        run = await failed(rig)
        end = await after(run, Retry(doubts={rig.calls[-1].key: settlement}))
    assert (end.results[0]["results"], end.calls.payloads("pay")) == (results, paid)
    assert (len({call.key for call in end.calls}), end.snapshot.in_doubt) == (3, [])


@pytest.mark.parametrize(
    "policy", [{"retry": {"noRetryOn": ["InDoubt"]}}, {"retry": {}, "onDoubt": "ROUTE"}]
)
async def test_a_parent_that_does_not_retry_doubts_leaves_its_childs_alone(virtual_clock, policy):
    nodes = [node("in", "API_TRIGGER"), child(engine={**policy, "onError": "ROUTE"}), sink("dead")]
    parent = graph(nodes, "in a", "a dead error")
    end = await finished(parent, child=over_items(doubtful("pay", 2)))
    assert end.calls.payloads("pay") == [1, 2]
    assert [doubt.call_key for doubt in end.snapshot.in_doubt] == [end.calls.to("pay")[-1].key]


async def test_a_loop_that_retries_a_round_continues_its_child(virtual_clock):
    rounds = loop("a", child(), failureStrategy="RETRY")
    end = await finished(chain(rounds), child=pay_then_read(times=2))
    assert (end.status, end.calls.payloads("pay")) == ("SUCCESS", [1, 2, 3])


async def test_a_retry_of_a_loop_continues_the_child_of_its_last_round(virtual_clock):
    async with rigged(chain(loop("a", child())), child=pay_then_read()) as rig:
        end = await after(await failed(rig), Retry())
    assert (end.status, end.calls.payloads("pay")) == ("SUCCESS", [1, 2, 3])


async def test_rounds_that_succeed_each_get_a_child_of_their_own(virtual_clock):
    twice = loop("a", child(payload=items(1)), exitCondition="#iterationCount >= 2")
    end = await finished(chain(twice), child=over_items(work("pay")))
    assert (end.status, len({call.key for call in end.calls})) == ("SUCCESS", 2)


async def test_an_agent_that_calls_a_failed_workflow_again_continues_it(virtual_clock, timed_model):
    asking = says(None, ("child", items(3)))
    offer = {"workflowId": "child", "description": "Pays"}
    agent = timed_model(asking, asking, says("Done"), prompt="Go", workflows=[offer])
    end = await finished(chain(node("a", "AGENT", **agent)), child=pay_then_read())
    assert (end.status, end.calls.payloads("pay")) == ("SUCCESS", [1, 2, 3])
    assert end.calls.payloads("read") == [1, 2, 2, 3]


@pytest.mark.parametrize(
    "point", ["call.prepared", "call.returned", "child.started", "child.ended"]
)
@pytest.mark.parametrize("policy", [RETRY, {"onError": "CONTINUE"}], ids=["retry", "continue"])
async def test_a_fault_of_the_engine_is_not_a_failure_of_a_message(virtual_clock, point, policy):
    faults = [AssertionError("the engine's own")]

    def fail_once(reached):
        if reached == point and faults:
            raise faults.pop()

    inner = over_items(work("pay", engine=policy))
    outer = chain(child(engine=policy)) if point.startswith("child") else inner
    with watching_fault_points(fail_once):
        end = await finished(outer, items(1), child=inner)
    assert (faults, end.status, end.results) == ([], "ERROR", [])
    assert [call.attempt for call in end.calls] in ([], [1])


async def test_a_doubt_that_a_childs_own_retry_is_repeating_is_not_settled_at_the_parent(
    virtual_clock,
):
    async with rigged(chain(child()), child=over_items(doubtful("pay", 2, seconds=10))) as rig:
        run = await failed(rig)
        await (await only_child(run)).send(Retry())
        with pytest.raises(yukta.Conflict, match="retried by itself, and is still active"):
            await run.send(Retry(doubts="done"))
        end = await after(run, Retry())
    assert (end.status, end.calls.payloads("pay")) == ("SUCCESS", [1, 2, 2, 3])


async def test_a_parent_lists_a_doubt_that_its_childs_own_retry_left(virtual_clock):
    services = Services(pay=[yukta.CallFailed("No"), yukta.InDoubt("Hung up")])
    pay = made_of_steps(lambda context: services.step(context, "pay"))
    parent = chain(child(engine={"retry": {"maxAttempts": 1}}))
    async with rigged(parent, child=chain(node("pay", "STEPS")), plugins=[pay]) as rig:
        run = await failed(rig)
        alone = await after(await only_child(run), Retry())
        assert (await run.look()).snapshot.in_doubt == alone.snapshot.in_doubt != []
        assert await counts(run, Retry(doubts="done")) == (0, 0, 1)
        end = await after(run, Retry(doubts="done"))
    assert (end.status, end.snapshot.in_doubt, services.called) == ("SUCCESS", [], ["pay", "pay"])


async def test_a_doubt_that_was_settled_at_the_child_cannot_be_settled_again(virtual_clock):
    async with rigged(chain(child()), child=over_items(doubtful("pay", 2))) as rig:
        run = await failed(rig)
        await after(await only_child(run), Retry(doubts="fail"))
        assert (await run.look()).snapshot.in_doubt == []
        with pytest.raises(yukta.Conflict, match="no call in doubt now"):
            await run.send(Retry(doubts="done"))
        assert rig.calls.payloads("pay") == [1, 2]


@pytest.mark.parametrize(
    ("engine", "command"),
    [({}, StopWorkflow()), ({"elementTimeoutMs": 5000, "onError": "CONTINUE"}, None)],
    ids=["drained", "timed out"],
)
async def test_a_restart_counts_the_calls_of_a_child_that_was_cut_off(
    virtual_clock, engine, command
):
    async with rigged(chain(child(engine=engine)), child=chain(work("pay"), approval())) as rig:
        run = await rig.start()
        await run.look(after=1)
        if command:
            await run.send(command)
        await run.end()
        assert await counts(run, Restart()) == (0, 1, 0)
