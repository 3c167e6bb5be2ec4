import math
from contextlib import asynccontextmanager, suppress

import pytest
import trio

import yukta
from tests.engine.rig import (
    HOUR,
    branching,
    finished,
    items,
    over_items,
    rigged,
    running,
    sink,
    taking,
    ticks,
    work,
)
from tests.support.workflows import chain, line, node
from yukta import StopMode
from yukta.commands import PauseWorkflow, ResumeWorkflow, RetryNode, SignalNode, StopWorkflow

LENIENT = {"trigger": "ALL_DONE"}


def two_steps(made, second):
    """A node type whose steps are called `first` and `second`; `made` gets their calls."""

    @yukta.processor("STEPS", effect="none")
    async def plugin(message, options, context):
        async def step(name, action):
            async def call(inner):
                made.append((name, inner.call_key))
                await action(context)
                return len(made)

            return await context.step(name, call)

        return [await step("first", taking(1)), await step("second", second)]

    return plugin


async def fail_at_first(context):
    if context.attempt == 1:
        raise OSError


@yukta.processor("TOTAL", effect="none")
async def total(message, options, context):
    await context.sleep(10)
    context.state["sum"] = context.state.get("sum", 0) + message.payload
    return context.state["sum"]


@yukta.stream_processor("STREAM_TOTAL")
async def stream_total(stream, options, context):
    async for message in stream:
        context.state["sum"] = context.state.get("sum", 0) + message.payload
    stream.emit(context.state["sum"])


async def test_a_retry_repeats_only_the_step_that_failed_under_its_key(virtual_clock):
    plugin = two_steps(made := [], fail_at_first)
    end = await finished(chain(node("a", plugin, engine={"retry": {}})), plugins=[plugin])
    assert ([name for name, _ in made], end.results) == (["first", "second", "second"], [[1, 3]])
    assert made[0][1] != made[1][1] == made[2][1]


async def test_retrying_a_node_repeats_only_the_step_that_failed(virtual_clock):
    plugin = two_steps(made := [], fail_at_first)
    async with running(chain(node("a", plugin)), plugins=[plugin]) as run:
        await run.end()
        assert (await (await run.send(RetryNode("a"))).end()).results == [[1, 3]]
    assert len(made) == 3


async def test_only_the_step_that_a_stop_cuts_off_is_in_doubt(virtual_clock):
    plugin = two_steps(made := [], taking(20))
    async with running(chain(node("a", plugin)), plugins=[plugin]) as run:
        await trio.sleep(5)
        await run.send(StopWorkflow(StopMode.CANCEL))
        assert [doubt.call_key for doubt in (await run.end()).snapshot.in_doubt] == [made[1][1]]


async def test_a_pause_and_a_shutdown_hold_a_call_between_two_steps(virtual_clock, tmp_path):
    plugin = two_steps(made := [], taking(1))
    async with running(chain(node("a", plugin)), plugins=[plugin], data_dir=tmp_path) as run:
        await run.send(PauseWorkflow())
        await trio.sleep(HOUR)
    assert len(made) == 1
    async with rigged(plugins=[plugin], data_dir=tmp_path) as rig:
        assert (await (await rig.adopt(run).send(ResumeWorkflow())).end()).results == [[1, 2]]


async def test_a_drain_drops_a_message_that_sleeps_in_several_tasks(virtual_clock):
    @yukta.processor("SLEEPERS", effect="none")
    async def sleepers(message, options, context):
        async with trio.open_nursery() as nursery:
            for name in "xy":
                nursery.start_soon(context.sleep, HOUR, name)

    async with running(chain(node("a", sleepers)), plugins=[sleepers]) as run:
        await run.send(StopWorkflow())
        end = await run.end()
    assert (end.status, end.time, end.counts("a")) == ("STOPPED", 0, (1, 0, 1, 0))


