import pytest
import trio

import yukta
from tests.engine.rig import (
    HOUR,
    approval,
    branching,
    child,
    finished,
    items,
    over_items,
    rigged,
    running,
    sink,
    ticks,
    with_dead_letters,
    work,
)
from tests.support.workflows import chain, line, node
from yukta import commands

# Each clock is set to 10 s on a node that hangs: the workflow, the words for it, its option.
CLOCKS = {
    "run deadline": (over_items(work(hangOn=[1]), timeoutSeconds=10), "workflow's timeoutSeconds"),
    "node deadline": (over_items(work(hangOn=[1], engine={"deadlineMs": 10_000})), "deadlineMs"),
    "node idle": (over_items(work(hangOn=[1], timeoutSeconds=10)), "node's timeoutSeconds"),
    "element timeout": (
        over_items(work(hangOn=[1], engine={"elementTimeoutMs": 10_000})),
        "engine.elementTimeoutMs",
    ),
}
PAUSES = {
    "run": (commands.PauseWorkflow(), commands.ResumeWorkflow()),
    "node": (commands.PauseNode("a"), commands.ResumeNode("a")),
}
ONE_SLOT = {"execution.max-concurrent": 1}


@pytest.mark.parametrize("clock", CLOCKS)
async def test_a_timeout_names_its_clock_and_its_option(virtual_clock, clock):
    workflow, option = CLOCKS[clock]
    end = await finished(workflow)
    assert (end.status, end.time) == ("FAILURE" if "element" in clock else "TIMED_OUT", 10)
    assert clock in end.error
    assert option in end.error


@pytest.mark.parametrize("clock", CLOCKS)
async def test_a_call_that_a_clock_cuts_off_is_in_doubt(virtual_clock, clock):
    end = await finished(CLOCKS[clock][0])
    [call] = end.calls
    assert [(d.node_id, d.message_id, d.call_key) for d in end.snapshot.in_doubt] == [
        ("a", call.message.id, call.key)
    ]


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("scope", PAUSES)
async def test_a_pause_stops_a_clock_where_it_stood(virtual_clock, clock, scope):
    pause, resume = PAUSES[scope]
    async with running(CLOCKS[clock][0]) as run:
        await trio.sleep(4)
        await run.send(pause)
        assert (await run.look(after=HOUR)).status == "RUNNING"
        await run.send(resume)
        assert (await run.end()).time == HOUR + 10


@pytest.mark.parametrize("clock", CLOCKS)
async def test_time_in_the_queue_counts_on_no_other_clock(virtual_clock, clock):
    blocker = chain(work(seconds=HOUR, timeoutSeconds=2 * HOUR))
    async with rigged(CLOCKS[clock][0], settings=ONE_SLOT, blocker=blocker) as rig:
        await rig.start(workflow_id="blocker")
        assert (await (await rig.start()).end()).time == HOUR + 10


async def test_the_queue_wait_ends_a_run_that_never_began(virtual_clock):
    settings = {**ONE_SLOT, "execution.queue-timeout": "10s"}
    async with running(over_items(work(seconds=20)), settings=settings) as first:
        end = await (await first.rig.start()).end()
        assert (end.status, end.time, end.counts("each")) == ("TIMED_OUT", 10, (0, 0, 0, 0))
        assert "queue wait" in end.error
        assert "yukta.execution.queue-timeout" in end.error
        assert (await first.end()).status == "SUCCESS"


async def test_a_pause_stops_the_queue_wait(virtual_clock):
    settings = {**ONE_SLOT, "execution.queue-timeout": "10s"}
    async with running(chain(work(seconds=200, timeoutSeconds=HOUR)), settings=settings) as first:
        queued = await first.rig.start()
        await queued.send(commands.PauseWorkflow())
        assert (await queued.look(after=100)).status == "QUEUED"
        await queued.send(commands.ResumeWorkflow())
        assert (await queued.end()).time == 110


@pytest.mark.parametrize(("own", "expected"), [({}, 7), ({"timeoutSeconds": 20}, 20)])
async def test_the_server_sets_a_deadline_for_workflows_without_one(virtual_clock, own, expected):
    settings = {"session.execution-timeout-seconds": 7}
    end = await finished(line(ticks(), sink(), **own), settings=settings)
    assert (end.status, end.time) == ("TIMED_OUT", expected)


async def test_a_node_deadline_runs_from_its_first_input_whatever_it_emits(virtual_clock):
    late = node("late", "DELAY", delayMs=100_000)
    limited = work(seconds=4, engine={"deadlineMs": 10_000})
    end = await finished(chain(late, node("each", "SPLITTER", itemsPath="payload.items"), limited))
    assert (end.status_of("a"), end.results, end.time) == ("TIMED_OUT", [1, 2], 110)


async def test_the_idle_timeout_is_30_seconds_and_every_message_restarts_it(virtual_clock):
    end = await finished(over_items(work(seconds=29, hangOn=[3])))
    assert (end.status, end.results, end.time) == ("TIMED_OUT", [1, 2], 88)


