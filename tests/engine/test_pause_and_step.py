import pytest
import trio

import yukta
from tests.engine.rig import (
    HOUR,
    branching,
    items,
    over_items,
    rigged,
    running,
    sink,
    ticks,
    work,
)
from tests.support.workflows import line, node
from yukta.commands import (
    ClearBreakpoint,
    DisableStepMode,
    EnableStepMode,
    PauseNode,
    PauseWorkflow,
    ResumeNode,
    ResumeWorkflow,
    SetBreakpoint,
    SkipNode,
    StepNode,
)

# Every way in which the engine drives a node. Each passes its messages on unchanged.
KINDS = {
    "inline": node("a", "FILTER", condition="true"),
    "one by one": work(),
    "concurrent": work(concurrency=4),
    "stream": node("a", "RELAY"),
}
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def late(*nodes, count=6):
    """The items reach these nodes in one batch, a second after the start."""
    workflow = over_items(*nodes)
    workflow["nodes"].append(node("gate", "DELAY", delayMs=1000))
    workflow["edges"][0]["source"] = "gate"
    workflow["edges"].append({"source": "in", "target": "gate"})
    return running(workflow, items(count))


async def test_a_pause_lets_the_call_in_flight_finish_and_begins_no_other(virtual_clock):
    async with running(over_items(work(seconds=10))) as run:
        await run.send(PauseWorkflow())
        held = await run.look(after=HOUR)
        assert (held.status, held.snapshot.control_state) == ("RUNNING", "PAUSED")
        assert (held.calls.payloads("a"), held.counts("a")[1], held.results) == ([1], 1, [])
        await run.send(ResumeWorkflow())
        end = await run.end()
        assert (end.results, end.snapshot.control_state) == ([1, 2, 3], "RESUMED")


async def test_a_paused_node_holds_up_no_other_branch(virtual_clock):
    nodes = [work(seconds=1), sink(), work("b", seconds=1), sink("other")]
    async with running(branching(nodes, "each a", "a out", "each b", "b other")) as run:
        await run.send(PauseNode("a"))
        held = await run.look(after=HOUR)
        assert (held.calls.payloads("out"), held.calls.payloads("other")) == ([1], [1, 2, 3])
        assert held.snapshot.task("a").metadata["paused"] is True


async def test_resuming_a_run_leaves_a_paused_node_paused(virtual_clock):
    async with late(work()) as run:
        for command in (PauseNode("a"), PauseWorkflow(), ResumeWorkflow()):
            await run.send(command)
        assert (await run.look(after=HOUR)).results == []


async def test_no_retry_fires_during_a_pause(virtual_clock):
    flaky = work(failOn=[1], times=1, engine={"retry": {"backoffMs": 5000}})
    async with running(over_items(flaky)) as run:
        await run.send(PauseWorkflow())
        assert len((await run.look(after=HOUR)).calls) == 1
        await run.send(ResumeWorkflow())
        assert (await run.end()).results == [1, 2, 3]


async def test_a_pause_holds_a_generator_between_two_outputs(virtual_clock):
    async with running(line(ticks(count=5), sink())) as run:
        await run.send(PauseNode("in"))
        assert (await run.look(after=HOUR)).results == [1]
        await run.send(StepNode("in", 2))
        assert (await run.look(after=HOUR)).results == [1, 2, 3]
        await run.send(ResumeNode("in"))
        assert (await run.end()).results == [1, 2, 3, 4, 5]


@every_kind
@pytest.mark.parametrize("hold", [PauseNode("a"), EnableStepMode("a"), None], ids=str)
async def test_a_step_lets_exactly_that_many_through(virtual_clock, kind, hold):
    async with late(kind) as run:
        if hold:
            await run.send(hold)
            assert (await run.look(after=HOUR)).results == []
        await run.send(StepNode("a"))
        await run.send(StepNode("a", 2))
        assert (await run.look(after=HOUR)).results == [1, 2, 3]
        await run.send(ResumeNode("a"))
        assert (await run.end()).results == [1, 2, 3, 4, 5, 6]


@every_kind
async def test_one_node_of_a_paused_run_can_be_stepped(virtual_clock, kind):
    async with late(kind) as run:
        await run.send(PauseNode("a"))
        await trio.sleep(2)
        for command in (PauseWorkflow(), ResumeNode("a"), StepNode("a", 2), StepNode("out")):
            await run.send(command)
        held = await run.look(after=HOUR)
        assert (held.counts("a")[1], held.results) == (2, [1])
        await run.send(ResumeWorkflow())
        assert (await run.end()).results == [1, 2, 3, 4, 5, 6]


async def test_a_step_during_a_back_off_moves_the_node_on(virtual_clock):
    flaky = work(failOn=[1], times=1, engine={"retry": {"backoffMs": 5000}})
    async with running(over_items(flaky)) as run:
        await run.send(StepNode("a"))
        assert (await run.look(after=HOUR)).results == [1]