@pytest.mark.parametrize(
    ("workflow", "results"),
    [
        (over_items(node("a", total)), [1, 3, 6]),
        (over_items(node("late", "DELAY", delayMs=10_000), node("a", stream_total)), [6]),
    ],
    ids=["per message", "stream"],
)
async def test_state_counts_each_message_once_across_a_reopening(
    virtual_clock, tmp_path, workflow, results
):
    setup = {"plugins": [total, stream_total], "data_dir": tmp_path}
    async with running(workflow, **setup) as run:
        await trio.sleep(25)
    async with rigged(**setup) as rig:
        assert (await rig.adopt(run).end()).results == results
        assert (await (await rig.start()).end()).results == results


async def test_a_failed_attempt_leaves_no_mark_on_the_state(virtual_clock):
    @yukta.processor("COUNT", effect="none")
    async def count(message, options, context):
        context.state["seen"] = context.state.get("seen", 0) + 1
        await fail_at_first(context)
        return context.state["seen"]

    end = await finished(over_items(node("a", count, engine={"retry": {}})), plugins=[count])
    assert end.results == [1, 2, 3]


async def test_a_failed_attempt_of_a_plain_function_leaves_no_mark_either(virtual_clock):
    @yukta.processor("COUNT", effect="none")
    def count(message, options, context):
        context.state["seen"] = context.state.get("seen", 0) + 1
        if message.payload == 2 and context.attempt == 1:
            raise OSError
        return context.state["seen"]

    end = await finished(over_items(node("a", count, engine={"retry": {}})), plugins=[count])
    assert end.results == [1, 2, 3]


async def test_state_that_is_not_json_ends_its_node_with_the_reason(virtual_clock):
    @yukta.processor("ODD", effect="none")
    def odd(message, options, context):
        context.state["lock"] = object()

    end = await finished(chain(node("a", odd)), plugins=[odd])
    assert end.status_of("a") in ("FAILURE", "ERROR")
    assert "context.state" in end.error


async def test_a_stream_can_wait_for_a_message_until_a_time(virtual_clock):
    @yukta.stream_processor("WATCHDOG")
    async def watchdog(stream, options, context):
        with suppress(EOFError):
            while True:
                message = await stream.receive(until=yukta.model.now() + 60)
                stream.emit("quiet" if message is None else message.payload)

    workflow = line(ticks(count=2, seconds=100), node("a", watchdog), sink())
    assert (await finished(workflow, plugins=[watchdog])).results == [1, "quiet", 2, "quiet"]


async def test_a_stream_that_returns_early_ends_an_endless_source(virtual_clock):
    @yukta.stream_processor("FIRST")
    async def first(stream, options, context):
        stream.emit(yukta.KEEP, await stream.receive())

    end = await finished(line(ticks(), node("a", first), sink()), plugins=[first])
    assert (end.status, end.results, end.status_of("in")) == ("SUCCESS", [1], "CANCELLED")


async def test_a_stream_gives_no_total_of_an_input_that_failed(virtual_clock):
    workflow = over_items(work("b", failOn=[3], times=1), node("a", stream_total))
    async with running(workflow, plugins=[stream_total]) as run:
        end = await run.end()
        assert (end.status_of("a"), end.results) == ("UPSTREAM_FAILED", [])
        assert (await (await run.send(RetryNode("b"))).end()).results == [6]


@pytest.mark.parametrize(
    ("error", "status"), [(OSError, "SUCCESS"), (SystemExit, "SUCCESS"), (yukta.Fatal, "FAILURE")]
)
async def test_a_stream_fails_as_any_other_node_does(virtual_clock, error, status):
    @yukta.stream_processor("BROKEN")
    async def broken(stream, options, context):
        raise error("no")

    workflow = branching([node("a", broken), sink(engine=LENIENT)], "each a", "each out", "a out")
    end = await finished(workflow, plugins=[broken])
    assert (end.status, end.status_of("a")) == (status, "FAILURE")


