from itertools import pairwise

import pytest
import trio

import yukta
from tests.engine.rig import (
    approval,
    branching,
    child,
    items,
    over_items,
    running,
    sink,
    ticks,
    work,
)
from tests.support.workflows import chain, each, line, node, start
from yukta.commands import (
    Restart,
    RestartFromNode,
    RetryNode,
    SetLimits,
    SignalNode,
    StopWorkflow,
)

FAILS_ONCE = work("b", seconds=0.1, failOn=[2], times=1)


async def rerun(run, command):
    """The end of the run that the command makes, with only the calls that it made."""
    before = len((await run.end()).calls)
    end = await (await run.send(command)).end()
    del end.calls[:before]
    return end


async def test_a_restart_is_a_new_run_with_the_same_payload_and_new_keys(virtual_clock):
    async with running(over_items(work())) as run:
        old = await run.end()
        new = await rerun(run, Restart())
    assert (new.results, new.snapshot.continued_from) == ([1, 2, 3], run.id)
    assert len({call.key for call in old.calls + new.calls}) == 6


async def test_a_restart_stops_an_active_run_and_takes_its_slot(virtual_clock):
    settings = {"execution.max-concurrent": 1, "execution.on-limit": "REJECT"}
    async with running(chain(approval()), settings=settings) as run:
        new = await run.send(Restart())
        assert [(await each.look()).status for each in (run, new)] == ["STOPPED", "RUNNING"]


@pytest.mark.parametrize("command", [Restart(), RestartFromNode("a")], ids=str)
async def test_a_restart_that_finds_no_room_leaves_the_run_alone(virtual_clock, command):
    async with running(chain(work(seconds=10)), settings={"execution.on-limit": "REJECT"}) as run:
        await run.rig.start()
        await run.engine.set_limits(SetLimits(1))
        with pytest.raises(yukta.Overloaded):
            await run.send(command)
        assert (await run.look()).status == "RUNNING"


@pytest.mark.parametrize("on_disk", [False, True])
async def test_a_restart_from_a_node_replays_what_came_before(virtual_clock, tmp_path, on_disk):
    nodes = [work(), work("b"), sink(), sink("aside")]
    workflow = branching(nodes, "each a", "a b", "b out", "a aside")
    async with running(workflow, data_dir=tmp_path if on_disk else None) as run:
        old = await run.end()
        new = await rerun(run, RestartFromNode("b"))
    assert {call.node_id for call in new.calls} == {"b", "out"}
    assert (new.status, sorted(new.results)) == ("SUCCESS", [1, 1, 2, 2, 3, 3])
    for before, after in zip(old.calls.to("b"), new.calls.to("b"), strict=True):
        assert (after.message.id == before.message.id, after.key == before.key) == (True, False)


async def test_a_restart_from_a_node_of_an_active_run_stops_that_run(virtual_clock):
    async with running(over_items(work("first"), approval()), items(1)) as run:
        new = await run.send(RestartFromNode("a"))
        assert [wait.execution_id for wait in await run.waits()] == [new.id]
        await new.send(SignalNode("a", "go", "approve"))
        end = await new.end()
        assert (end.results, len(end.calls), (await run.look()).status) == ([1], 1, "STOPPED")


async def test_a_restart_is_refused_rather_than_replay_part_of_an_output(virtual_clock):
    async with running(over_items(), items(3000)) as run:
        await run.end()
        with pytest.raises(yukta.NotFound, match="only part"):
            await run.send(RestartFromNode("out"))
        assert len((await rerun(run, RestartFromNode("each"))).results) == 3000


@pytest.mark.parametrize(
    "flaky",
    [FAILS_ONCE, work("b", hangOn=[2], times=1), work("b", failOn=[2], times=1, concurrency=3)],
    ids=["failed", "timed out", "concurrent"],
)
async def test_a_retry_goes_on_from_the_message_that_failed(virtual_clock, flaky):
    async with running(line(ticks(count=3), work(), flaky, sink())) as run:
        old = await run.end()
        new = await rerun(run, RetryNode("b"))
        after = (await run.look()).snapshot
        assert (after.tasks, after.continued_by) == (old.snapshot.tasks, new.snapshot.execution_id)
    calls = old.calls + new.calls
    assert (new.status, new.results) == ("SUCCESS", [1, 2, 3])
    assert sorted((call.node_id, call.payload) for call in calls) == sorted(
        [("b", 2), *((name, item) for name in ("a", "b", "out") for item in (1, 2, 3))]
    )
    assert len({call.key for call in calls if call[:2] == ("b", 2)}) == 1


async def test_a_retry_gives_the_message_a_fresh_set_of_attempts(virtual_clock):
    async with running(over_items(work(failOn=[2], times=5, engine={"retry": {}}))) as run:
        new = await rerun(run, RetryNode("a"))
    assert (new.status, [call.attempt for call in new.calls]) == ("SUCCESS", [4, 5, 6, 1])