@pytest.mark.parametrize(
    "workflow",
    [
        pytest.param(line(ticks(count=3, seconds=100), work(timeoutSeconds=5), sink()), id="input"),
        pytest.param(over_items(work(timeoutSeconds=5), work("b", seconds=25)), id="back-pressure"),
        pytest.param(over_items(node("a", "DELAY", delayMs=100_000)), id="sleep"),
        pytest.param(
            over_items(
                work(
                    seconds=4,
                    failOn=[2],
                    times=2,
                    timeoutSeconds=5,
                    engine={"retry": {"backoffMs": 4000, "maxBackoffMs": 4000}},
                )
            ),
            id="back-off",
        ),
    ],
)
async def test_waiting_is_not_idleness(virtual_clock, workflow):
    end = await finished(workflow)
    assert (end.status, end.results) == ("SUCCESS", [1, 2, 3])


@yukta.processor("BEATING", effect="none")
async def beating(message, options, context):
    for _ in range(10):
        await trio.sleep(20)
        context.heartbeat()
    return yukta.KEEP


@pytest.mark.parametrize(
    ("policy", "status", "time"),
    [
        ({}, "SUCCESS", 200),
        ({"deadlineMs": 50_000}, "TIMED_OUT", 50),
        ({"elementTimeoutMs": 50_000}, "FAILURE", 50),
    ],
)
async def test_a_heartbeat_restarts_only_the_idle_clock(virtual_clock, policy, status, time):
    end = await finished(chain(node("a", beating, engine=policy)), plugins=[beating])
    assert (end.status, end.time) == (status, time)


async def test_a_silent_trigger_times_out(virtual_clock):
    @yukta.trigger("SILENT", effect="none")
    async def silent(options, context):
        yield 1
        await trio.sleep_forever()

    end = await finished(line(node("in", silent), sink()), plugins=[silent])
    assert (end.status, end.results, end.time) == ("TIMED_OUT", [1], 30)


async def test_each_attempt_gets_its_own_element_timeout(virtual_clock):
    policy = {"elementTimeoutMs": 5000, "retry": {"backoffMs": 0}}
    end = await finished(over_items(work(hangOn=[2], times=2, effect="none", engine=policy)))
    assert (end.status, end.results, end.time) == ("SUCCESS", [1, 2, 3], 10)
    assert end.snapshot.in_doubt == []


@pytest.mark.parametrize(("effect", "kind"), [("once", "InDoubt"), ("repeatable", "TimeoutError")])
async def test_an_element_timeout_is_routed_like_any_failure(virtual_clock, effect, kind):
    policy = {"elementTimeoutMs": 5000, "onError": "ROUTE"}
    end = await finished(with_dead_letters(work(hangOn=[2], effect=effect, engine=policy)))
    assert (end.status, end.calls.payloads("out")) == ("SUCCESS", [1, 3])
    assert [call.message.metadata["failure.exception"] for call in end.calls.to("dead")] == [kind]


async def test_the_deadline_runs_again_once_a_paused_node_has_ended(virtual_clock):
    nodes = [work(seconds=5), sink(), approval("b", timeoutSeconds=HOUR), sink("other")]
    workflow = branching(nodes, "each a", "a out", "each b", "b other", timeoutSeconds=60)
    async with running(workflow, items(1)) as run:
        await run.send(commands.PauseNode("a"))
        end = await run.end()
    assert (end.status_of("a"), end.status, end.time) == ("SUCCESS", "TIMED_OUT", 65)


@pytest.mark.parametrize(
    "limit", [{"timeoutSeconds": 10}, {"engine": {"elementTimeoutMs": 10_000}}], ids=str
)
async def test_a_paused_child_does_not_time_its_parent_out(virtual_clock, limit):
    workflow = chain(child(**limit), timeoutSeconds=10)
    async with running(workflow, child=over_items(work(seconds=1))) as parent:
        [inner] = await parent.rig.history(workflow_id="child")
        await parent.engine.command(inner.execution_id, commands.PauseWorkflow())
        assert (await parent.look(after=HOUR)).status == "RUNNING"
        await parent.engine.command(inner.execution_id, commands.ResumeWorkflow())
        assert (await parent.end()).status == "SUCCESS"


async def test_a_limit_that_is_no_number_fails_only_its_own_run(virtual_clock):
    @yukta.processor("CARELESS")
    async def careless(message, options, context):
        await context.run_child("child", {}, None)

    others = {"careless": chain(node("a", careless)), "child": chain(work(seconds=1))}
    async with rigged(chain(approval()), plugins=[careless], **others) as rig:
        bystander = await rig.start()
        assert (await (await rig.start(None, "careless")).end()).status == "FAILURE"
        assert (await bystander.look(after=1)).status == "RUNNING"


async def test_a_stopped_run_that_cleans_up_past_its_deadline_has_no_error(virtual_clock):
    @yukta.processor("TIDY", effect="none")
    async def tidy(message, options, context):
        try:
            await trio.sleep_forever()
        finally:
            with context.cleanup():
                await trio.sleep(4)

    workflow = chain(node("a", tidy), timeoutSeconds=12)
    async with running(workflow, plugins=[tidy], settings={"stop.drain-timeout": "10s"}) as run:
        await run.send(commands.StopWorkflow(yukta.model.StopMode.DRAIN))
        ended = await run.end()
    assert (ended.status, ended.error, ended.time) == ("STOPPED", None, 14)