async def test_what_a_stream_emitted_before_the_message_it_failed_on_goes_out(virtual_clock):
    @yukta.stream_processor("INVERT")
    async def invert(stream, options, context):
        async for message in stream:
            stream.emit(6 / (3 - message.payload), message)

    end = await finished(over_items(node("a", invert)), plugins=[invert])
    assert (end.status, end.results) == ("FAILURE", [3, 6])


async def test_a_stream_that_hangs_on_a_message_times_out(virtual_clock):
    @yukta.stream_processor("STUCK")
    async def stuck(stream, options, context):
        await stream.receive()
        await trio.sleep_forever()

    end = await finished(chain(node("a", stuck)), plugins=[stuck])
    assert (end.status, end.time) == ("TIMED_OUT", 30)


async def test_a_generator_goes_on_from_its_cursor_after_a_reopening(virtual_clock, tmp_path):
    fetched = []

    @yukta.trigger("PAGES", effect="repeatable")
    async def pages(options, context):
        for page in range(context.cursor or 0, 4):
            fetched.append(page)
            yield yukta.Many([f"{page}a", f"{page}b"], cursor=page + 1)
            await context.sleep(10)

    setup = {"plugins": [pages], "data_dir": tmp_path}
    async with running(line(node("in", pages), sink()), **setup) as run:
        await trio.sleep(15)
    async with rigged(**setup) as rig:
        end = await rig.adopt(run).end()
    assert (" ".join(end.results), fetched) == ("0a 0b 1a 1b 2a 2b 3a 3b", [0, 1, 2, 3])


@pytest.mark.parametrize("policy", [{}, {"elementTimeoutMs": 5000}], ids=["idle", "element"])
async def test_a_generator_that_times_out_may_clean_up(virtual_clock, policy):
    tidied = trio.Event()

    @yukta.processor("TIDY")
    async def tidy(message, options, context):
        try:
            yield 1
            await trio.sleep_forever()
        finally:
            with context.cleanup():
                await trio.sleep(1)
                tidied.set()

    await finished(chain(node("a", tidy, engine=policy)), plugins=[tidy])
    assert tidied.is_set()


async def test_a_shared_resource_opens_once_and_closes_with_the_engine(virtual_clock):
    story = []

    @asynccontextmanager
    async def pool(settings):
        story.append("opening")
        await trio.sleep(1)
        if len(story) == 1:
            raise OSError("not yet")
        yield "pool"
        story.append("closed")

    @yukta.processor("USE", effect="none", concurrency=3)
    async def use(message, options, context):
        return await context.shared(pool)

    async with rigged(over_items(node("a", use, engine={"retry": {}})), plugins=[use]) as rig:
        for run in [await rig.start(items(3)), await rig.start(items(3))]:
            assert (await run.end()).results == ["pool"] * 3
        assert story == ["opening", "opening"]
    assert story[2:] == ["closed"]


async def test_a_shared_resource_that_breaks_does_not_take_the_engine_down(virtual_clock):
    opened = []

    async def lose_the_connection():
        await trio.sleep(5)
        raise ConnectionResetError

    @asynccontextmanager
    async def connection(settings):
        async with trio.open_nursery() as nursery:
            if not opened:
                nursery.start_soon(lose_the_connection)
            opened.append(1)
            yield len(opened)

    @yukta.processor("USE", effect="none")
    async def use(message, options, context):
        return await context.shared(connection)

    workflow = line(ticks(count=2, seconds=10), node("a", use), sink())
    assert (await finished(workflow, plugins=[use])).results == [1, 2]


async def test_what_a_stream_emits_twice_for_one_message_has_two_call_keys(virtual_clock):
    @yukta.stream_processor("TWICE")
    async def twice(stream, options, context):
        async for message in stream:
            stream.emit(message.payload, message)
            stream.emit(-message.payload, message)

    end = await finished(over_items(node("twice", twice), work()), plugins=[twice])
    assert len({call.key for call in end.calls}) == 6