async def test_a_retry_that_failed_can_be_retried(virtual_clock):
    async with running(over_items(work(failOn=[1, 3], times=1))) as run:
        third = await rerun(await run.send(RetryNode("a")), RetryNode("a"))
    assert (third.results, third.calls.payloads("a")) == ([1, 2, 3], [3])
    assert third.counts("a") == (3, 3, 0, 0)


async def test_a_terminal_can_be_retried(virtual_clock):
    async with running(line(ticks(count=3), sink(failOn=[2], times=1))) as run:
        new = await rerun(run, RetryNode("out"))
    assert (new.results, new.calls.payloads("out")) == ([1, 2, 3], [2, 3])


async def test_retrying_a_rejected_message_asks_again(virtual_clock):
    async with running(over_items(approval()), items(1)) as run:
        await run.send(SignalNode("a", "go", "reject"))
        new = await run.send(RetryNode("a"))
        await new.send(SignalNode("a", "go", "approve"))
        assert (await new.end()).results == [1]


async def test_a_retry_keeps_the_answers_that_other_messages_were_given(virtual_clock):
    async with running(over_items(approval())) as run:
        waits = {wait.payload: wait.wait_id for wait in await run.waits()}
        for item, decision in [(3, "approve"), (1, "reject"), (2, "reject")]:
            await run.send(SignalNode("a", "go", decision, wait_id=waits[item]))
        new = await run.send(RetryNode("a"))
        assert sorted(wait.payload for wait in await new.waits()) == [1, 2]
        assert (await new.look()).results == [3]


async def test_retrying_a_failed_child_runs_only_that_child_again(virtual_clock):
    payload = {"items": [items(1), {"items": [2]}, {"items": [3]}]}
    async with running(over_items(child()), payload, child=over_items(FAILS_ONCE)) as run:
        new = await rerun(run, RetryNode("a"))
    assert [result["results"] for result in new.results] == [[1], [2], [3]]
    assert new.calls.payloads("b") == [2, 3]


async def test_a_failure_lets_the_call_in_flight_before_it_land(virtual_clock):
    async with running(over_items(work(seconds=1), FAILS_ONCE)) as run:
        assert (await run.end()).snapshot.in_doubt == []
        new = await rerun(run, RetryNode("b"))
    assert (new.results, new.calls.to("a")) == ([1, 2, 3], [])


async def test_a_retry_repeats_no_call_in_doubt_on_another_branch(virtual_clock):
    nodes = [
        work(hangOn=[1], timeoutSeconds=100),
        sink(),
        sink("b", seconds=1, failOn=[1], times=1),
    ]
    async with running(branching(nodes, "each a", "a out", "each b")) as run:
        new = await rerun(run, RetryNode("b"))
    assert (new.status_of("a"), new.calls.to("a")) == ("FAILURE", [])
    assert "a" in {doubt.node_id for doubt in new.snapshot.in_doubt}


async def test_a_retry_behind_a_lenient_join_repeats_no_call_that_succeeded(virtual_clock):
    nodes = [work(), FAILS_ONCE, sink(engine={"trigger": "ALL_DONE"})]
    async with running(branching(nodes, "each a", "each b", "a out", "b out")) as run:
        new = await rerun(run, RetryNode("b"))
    assert sorted(new.results) == [1, 1, 2, 2, 3, 3]
    assert new.calls.payloads("out") == [2, 3]


async def test_a_run_whose_retry_succeeded_is_not_retried_again(virtual_clock):
    async with running(over_items(work(failOn=[2], times=1))) as run:
        await rerun(run, RetryNode("a"))
        with pytest.raises(yukta.Conflict, match="already continued"):
            await run.send(RetryNode("a"))


async def test_a_retry_finds_the_state_as_it_was_before_the_failed_message(virtual_clock):
    failures = [OSError()]

    @yukta.processor("COUNT", effect="none")
    def count(message, options, context):
        context.state["n"] = context.state.get("n", 0) + 1
        if message.payload == 2 and failures:
            raise failures.pop()
        return context.state["n"]

    async with running(over_items(node("a", count)), plugins=[count]) as run:
        assert (await rerun(run, RetryNode("a"))).results == [1, 2, 3]


async def test_a_retry_waits_for_the_run_to_end(virtual_clock):
    nodes = [approval(), FAILS_ONCE, sink(engine={"trigger": "ALL_DONE"})]
    async with running(branching(nodes, "each a", "each b", "a out", "b out")) as run:
        await trio.sleep(1)
        with pytest.raises(yukta.Conflict, match="still active"):
            await run.send(RetryNode("b"))
        await run.send(StopWorkflow())
        assert (await (await run.send(RetryNode("b"))).look(after=1)).status_of("b") == "SUCCESS"


