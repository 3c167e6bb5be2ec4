"""Each test crashes one workflow at commit 1, 2, 3... The harness compares every recovery."""

import random
import time
from collections import Counter

import attrs
import pytest
import trio

import yukta
from tests.support.crashes import Crashes, Cut, World, approve_all, without
from tests.support.http_mock import Answer, HttpMock
from tests.support.workflows import SESSION, chain, each, graph, line, node, session

LOST = (False,)  # Only crashes in which the commit is lost: the world has then seen the most.
world = World()


@attrs.frozen
class CallOptions:
    effect: str = "once"
    width: int = 1
    fails: int = 0  # So many attempts fail, for each odd payload.


async def _call(message, options, context):
    n = message.payload if isinstance(message.payload, int) else 0
    await world.call(context, message.payload, options.effect, seconds=0.01 * (3 - n % 3))
    if n % 2 and context.attempt <= options.fails:
        raise OSError("busy")
    return yukta.KEEP


_TRAITS = {"options": CallOptions, "effect": lambda o: o.effect, "concurrency": lambda o: o.width}
call = yukta.processor("CALL", **_TRAITS)(_call)
unordered = yukta.processor("UNORDERED", ordered=False, **_TRAITS)(_call)
sink = yukta.terminal("SINK", **_TRAITS)(_call)


@yukta.processor("STEPS", effect="none")
async def steps(message, options, context):
    draw = await context.step("draw", _draw, "none")
    await context.step("read", lambda inner: world.call(inner, "read", "repeatable"), "repeatable")
    await context.sleep(0.5)
    seen = [
        await context.step("write", lambda inner, n=n: world.call(inner, {"n": n, "draw": draw}))
        for n in range(2)
    ]
    return [write["draw"] == draw for write in seen]


async def _draw(context):
    return random.random()


@yukta.processor("SUM", effect="none")
def total(message, options, context):
    return sum(message.payload["items"])


@yukta.processor("TALLY", effect="none")
def tally(message, options, context):
    context.state["seen"] = context.state.get("seen", 0) + 1
    return context.state["seen"]


@yukta.processor("UNWRAP", effect="none")
def unwrap(message, options, context):
    return message.payload["results"][0]["input"]


PLUGINS = [call, unordered, sink, steps, total, tally, unwrap]
RETRY = {"retry": {"maxAttempts": 3, "backoffMs": 50}}


def items(count):
    return {"items": list(range(count))}


def crashes(folder, workflow, payload=None, plugins=(), **more):
    return Crashes(folder, workflow, payload, plugins=[*PLUGINS, *plugins], world=world, **more)


def in_any_order(value):
    return sorted(value, key=repr) if isinstance(value, list) else value


def big(folder, **more):
    """Fan-out, join, split, aggregate, retries, a child run, an approval and every effect."""
    nodes = [
        node("in", "API_TRIGGER"),
        each(),
        node("get", call, effect="repeatable", width=2),
        node("post", call, fails=1, width=2, engine=RETRY),
        node("join", "AGGREGATE", size=100),
        node("sum", total),
        node("approve", "WAIT_FOR_SIGNAL", signal="go"),
        node("child", "SUB_WORKFLOW", workflowId="inner"),
        node("unwrap", unwrap),
        node("out", sink),
    ]
    edges = ["in each", "each get", "each post", "get join", "post join", "join sum"]
    edges += ["sum approve", "approve child", "child unwrap", "unwrap out"]
    inner = chain(node("read", call, effect="repeatable"), node("write", call))
    return crashes(folder, graph(nodes, *edges), items(3), attend=approve_all, inner=inner, **more)


def doubted_nodes(trials):
    return {d.node_id for trial in trials for listed in trial.doubts.values() for d in listed}


async def test_a_merge_an_aggregate_and_a_post_repeat_no_recorded_call(tmp_path):
    def receive(request):
        world.note(request.headers["Idempotency-Key"], request.json)
        return Answer(body={"count": request.json["count"]})

    with HttpMock() as mock:
        mock.on("/", receive)
        post = node("post", "HTTP_REQUEST", url=mock.url(), method="POST", body="${payload}")
        nodes = [node("in", "API_TRIGGER"), each("a"), each("b"), post]
        nodes += [node("batch", "AGGREGATE", size=2), node("out", "CONSOLE_TERMINAL")]
        workflow = graph(nodes, "in a", "in b", "a batch", "b batch", "batch post", "post out")
        rig = crashes(tmp_path, workflow, items(4), shape=without("headers"), fine=True)
        trials = await rig.everywhere()
    assert len(trials[0].calls) == 4
    assert doubted_nodes(trials) == {"post"}


async def test_each_of_many_branches_has_its_intent_stored(virtual_clock, tmp_path):
    names = [f"post{n}" for n in range(8)]
    nodes = [node("in", "API_TRIGGER"), node("out", "CONSOLE_TERMINAL")]
    nodes += [node(name, call) for name in names]
    edges = [edge for name in names for edge in (f"in {name}", f"{name} out")]
    trials = await crashes(tmp_path, graph(nodes, *edges)).everywhere()
    assert doubted_nodes(trials) == set(names)


