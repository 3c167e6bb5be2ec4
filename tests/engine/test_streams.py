import pytest
import trio

import yukta
from tests.support.workflows import (
    chain,
    each,
    graph,
    line,
    node,
    run,
    settle,
    start,
    statuses,
)

BATCH = 256


@pytest.fixture(params=["in memory", "on disk"])
def data_dir(request, tmp_path):
    return tmp_path if request.param == "on disk" else None


def bump(node_id):
    return node(node_id, "MAPPER", mode="PROJECTION", mapping={"n": "payload.n + 1"})


async def test_a_plugin_runs_between_a_trigger_and_a_terminal(data_dir):
    @yukta.processor("BUMP", effect="once")
    async def plugin(message, options, context):
        return {"n": message.payload["n"] + 1}

    outcome = await run(chain(node("a", plugin)), {"n": 0}, plugins=[plugin], data_dir=data_dir)
    assert (outcome.status, outcome.results) == ("SUCCESS", [{"n": 1}])


async def test_a_graph_of_500_nodes_runs(data_dir):
    workflow = chain(*(bump(f"n{place}") for place in range(498)))
    assert (await run(workflow, {"n": 0}, data_dir=data_dir)).results == [{"n": 498}]


async def test_a_long_stream_arrives_whole_and_in_order(data_dir):
    items = [{"n": n} for n in range(5000)]
    outcome = await run(chain(each(), bump("a"), bump("b")), {"items": items}, data_dir=data_dir)
    assert outcome.results == [{"n": n + 2} for n in range(5000)]


async def test_a_held_sink_stops_the_source_within_one_batch_a_node(virtual_clock, data_dir):
    produced, release = 0, trio.Event()

    @yukta.trigger("COUNT", effect="none")
    def count(options, context):
        nonlocal produced
        for produced in range(1, 10_001):
            yield {"n": produced}

    @yukta.terminal("HELD", effect="none")
    async def held(message, options, context):
        await release.wait()

    workflow = line(node("in", count), bump("a"), bump("b"), node("out", held))
    async with yukta.open_engine(data_dir, plugins=[count, held]) as engine:
        execution = await start(engine, workflow)
        await trio.sleep(10)
        assert 0 < produced <= 4 * BATCH
        release.set()
        assert len((await execution.wait()).results) == 10_000


async def test_nobody_waits_to_fill_a_batch(virtual_clock):
    seen = []

    @yukta.trigger("TICKS", effect="none")
    async def ticks(options, context):
        for n in range(3):
            yield n
            await trio.sleep(10)

    @yukta.terminal("SEEN", effect="none")
    def note_time(message, options, context):
        seen.append(round(trio.current_time()))

    await run(line(node("in", ticks), node("out", note_time)), plugins=[ticks, note_time])
    assert seen == [0, 10, 20]


async def test_copies_that_meet_again_share_an_id_but_not_a_call_key():
    @yukta.processor("KEYS")
    async def keys(message, options, context):
        return {"id": message.id, "key": context.call_key, "history": message.history}

    nodes = [node("in", "API_TRIGGER"), bump("a"), bump("b"), node("join", keys)]
    workflow = graph(
        [*nodes, node("out", "CONSOLE_TERMINAL")], "in a", "in b", "a join", "b join", "join out"
    )
    first, second = (await run(workflow, {"n": 0}, plugins=[keys])).results
    assert first["id"] == second["id"]
    assert first["key"] != second["key"]
    assert sorted([first["history"], second["history"]]) == [["in", "a"], ["in", "b"]]


async def test_a_plugin_that_changes_its_input_disturbs_no_other_branch():
    @yukta.processor("SCRIBBLE", effect="none")
    def scribble(message, options, context):
        message.payload["seen"].append(context.node_id)
        return message.payload

    nodes = [node("in", "API_TRIGGER"), node("a", scribble), node("b", scribble)]
    workflow = graph([*nodes, node("out", "CONSOLE_TERMINAL")], "in a", "in b", "a out", "b out")
    outcome = await run(workflow, {"seen": []}, plugins=[scribble])
    assert sorted(result["seen"] for result in outcome.results) == [["a"], ["b"]]