async def test_a_step_moves_on_a_node_that_was_paused_amid_its_output(virtual_clock):
    @yukta.processor("TWICE", effect="none")
    async def twice(message, options, context):
        yield message.payload
        await trio.sleep(1)
        yield -message.payload

    async with running(over_items(node("a", twice)), plugins=[twice]) as run:
        await run.send(PauseNode("a"))
        assert (await run.look(after=HOUR)).results == [1]
        await run.send(StepNode("a"))
        assert (await run.look(after=HOUR)).results == [1, -1]


async def test_leaving_step_mode_releases_the_node_and_forgets_unused_steps(virtual_clock):
    async with running(line(ticks(count=9, seconds=10), work(), sink())) as run:
        for command in (EnableStepMode("a"), StepNode("a", 5), DisableStepMode("a")):
            await run.send(command)
        assert (await run.look(after=15)).results == [1, 2]
        await run.send(EnableStepMode("a"))
        assert (await run.look(after=HOUR)).results == [1, 2]


@every_kind
async def test_a_breakpoint_holds_before_its_first_match_and_fires_once(virtual_clock, kind):
    async with late(kind) as run:
        await run.send(SetBreakpoint("a", "payload", "3"))
        held = await run.look(after=HOUR)
        assert (held.results, held.snapshot.control_state) == ([1, 2], "NODE_PAUSED")
        await run.send(StepNode("a"))
        assert (await run.look(after=HOUR)).results == [1, 2, 3]
        await run.send(ResumeNode("a"))
        assert (await run.end()).results == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("field", "equals"),
    [("payload.a.b", "true"), ("payload.name", "x y"), ("metadata.my.key", "2")],
)
async def test_a_breakpoint_compares_a_field_as_text(virtual_clock, field, equals):
    @yukta.trigger("THREE", effect="none")
    async def three(options, context):
        await trio.sleep(1)
        yield "no such field"
        yield yukta.Output({"a": {"b": True}, "name": "x y"}, metadata={"my.key": 2})

    async with running(line(node("in", three), sink()), plugins=[three]) as run:
        await run.send(SetBreakpoint("out", field, equals))
        assert (await run.look(after=HOUR)).results == ["no such field"]


async def test_a_breakpoint_on_a_trigger_holds_its_output(virtual_clock):
    async with running(line(ticks(), sink())) as run:
        await run.send(SetBreakpoint("in", "payload", "4"))
        assert (await run.look(after=HOUR)).results == [1, 2, 3]


async def test_a_cleared_breakpoint_holds_nothing(virtual_clock):
    async with late(work()) as run:
        await run.send(SetBreakpoint("a", "payload", "3"))
        await run.send(ClearBreakpoint("a"))
        assert len((await run.end()).results) == 6


@pytest.mark.parametrize(
    "kind",
    [
        node("a", "FILTER", condition="false"),
        work(failOn=[1]),
        work(failOn=[1], concurrency=4),
        node("a", "AGGREGATE", size=100),
    ],
    ids=KINDS,
)
async def test_a_skipped_node_passes_its_input_on_untouched(virtual_clock, kind):
    async with late(kind, count=3) as run:
        await run.send(SkipNode("a"))
        end = await run.end()
    assert (end.status, end.status_of("a"), end.results) == ("SUCCESS", "SKIPPED", [1, 2, 3])


async def test_a_skip_starts_and_ends_between_two_messages(virtual_clock):
    async with running(line(ticks(count=5, seconds=10), work(seconds=1), sink())) as run:
        await run.send(SkipNode("a"))
        await trio.sleep(25)
        await run.send(SkipNode("a", skip=False))
        end = await run.end()
    assert (end.calls.payloads("a"), end.results) == ([1, 4, 5], [1, 2, 3, 4, 5])
    assert end.status_of("a") == "SUCCESS"


async def test_a_pause_and_a_breakpoint_outlast_the_engine(virtual_clock, tmp_path):
    workflow = over_items(work(seconds=5, timeoutSeconds=10), timeoutSeconds=60)
    async with running(workflow, items(4), data_dir=tmp_path) as run:
        await run.send(SetBreakpoint("a", "payload", "4"))
        await run.send(PauseWorkflow())
    await trio.sleep(HOUR)
    async with rigged(data_dir=tmp_path) as rig:
        run = rig.adopt(run)
        held = await run.look(after=HOUR)
        assert (held.status, held.snapshot.control_state, held.calls) == ("RUNNING", "PAUSED", [])
        await run.send(ResumeWorkflow())
        assert (await run.look(after=HOUR)).results == [1, 2, 3]
        await run.send(ResumeNode("a"))
        assert ((await run.end()).status, rig.calls.payloads("a")) == ("SUCCESS", [2, 3, 4])