async def test_a_retry_uses_a_fixed_definition_only_when_told_to(virtual_clock):
    async with running(over_items(work(), work("b", seconds=1, failOn=[2]))) as run:
        await run.rig.apply(over_items(work(), work("b")))
        await run.end()
        second = await run.send(RetryNode("b"))
        new = await rerun(second, RetryNode("b", latest=True))
        old = await second.look()
    assert (old.status, new.results) == ("FAILURE", [1, 2, 3])
    assert (new.calls.payloads("b"), new.calls.to("a")) == ([2, 3], [])
    assert new.snapshot.definition_version != old.snapshot.definition_version


async def test_a_retry_on_a_definition_whose_earlier_node_changed_is_refused(virtual_clock):
    async with running(over_items(work(), FAILS_ONCE)) as run:
        await run.end()
        await run.rig.apply(over_items(work(seconds=1), work("b")))
        with pytest.raises(yukta.Conflict, match="changed: a"):
            await run.send(RetryNode("b", latest=True))


async def test_a_fix_may_add_nodes_behind_the_one_that_failed(virtual_clock):
    async with running(over_items(work(), FAILS_ONCE)) as run:
        await run.rig.apply(over_items(work(), FAILS_ONCE, work("c")))
        new = await rerun(run, RetryNode("b", latest=True))
    assert (new.calls.payloads("b"), new.calls.payloads("c")) == ([2, 3], [1, 2, 3])
    assert new.results == [1, 2, 3]


async def test_input_that_a_continued_run_never_got_to_counts_as_dropped(virtual_clock):
    async with running(over_items(work(failOn=[1])), items(600)) as run:
        new = await rerun(run, RestartFromNode("a"))
    emitted = new.counts("each")[1]
    assert new.counts("a") == (emitted, 0, emitted, 1)


async def test_a_retry_goes_on_with_the_children_that_the_failure_cut_off(virtual_clock):
    steps = over_items(work(seconds=1, failOn=[1], hangOn=[3], times=1))
    payload = {"items": [{"items": [0, 1]}, {"items": [2, 3, 4]}]}
    async with running(over_items(child(concurrency=2)), payload, child=steps) as run:
        new = await rerun(run, RetryNode("a"))
    assert [result["results"] for result in new.results] == [[0, 1], [2, 3, 4]]
    assert sorted(new.calls.payloads("a")) == [1, 3, 4]


async def test_a_restart_from_a_node_of_a_skipped_run_runs_the_earlier_nodes_too(virtual_clock):
    workflow = over_items(work(seconds=1), concurrency={"limit": 1, "onLimit": "SKIP"})
    async with running(workflow) as run:
        new = await rerun(await run.rig.start(), RestartFromNode("a"))
    assert (new.status, new.results) == ("SUCCESS", [1, 2, 3])


async def test_a_long_replay_gives_other_tasks_their_turns():
    seen, seen_at_turns = [], []

    @yukta.processor("SEE", effect="none")
    def see(message, options, context):
        seen.append(message.payload)
        return yukta.DROP

    async def take_turns():
        while True:
            seen_at_turns.append(len(seen))
            await trio.lowlevel.checkpoint()

    async with yukta.open_engine(None, plugins=[see]) as engine, trio.open_nursery() as nursery:
        first = await start(engine, chain(each(), node("see", see)), {"items": [0] * 1000})
        await first.wait()
        nursery.start_soon(take_turns)
        await (await engine.command(first.id, RestartFromNode("see"))).wait()
        nursery.cancel_scope.cancel()
    assert len(seen) == 2000
    assert max(after - before for before, after in pairwise(seen_at_turns)) <= 2 * 256


async def test_calls_that_succeeded_behind_a_failure_are_named_and_not_made_again(virtual_clock):
    workflow = over_items(work(concurrency=4, seconds=0.1, failOn=[2], times=1))
    async with running(workflow, items(4)) as run:
        await run.end()
        [warning] = [line for line in await run.log() if "had side effects" in line]
        assert "each[2], each[3]" in warning
        end = await rerun(run, RetryNode("a"))
    assert (end.calls.payloads("a"), end.results) == ([2], [1, 2, 3, 4])


async def test_a_step_that_succeeded_before_its_call_failed_is_named(virtual_clock):
    async def pay(context):
        return "paid"

    @yukta.processor("PAY_THEN_FAIL", effect="none")
    async def pay_then_fail(message, options, context):
        await context.step("pay", pay)
        raise OSError("no receipt")

    async with running(chain(node("a", pay_then_fail)), plugins=[pay_then_fail]) as run:
        await run.end()
        assert any("had side effects" in line and "in[0]" in line for line in await run.log())