async def test_an_observer_that_raises_disturbs_no_run(virtual_clock):
    async with rigged(over_items(work())) as rig:
        rig.engine.observers.append(lambda row, event: 1 / 0)
        assert (await (await rig.start()).end()).results == [1, 2, 3]


async def test_a_wait_with_no_time_limit_outlasts_a_reopening(virtual_clock, tmp_path):
    @yukta.processor("CONSULT", effect="none")
    async def ask(message, options, context):
        return (await context.wait_for_signal(yukta.Question("go"), math.inf)).decision

    async with running(chain(node("a", ask)), plugins=[ask], data_dir=tmp_path) as run:
        assert len(await run.waits()) == 1
    async with rigged(plugins=[ask], data_dir=tmp_path) as rig:
        await rig.adopt(run).send(SignalNode("a", "go", "approve"))
        assert (await rig.adopt(run).end()).results == ["approve"]


async def test_a_tally_that_is_not_a_number_is_refused(virtual_clock):
    @yukta.processor("COST", effect="none")
    def cost(message, options, context):
        return context.tally("spent", dollars=math.nan)

    async with running(chain(node("a", cost)), plugins=[cost]) as run:
        assert "context.tally" in (await run.end()).error
        assert len(await run.rig.history()) == 1


async def test_a_replayed_generator_that_yields_before_a_step_keeps_it(virtual_clock, tmp_path):
    paid = []

    @yukta.processor("ORDER", effect="none", concurrency=2)
    async def order(message, options, context):
        async def pay(_):
            paid.append(message.payload)

        yield yukta.Many([message.payload])
        await context.step("pay", pay)
        await context.sleep(10**message.payload)

    setup = {"plugins": [order], "data_dir": tmp_path}
    async with running(over_items(node("a", order)), items(2), **setup) as run:
        await trio.sleep(50)
    async with rigged(**setup) as rig:
        assert (await rig.adopt(run).end()).results == [1, 2]
    assert sorted(paid) == [1, 2]


async def test_states_too_large_to_store_together_end_only_their_run(virtual_clock, monkeypatch):
    monkeypatch.setattr("yukta.store._journal._LONGEST_LINE", 3 * 2**20)
    monkeypatch.setattr("yukta.engine.node._plugin_state._LARGEST", 5 * 2**19)

    @yukta.processor("HOARD", effect="none")
    def hoard(message, options, context):
        context.state["text"] = "x" * 2**21

    end = await finished(chain(node("a", hoard), node("b", hoard)), plugins=[hoard])
    assert "context.state may hold" in end.error


@pytest.mark.parametrize("number", [math.nan, math.inf, -math.inf])
async def test_nan_and_infinity_are_refused_rather_than_made_null(virtual_clock, number):
    @yukta.processor("MEAN", effect="none")
    def mean(message, options, context):
        return {"none": None, "means": (1.5, number)}

    outcome = await finished(chain(node("a", mean)), plugins=[mean])
    assert outcome.error == "Node a: The value is not JSON: it holds NaN or infinity; use None"
    with pytest.raises(yukta.Invalid, match="NaN or infinity"):
        await finished(chain(), {"mean": number})


async def test_emitting_on_a_port_that_was_not_declared_fails_the_message(virtual_clock):
    @yukta.processor("TYPO", effect="none", ports=("default", "other"))
    def typo(message, options, context):
        return yukta.Output(1, port="othre")

    outcome = await finished(chain(node("a", typo)), plugins=[typo])
    assert outcome.error == "Node a: The node has no port 'othre'; its type declares default, other"


async def test_state_cannot_hold_infinity_which_a_restart_would_make_null(virtual_clock):
    @yukta.processor("LOWEST", effect="none")
    def lowest(message, options, context):
        return context.state.setdefault("lowest", math.inf) > 0

    assert "NaN or infinity" in (await finished(chain(node("a", lowest)), plugins=[lowest])).error
