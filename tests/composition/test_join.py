import random

import pytest
import trio

import yukta
from tests.engine.rig import branching, finished, running, sink, work
from tests.nodes.rig import watcher
from tests.support.crashes import Crashes, until_crash
from tests.support.workflows import graph, node, run, start
from yukta import commands
from yukta.store import Commit


@yukta.trigger("SIDE", effect="none")
async def side(options, context):
    """Emits its list of the start payload. A number in it is a pause."""
    first = context.cursor or 0
    for place, item in enumerate(context.start[context.node_id][first:], first):
        if isinstance(item, int | float):
            await context.sleep(item)
        else:
            yield yukta.Many(item if isinstance(item, list) else [item], cursor=place + 1)


def two_sides(*edges, out="CONSOLE_TERMINAL", **options):
    ends = [node(edge.split()[1], out) for edge in ("j out", *edges)]
    nodes = [node("a", side), node("b", side), node("j", "JOIN", key="payload.k", **options)]
    return graph([*nodes, *ends], "a j", "b j", "j out", *edges)


def keys(*values):
    return [{"k": value} for value in values]


def pairs(*values):
    return [{"a": {"k": value}, "b": {"k": value}} for value in values]


async def joined(a, b, *edges, **options):
    return await run(two_sides(*edges, **options), {"a": a, "b": b}, plugins=[side])


async def test_copies_of_one_message_meet_again_with_the_metadata_of_both(virtual_clock):
    @yukta.processor("TAG", effect="none")
    def tag(message, options, context):
        return yukta.Output(-message.payload, metadata={context.node_id: True})

    nodes = [work("slow", seconds=1), node("a", tag), node("b", tag), node("j", "JOIN"), sink()]
    workflow = branching(nodes, "each slow", "slow a", "each b", "a j", "b j", "j out")
    view = await finished(workflow, plugins=[tag])
    assert view.results == [{"a": -n, "b": -n} for n in (1, 2, 3)]
    for before, after in zip(view.calls.to("slow"), view.calls.to("out"), strict=True):
        assert after.message.id == before.message.id
        assert after.message.metadata == {"a": True, "b": True}


async def test_a_key_pairs_messages_in_any_order_and_repeats_in_turn():
    a = [{"k": 1, "n": "first"}, {"k": "2"}, {"k": 1, "n": "second"}]
    outcome = await joined([a], [keys(2, 1, 1)])
    found = [(each["a"].get("n"), each["b"]["k"]) for each in outcome.results]
    assert sorted(found, key=str) == [("first", 1), ("second", 1), (None, 2)]


async def test_groups_leave_as_incomplete_at_their_time_or_at_the_end(virtual_clock):
    seen = {"out": [], "lost": []}
    watch = watcher(seen)
    workflow = two_sides("j lost incomplete", out=watch, timeoutMs=5000)
    await run(
        workflow, {"a": [*keys(1), 4, *keys(2)], "b": [6, *keys(2, 1)]}, plugins=[side, watch]
    )
    assert [message.payload for message in seen["out"]] == pairs(2)
    assert [(message.payload, message.metadata) for message in seen["lost"]] == [
        ({"a": {"k": 1}}, {"join.key": "1", "join.missing": ["b"]}),
        ({"b": {"k": 1}}, {"join.key": "1", "join.missing": ["a"]}),
    ]


@pytest.mark.parametrize(
    ("a", "options", "error"),
    [
        (keys(1), {}, "Nothing came from b for the key '1'"),
        (keys(None), {}, "key (payload.k) is null for a message of a"),
        (keys(1, 2, 3), {"maxPending": 2}, "More than maxPending (2)"),
    ],
)
async def test_a_message_that_cannot_be_paired_fails_the_node(a, options, error):
    assert error in (await joined(a, [], **options)).error


async def test_a_join_with_one_parent_is_refused():
    with pytest.raises(yukta.Invalid, match="at least two nodes"):
        await run(
            branching([node("j", "JOIN"), node("out", "CONSOLE_TERMINAL")], "each j", "j out")
        )


async def test_a_crash_at_any_commit_loses_and_repeats_no_group(tmp_path, virtual_clock):
    payload = {"a": [*keys(1, 2), 1, *keys(3)], "b": [0.5, *keys(2), 2, *keys(3), 1]}
    workflow = two_sides("j lost incomplete", timeoutMs=3000)
    trials = await Crashes(tmp_path, workflow, payload, plugins=[side]).everywhere(lands=(False,))
    assert trials[0].outcome.results == [*pairs(2, 3), {"a": {"k": 1}}]


async def test_open_groups_outlast_a_crash_after_their_notes_were_compacted(
    tmp_path, virtual_clock
):
    order = random.Random(1).sample(range(3000), 3000)
    payload = {"a": [keys(*range(3000))], "b": [1, keys(*order[:2900]), 9, keys(*order[2900:])]}
    async with until_crash(tmp_path, plugins=[side]) as engine:
        started = await start(engine, two_sides(), payload)
        await trio.sleep(5)
    async with yukta.open_engine(tmp_path, plugins=[side]) as engine:
        assert (await engine.execution(started.id).wait()).results == pairs(*order)


async def test_what_is_stored_grows_with_the_messages_and_not_with_the_open_groups(
    tmp_path, virtual_clock, monkeypatch
):
    written, write = [], Commit.write

    def measured(commit, connection):
        written.extend(len(body) + len(state or b"") for *_, body, state in commit.rows)
        write(commit, connection)

    monkeypatch.setattr(Commit, "write", measured)
    one_by_one = [item for key in keys(*range(100)) for item in (0.1, key)]
    payload = {"a": [keys(*range(10_000))], "b": [*one_by_one, keys(*range(100, 10_000))]}
    outcome = await run(two_sides(), payload, plugins=[side], data_dir=tmp_path)
    assert len(outcome.results) == 10_000
    assert 0 < sum(written) < 10_000 * 400


async def test_a_retry_of_a_join_that_failed_emits_no_group_twice(virtual_clock):
    # It pairs 1 and fails in the same batch. Replayed first, a's 2 would pass for that output.
    b = [*keys(2), 1, *keys(3), 1, *keys(4), 1, keys(1, 6, 7, 8, 9)]
    workflow = two_sides(maxPending=4)
    workflow["nodes"][-1] = sink(seconds=5)
    async with running(
        workflow, {"a": [keys(1, 3, 4), 4, *keys(2)], "b": b}, plugins=[side]
    ) as first:
        assert (await first.end()).results == pairs(3, 4, 1)
        again = await (await first.send(commands.RetryNode("j"))).end()
    assert again.results == pairs(3, 4, 1)