async def test_a_generator_may_reuse_the_object_that_it_yields():
    @yukta.processor("REUSE", effect="none")
    def reuse(message, options, context):
        row = {}
        for row["n"] in range(3):
            yield row

    outcome = await run(chain(node("a", reuse)), plugins=[reuse])
    assert outcome.results == [{"n": 0}, {"n": 1}, {"n": 2}]


async def test_a_result_that_is_not_json_fails_its_node_by_name():
    @yukta.processor("ODD", effect="none")
    def odd(message, options, context):
        return {"lock": object()}

    outcome = await run(chain(node("a", odd)), plugins=[odd])
    assert outcome.status == "FAILURE"
    assert outcome.error.startswith("Node a: The value is not JSON")


async def test_plain_functions_with_an_effect_run_on_a_thread(data_dir):
    @yukta.processor("THREADED")
    def threaded(message, options, context):
        context.log("from a thread")
        context.heartbeat()
        yield trio.lowlevel.in_trio_run()
        yield yukta.Output("second")

    outcome = await run(chain(node("a", threaded)), plugins=[threaded], data_dir=data_dir)
    assert outcome.results == [False, "second"]


async def test_concurrent_calls_leave_in_the_order_they_came(virtual_clock, data_dir):
    @yukta.processor("NAP", effect="repeatable", concurrency=5)
    async def nap(message, options, context):
        await trio.sleep(message.payload)
        return message.payload

    items = [5, 4, 3, 2, 1]
    workflow = chain(each(), node("nap", nap))
    outcome = await run(workflow, {"items": items}, plugins=[nap], data_dir=data_dir)
    assert outcome.results == items
    assert round(trio.current_time()) == 5


async def test_output_on_a_port_with_no_edge_is_counted_as_dropped():
    @yukta.processor("PARITY", effect="none", ports=("even", "odd"))
    def parity(message, options, context):
        return yukta.Output(port="odd" if message.payload % 2 else "even")

    nodes = [node("in", "API_TRIGGER"), each(), node("p", parity), node("out", "CONSOLE_TERMINAL")]
    async with yukta.open_engine(None, plugins=[parity]) as engine:
        workflow = graph(nodes, "in each", "each p", "p out odd")
        execution = await start(engine, workflow, {"items": [1, 2, 3]})
        assert (await execution.wait()).results == [1, 3]
        counts = (await engine.snapshot(execution.id)).task("p").metadata
        assert counts == {"received": 3, "emitted": 2, "dropped": 1, "failed": 0}


async def test_only_the_node_that_failed_shows_failure(virtual_clock):
    async with yukta.open_engine(None) as engine:
        items = [{"n": 1}, {}, {"n": 3}]
        execution = await start(engine, chain(each(), bump("a"), bump("b")), {"items": items})
        outcome = await execution.wait()
        assert (outcome.status, outcome.results) == ("FAILURE", [{"n": 3}])
        assert list((await statuses(engine, execution)).values()) == [
            "SUCCESS",
            "SUCCESS",
            "FAILURE",
            "UPSTREAM_FAILED",
            "UPSTREAM_FAILED",
        ]


async def test_a_failed_terminal_ends_the_run_at_once(virtual_clock):
    @yukta.terminal("BROKEN")
    async def broken(message, options, context):
        await settle()
        raise OSError("no room")

    nodes = [node("in", "API_TRIGGER"), node("bad", broken), node("slow", "DELAY", delayMs=9e6)]
    workflow = graph([*nodes, node("out", "CONSOLE_TERMINAL")], "in bad", "in slow", "slow out")
    async with yukta.open_engine(None, plugins=[broken]) as engine:
        execution = await start(engine, workflow)
        assert (await execution.wait()).error == "Node bad: OSError: no room"
        assert trio.current_time() < 1
        assert await statuses(engine, execution) == {
            "in": "SUCCESS",
            "bad": "FAILURE",
            "slow": "CANCELLED",
            "out": "CANCELLED",
        }