async def test_a_node_that_acts_and_remembers_goes_on_from_its_memory(virtual_clock, tmp_path):
    @yukta.processor("NUMBER")
    async def number(message, options, context):
        context.state["last"] = context.state.get("last", 0) + 1
        return await world.call(context, context.state["last"])

    rig = crashes(tmp_path, chain(each(), node("number", number)), items(3), [number])
    trials = await rig.everywhere()
    assert (trials[0].outcome.results, doubted_nodes(trials)) == ([1, 2, 3], {"number"})


async def test_a_workflow_with_everything_in_it_ends_the_same(virtual_clock, tmp_path):
    trials = await big(tmp_path, fine=True).everywhere()
    assert (trials[0].outcome.status, trials[0].outcome.results) == ("SUCCESS", [6])
    assert {"post"} < doubted_nodes(trials) <= {"post", "write", "out"}
    assert any(len(trial.execution_ids) == 1 for trial in trials[1:])


async def test_it_ends_the_same_on_postgresql(virtual_clock, tmp_path, database_url):
    trials = await big(tmp_path, settings={"database-url": database_url}).everywhere(LOST)
    assert "post" in doubted_nodes(trials)


@pytest.mark.parametrize("second", [1, 2, 3])
async def test_a_crash_during_recovery_is_recovered_too(virtual_clock, tmp_path, second):
    trials = await big(tmp_path).everywhere(LOST, then=[Cut(second, lands=second % 2 == 0)])
    assert any(trial.crashes == 2 and len(trial.execution_ids) > 1 for trial in trials)


async def test_a_run_that_crashes_again_and_again_still_ends(virtual_clock, tmp_path):
    dice = random.Random(7)
    cuts = [Cut(dice.randint(1, 4), dice.random() < 0.5) for _ in range(40)]
    assert (await big(tmp_path).trial(*cuts)).crashes > 5


@pytest.mark.parametrize("mode", ["manual", "always"])
async def test_the_other_recovery_modes_end_the_same(virtual_clock, tmp_path, mode):
    trials = await big(tmp_path, settings={"recovery.mode": mode}).everywhere(LOST)
    continued = [len(trial.execution_ids) > 1 for trial in trials[3:]]  # 2 is the start.
    assert continued == [mode == "manual"] * len(continued)
    assert {"post"} < doubted_nodes(trials) <= {"post", "write", "out"}


@pytest.mark.parametrize("kind", [call, unordered], ids=lambda kind: kind.name)
async def test_calls_in_doubt_never_outnumber_the_concurrency(virtual_clock, tmp_path, kind):
    workflow = chain(each(), node("post", kind, width=3, fails=2, engine=RETRY))
    shape = in_any_order if kind is unordered else without()
    trials = await crashes(tmp_path, workflow, items(6), shape=shape).everywhere(LOST)
    assert max(len(listed) for trial in trials for listed in trial.doubts.values()) == 3


async def test_steps_keep_their_values_and_only_a_once_step_is_in_doubt(virtual_clock, tmp_path):
    workflow = chain(each(), node("steps", steps))
    trials = await crashes(tmp_path, workflow, items(2), shape=without("draw")).everywhere()
    assert trials[0].outcome.results == [[True, True]] * 2
    for trial in trials:
        writes = {made.key for made in trial.calls if made.effect == "once"}
        assert {d.call_key for listed in trial.doubts.values() for d in listed} <= writes


async def test_a_random_or_clock_value_that_a_call_used_stays(virtual_clock, tmp_path):
    @yukta.processor("DICE", effect="none")
    def dice(message, options, context):
        return {**message.payload, "dice": random.random(), "clock": time.perf_counter_ns()}

    stamp = node("stamp", "MAPPER", mode="PROJECTION", mapping={"id": "#uuid()", "at": "#now()"})
    workflow = chain(each(), stamp, node("dice", dice), node("get", call, effect="repeatable"))
    shape = without("id", "at", "dice", "clock")
    rig = crashes(tmp_path, workflow, items(6), [dice], shape=shape, fine=True)
    trials = await rig.everywhere(LOST)
    assert any(trial.repeats for trial in trials)
    for trial in trials:
        assert trial.outcome.results == [*{c.key: c.what[1] for c in trial.calls}.values()]


async def test_a_nodes_memory_stays_in_step_with_its_input(virtual_clock, tmp_path):
    nodes = [each(), node("get", call, effect="repeatable"), node("tally", tally)]
    workflow = chain(*nodes, node("batch", "AGGREGATE", size=3), node("post", call))
    trials = await crashes(tmp_path, workflow, items(5), fine=True).everywhere(LOST)
    assert [batch["items"] for batch in trials[0].outcome.results] == [[1, 2, 3], [4, 5]]


async def test_a_timed_batch_keeps_its_due_time(virtual_clock, tmp_path):
    batch = node("batch", "AGGREGATE", size=100, timeoutMs=2500)
    workflow = chain(each(), node("slow", "DELAY", delayMs=1000), batch, node("post", call))
    trials = await crashes(tmp_path, workflow, items(5)).everywhere(LOST)
    assert [batch["items"] for batch in trials[0].outcome.results] == [[0, 1, 2], [3, 4]]


