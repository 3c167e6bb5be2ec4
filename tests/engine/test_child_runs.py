import pytest
import trio

import yukta
from tests.engine.rig import (
    HOUR,
    Run,
    approval,
    child,
    finished,
    items,
    over_items,
    running,
    sink,
    ticks,
    work,
)
from tests.support.workflows import chain, line, node
from yukta import StopMode
from yukta.commands import (
    PauseWorkflow,
    Restart,
    ResumeWorkflow,
    SignalNode,
    StopNode,
    StopWorkflow,
)

ENDLESS = line(ticks(), work("call"), sink())


async def children(parent):
    rows = await parent.rig.history(workflow_id="child")
    return [Run(parent.rig, row.execution_id) for row in rows]


async def test_a_child_is_a_run_of_its_own_that_history_links_to_its_parent(virtual_clock):
    async with running(chain(child()), {"n": 1}, child=chain()) as parent:
        [result] = (await parent.end()).results
        [inner] = await children(parent)
        assert (await inner.look()).snapshot.parent_execution_id == parent.id
    start = {"n": 1, "yukta.depth": 1, "yukta.parentExecutionId": parent.id}
    assert result == {"executionId": inner.id, "results": [start], "status": "SUCCESS"}


async def test_children_run_on_their_parents_slot(virtual_clock):
    settings = {"execution.max-concurrent": 1, "execution.on-limit": "REJECT"}
    workflow, inner = over_items(child(concurrency=3)), chain(work(seconds=10))
    async with running(workflow, settings=settings, child=inner) as parent:
        assert (len(await children(parent)), parent.engine.figures().running) == (3, 1)
        end = await parent.end()
    assert ([r["results"][0]["input"] for r in end.results], end.time) == ([1, 2, 3], 10)


async def test_workflows_call_each_other_five_deep_and_no_deeper(virtual_clock):
    async with running(chain(child(workflow_id="main"))) as run:
        assert "5 deep" in (await run.end()).error
        assert [row.status for row in await run.rig.history()] == ["FAILURE"] * 6


async def test_a_failed_child_falls_under_its_parents_policy(virtual_clock):
    workflow, inner = chain(child(engine={"retry": {}})), over_items(work(failOn=[1], times=2))
    async with running(workflow, items(1), child=inner) as parent:
        assert (await parent.end()).status == "SUCCESS"
        ends = [(await run.look()).status for run in await children(parent)]
    assert ends == ["FAILURE", "FAILURE", "SUCCESS"]


async def test_a_parent_fails_with_the_error_of_its_child(virtual_clock):
    end = await finished(chain(child("sub")), child=over_items(work(failOn=[1])))
    assert end.status == "FAILURE"
    assert end.error.endswith("Node a: OSError: no 1")


@pytest.mark.parametrize(
    ("command", "time"),
    [
        (StopWorkflow(StopMode.CANCEL), 0),
        (StopWorkflow(StopMode.KILL), 0),
        (StopNode("a", immediate=True), 0),
        (StopWorkflow(StopMode.DRAIN), 30),
        (StopNode("a"), 30),
    ],
    ids=str,
)
async def test_stopping_a_parent_ends_all_below_it_and_their_calls(virtual_clock, command, time):
    others = {"middle": chain(child()), "child": ENDLESS}
    async with running(chain(child(workflow_id="middle")), **others) as parent:
        await parent.send(command)
        end = await parent.end()
        below = [row.status for row in await parent.rig.history() if row.parent_execution_id]
        assert (below, end.time) == (["CANCELLED", "CANCELLED"], time)
        assert (await parent.look(after=HOUR)).calls == end.calls


async def test_a_drain_lets_a_busy_child_finish(virtual_clock):
    async with running(chain(child()), child=over_items(work(seconds=1))) as parent:
        await parent.send(StopWorkflow())
        assert [result["results"] for result in (await parent.end()).results] == [[1, 2, 3]]


async def test_a_call_in_doubt_in_a_child_is_listed_on_its_parent(virtual_clock):
    async with running(chain(child()), child=over_items(work("call", seconds=9))) as parent:
        await parent.send(StopWorkflow(StopMode.CANCEL))
        [doubt], [inner] = (await parent.end()).snapshot.in_doubt, await children(parent)
    assert (doubt.execution_id, doubt.node_id) == (inner.id, "call")


async def test_pausing_a_parent_pauses_its_child(virtual_clock):
    async with running(chain(child(timeoutSeconds=10)), child=over_items(work(seconds=1))) as run:
        await run.send(PauseWorkflow())
        assert len((await run.look(after=HOUR)).calls) == 1
        await run.send(ResumeWorkflow())
        assert (await run.end()).status == "SUCCESS"


async def test_a_child_that_runs_out_of_time_is_cancelled(virtual_clock):
    async with running(chain(child(timeoutSeconds=10)), child=ENDLESS) as parent:
        end, [inner] = await parent.end(), await children(parent)
        assert (end.status, end.time, (await inner.look()).status) == ("FAILURE", 10, "CANCELLED")
    assert "timeoutSeconds" in end.error


async def test_a_childs_wait_for_a_person_does_not_use_up_its_time(virtual_clock):
    async with running(chain(child(timeoutSeconds=10)), child=chain(approval())) as parent:
        await trio.sleep(1000)
        [inner] = await children(parent)
        await inner.send(SignalNode("a", "go", "approve"))
        assert (await parent.end()).status == "SUCCESS"


async def test_stopping_a_child_fails_the_message_of_its_parent(virtual_clock):
    async with running(chain(child()), child=chain(approval())) as parent:
        [inner] = await children(parent)
        await inner.send(StopWorkflow(reason="not this one"))
        assert (await parent.end()).error.endswith("ended STOPPED: not this one")


async def test_restarting_a_child_by_itself_does_not_fail_its_parent(virtual_clock):
    async with running(chain(child()), child=chain(approval())) as parent:
        [inner] = await children(parent)
        with pytest.raises(yukta.Conflict, match=parent.id):
            await inner.send(Restart())
        assert (await parent.look()).status == "RUNNING"


async def test_a_child_cannot_be_given_reserved_keys(virtual_clock):
    workflow = chain(node("a", "SUB_WORKFLOW", workflowId="child", payload={"yukta.depth": -9}))
    [result] = (await finished(workflow, child=chain())).results
    assert result["results"][0]["yukta.depth"] == 1
