import pytest
import trio

import yukta
from tests.engine.rig import (
    HOUR,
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
from tests.support.workflows import chain, graph, line, node
from yukta import StopMode
from yukta.commands import (
    EnableStepMode,
    PauseNode,
    PauseWorkflow,
    ResumeWorkflow,
    SetBreakpoint,
    StopNode,
    StopWorkflow,
)

WAITS = {
    "sleep": node("a", "DELAY", delayMs=HOUR * 1000),
    "back-off": work(failOn=[1, 2, 3], engine={"retry": {"backoffMs": 9000}}),
    "signal": approval(),
    "signal in a child": child(),
}
HOLDS = {
    "paused run": PauseWorkflow(),
    "paused node": PauseNode("a"),
    "step mode": EnableStepMode("a"),
    "breakpoint": SetBreakpoint("a", "payload", "2"),
}
every_mode = pytest.mark.parametrize("mode", StopMode)
hard_modes = pytest.mark.parametrize("mode", [StopMode.CANCEL, StopMode.KILL])
every_wait = pytest.mark.parametrize("waiter", WAITS.values(), ids=WAITS)
every_hold = pytest.mark.parametrize("hold", HOLDS.values(), ids=HOLDS)


@every_mode
@every_wait
@pytest.mark.parametrize("paused", [False, True])
async def test_a_stop_ends_a_wait_at_once_and_lets_nothing_by(virtual_clock, mode, waiter, paused):
    async with running(over_items(waiter), child=chain(approval())) as run:
        if paused:
            await run.send(PauseWorkflow())
        await run.send(StopWorkflow(mode, "enough"))
        end = await run.end()
        assert (end.status, end.error, end.time, end.results) == ("STOPPED", "enough", 0, [])
        assert (end.counts("a")[:3], end.snapshot.in_doubt) == ((3, 0, 3), [])
        assert await run.waits() == []


@every_wait
@pytest.mark.parametrize("immediate", [False, True])
async def test_stopping_a_node_ends_its_wait_at_once(virtual_clock, waiter, immediate):
    async with running(over_items(waiter), child=chain(approval())) as run:
        await run.send(StopNode("a", immediate))
        end = await run.end()
    assert (end.status_of("a"), end.time, end.results) == ("STOPPED", 0, [])
    assert end.counts("a")[:3] == (3, 0, 3)


@every_hold
@every_mode
async def test_only_a_drain_lets_out_what_a_pause_was_holding(virtual_clock, mode, hold):
    async with running(over_items(work(seconds=1))) as run:
        await run.send(hold)
        before = await run.look(after=HOUR)
        await run.send(StopWorkflow(mode))
        end = await run.end()
    expected = ([1, 2, 3], HOUR + 2) if mode is StopMode.DRAIN else (before.results, HOUR)
    assert (end.status, end.results, end.time) == ("STOPPED", *expected)


async def test_a_drain_stops_the_source_and_delivers_what_it_had_emitted(virtual_clock):
    async with running(line(ticks(), work(seconds=3), sink())) as run:
        await trio.sleep(7)
        await run.send(StopWorkflow())
        assert (await run.look()).snapshot.control_state == "STOPPING"
        end = await run.end()
    assert (end.status, end.status_of("in")) == ("STOPPED", "STOPPED")
    assert end.results == list(range(1, end.counts("in")[1] + 1))
    assert len(end.results) > 2


async def test_a_second_drain_loses_nothing_that_the_first_would_deliver(virtual_clock):
    async with running(line(ticks(), work(seconds=10), sink())) as run:
        await trio.sleep(5)
        await run.send(StopWorkflow())
        await run.send(StopWorkflow())
        end = await run.end()
    assert len(end.results) == end.counts("in")[1] == 2


async def test_a_drain_cancels_what_is_left_at_its_deadline(virtual_clock):
    settings = {"stop.drain-timeout": "25s"}
    async with running(over_items(work(seconds=10)), settings=settings) as run:
        await run.send(StopWorkflow())
        end = await run.end()
    assert (end.status, end.results, end.time) == ("STOPPED", [1, 2], 25)
    assert [doubt.call_key for doubt in end.snapshot.in_doubt] == [end.calls[-1].key]


async def test_a_drain_flushes_a_node_that_gathers(virtual_clock):
    workflow = line(ticks(), node("a", "AGGREGATE", size=100), sink())
    async with running(workflow) as run:
        await trio.sleep(2)
        await run.send(StopWorkflow())
        assert len((await run.end()).results) == 1


@hard_modes
@pytest.mark.parametrize(("effect", "doubts"), [("once", 1), ("repeatable", 0)])
async def test_a_hard_stop_cuts_off_the_call_in_flight(virtual_clock, mode, effect, doubts):
    async with running(over_items(work(seconds=10, effect=effect))) as run:
        await run.send(StopWorkflow(mode))
        end = await run.look()
    assert (end.status, end.status_of("a", "out")) == ("STOPPED", "STOPPED STOPPED")
    assert len(end.snapshot.in_doubt) == doubts


@pytest.mark.parametrize(
    ("modes", "needs", "tidied", "time"),
    [
        (["CANCEL"], 2, True, 2),
        (["CANCEL"], HOUR, False, 5),
        (["KILL"], 2, False, 0),
        (["CANCEL", "KILL"], 2, False, 0),
        (["DRAIN", "CANCEL"], 2, True, 2),
        (["CANCEL", "DRAIN"], 2, True, 2),
    ],
)
@pytest.mark.parametrize(
    "workflow", [chain(node("a", "TIDY")), chain(child())], ids=["own", "child"]
)
async def test_cancel_allows_a_short_clean_up_and_kill_allows_none(
    virtual_clock, workflow, modes, needs, tidied, time
):
    done = trio.Event()

    @yukta.processor("TIDY")
    async def tidy(message, options, context):
        try:
            await trio.sleep(20)
        finally:
            with context.cleanup():
                await trio.sleep(needs)
                done.set()

    async with running(workflow, plugins=[tidy], child=chain(node("a", tidy))) as run:
        for mode in modes:
            await run.send(StopWorkflow(StopMode(mode)))
        end = await run.end()
    assert (end.status, done.is_set(), end.time) == ("STOPPED", tidied, time)


@every_mode
async def test_a_queued_run_is_stopped_without_ever_starting(virtual_clock, mode):
    async with running(chain(approval()), settings={"execution.max-concurrent": 1}) as first:
        queued = await first.rig.start()
        await queued.send(StopWorkflow(mode))
        end = await queued.look()
        assert (end.status, end.counts("in")[1]) == ("STOPPED", 0)
        assert (await first.look()).status == "RUNNING"


@pytest.mark.parametrize("command", [PauseWorkflow(), ResumeWorkflow()], ids=str)
async def test_a_run_that_is_draining_cannot_be_paused_or_resumed(virtual_clock, command):
    async with running(over_items(work(seconds=5))) as run:
        await run.send(StopWorkflow())
        with pytest.raises(yukta.Conflict, match="stopping"):
            await run.send(command)


async def test_a_failure_during_a_drain_is_not_hidden(virtual_clock):
    async with running(over_items(work(seconds=1, failOn=[2]))) as run:
        await run.send(StopWorkflow())
        end = await run.end()
    assert (end.status, end.status_of("a")) == ("STOPPED", "FAILURE")
    assert end.error == "Node a: OSError: no 2"


@pytest.mark.parametrize(("immediate", "passed"), [(False, [1, 2, 3]), (True, [])])
async def test_stopping_a_node_leaves_other_branches_running(virtual_clock, immediate, passed):
    nodes = [work(seconds=1), sink(), work("b", seconds=5), sink("other")]
    async with running(branching(nodes, "each a", "a out", "each b", "b other")) as run:
        await run.send(StopNode("a", immediate))
        end = await run.end()
    assert (end.calls.payloads("out"), end.calls.payloads("other")) == (passed, [1, 2, 3])
    assert (end.status, end.status_of("a")) == ("SUCCESS", "STOPPED")
    assert end.status_of("out") == ("SUCCESS" if passed else "SKIPPED")


@pytest.mark.parametrize("node_id", ["in", "a", "out"])
@pytest.mark.parametrize("immediate", [False, True])
async def test_stopping_any_node_of_an_endless_line_ends_its_run(virtual_clock, node_id, immediate):
    async with running(line(ticks(), work(), sink())) as run:
        await run.send(StopNode(node_id, immediate))
        end = await run.end()
    assert (end.status_of(node_id), end.results, end.time) == ("STOPPED", [1], 0)


async def test_a_node_that_is_slow_to_drain_is_cancelled_at_the_deadline(virtual_clock):
    async with running(over_items(work(seconds=20)), items(5)) as run:
        await run.send(StopNode("a"))
        end = await run.end()
    assert (end.status_of("a"), end.results, end.time) == ("STOPPED", [1], 30)


async def test_a_stopped_parent_does_not_fail_a_strict_join(virtual_clock):
    workflow = graph([ticks(), ticks("other", count=3), sink()], "in out", "other out")
    async with running(workflow) as run:
        await run.send(StopNode("in"))
        end = await run.end()
    assert (end.status, sorted(end.results)) == ("SUCCESS", [1, 1, 2, 3])