@pytest.mark.parametrize("cursors", [True, False])
async def test_a_streaming_source_neither_skips_nor_doubles(virtual_clock, tmp_path, cursors):
    reads = []

    @yukta.trigger("PAGES", effect="repeatable")
    async def pages(options, context):
        for page in range(context.cursor or 0, 4):
            reads.append(page)
            await trio.sleep(0.1)
            rows = range(300 * page, 300 * page + 300)
            yield yukta.Many(rows, cursor=page + 1 if cursors else None)

    def count_reads():
        most.append(len(reads))
        reads.clear()

    most = []
    batch = node("batch", "AGGREGATE", size=500)
    workflow = line(node("in", pages), batch, node("sum", total), node("out", sink))
    rig = crashes(tmp_path, workflow, None, [pages], observe=count_reads, fine=True)
    trials = await rig.everywhere(LOST)
    assert sum(trials[0].outcome.results) == sum(range(1200))
    assert max(most) <= 6 if cursors else max(most) == 8


@pytest.mark.parametrize("effect", ["none", "repeatable", "once"])
async def test_a_generator_in_the_middle_emits_each_message_once(virtual_clock, tmp_path, effect):
    @yukta.processor("SPRAY", effect=effect, concurrency=2)
    async def spray(message, options, context):
        if effect != "none":
            world.note(context.call_key, message.payload, effect)
        for n in range(3):
            await trio.sleep(0.02 - 0.01 * message.payload)
            yield 10 * message.payload + n

    workflow = chain(each(), node("spray", spray), node("post", call))
    trials = await crashes(tmp_path, workflow, items(2), [spray]).everywhere(LOST)
    assert trials[0].outcome.results == [0, 1, 2, 10, 11, 12]


async def test_spilled_output_leaves_whole_and_only_once(virtual_clock, tmp_path):
    @yukta.processor("FLOOD", concurrency=2)
    async def flood(message, options, context):
        world.note(context.call_key, message.payload, attempt=context.attempt)
        for page in range(3):
            yield yukta.Many([1000 * context.attempt + page] * 300)
            await trio.sleep(0.1)
        if context.attempt == 1 and message.payload == 0:
            raise OSError("cut short")

    nodes = [node("flood", flood, engine=RETRY), node("batch", "AGGREGATE", size=900)]
    workflow = chain(each(), *nodes, node("sum", total), node("post", call))
    trials = await crashes(tmp_path, workflow, items(2), [flood], fine=True).everywhere(LOST)
    assert trials[0].outcome.results == [300 * 6003, 300 * 3003]


async def test_dead_letters_and_a_failure_budget_are_counted_once(virtual_clock, tmp_path):
    policy = {"onError": "ROUTE", "failureBudget": {"maxFailures": 2, "windowMs": 60_000}}
    nodes = [node("in", "API_TRIGGER"), each(), node("post", call, fails=9, engine=policy)]
    nodes += [node("out", "CONSOLE_TERMINAL"), node("dead", sink)]
    workflow = graph(nodes, "in each", "each post", "post out", "post dead error")
    trials = await crashes(tmp_path, workflow, items(5), shape=in_any_order).everywhere(LOST)
    assert Counter(made.what[0] for made in trials[0].calls) == {"post": 5, "dead": 2}


async def test_a_run_that_fails_fails_the_same_way(virtual_clock, tmp_path):
    workflow = chain(each(), node("post", call, fails=9, engine=RETRY))
    trials = await crashes(tmp_path, workflow, items(3), fine=True).everywhere(LOST)
    assert (trials[0].outcome.error, trials[0].outcome.results) == ("Node post: OSError: busy", [0])


async def test_children_side_by_side_and_their_children_recover_as_one(virtual_clock, tmp_path):
    workflows = {
        "middle": chain(node("down", "SUB_WORKFLOW", workflowId="leaf")),
        "leaf": chain(node("write", call), node("approve", "WAIT_FOR_SIGNAL", signal="go")),
    }
    workflow = chain(each(), node("child", "SUB_WORKFLOW", workflowId="middle", concurrency=2))
    more = {"attend": approve_all, **workflows}
    rig = crashes(tmp_path, workflow, items(3), **more)
    trials = await rig.everywhere(LOST) + await rig.everywhere(LOST, then=[Cut(4)])
    assert (trials[0].outcome.status, doubted_nodes(trials)) == ("SUCCESS", {"write"})


async def test_a_short_run_that_never_waits_takes_one_commit(tmp_path):
    mappers = [node(f"m{n}", "MAPPER", mode="PROJECTION", mapping={"n": "1"}) for n in range(5)]
    async with yukta.open_engine(tmp_path) as engine:
        await engine.apply(session(chain(*mappers)))
        before = engine.store.pending.number
        for _ in range(20):
            assert (await (await engine.start(SESSION, "main")).wait()).results == [{"n": 1}]
        assert engine.store.pending.number == before + 20
