"""`into`, `rateLimit` and `onDoubt` on a node, and `onError` and `concurrency` on a workflow."""

from itertools import pairwise

import jsonschema_rs
import pytest
import trio

import yukta
from tests.engine.rig import (
    Calls,
    Rig,
    branching,
    child,
    finished,
    over_items,
    rigged,
    running,
    scripted_types,
    sink,
    with_dead_letters,
    work,
)
from tests.support.crashes import Crashes, until_crash
from tests.support.workflows import chain, each, node, session, settle
from yukta import commands
from yukta.graph import session_schema
from yukta.nodes import BUILT_IN

RECORDS = {"items": [{"n": 1}, {"n": 2}]}


def doubling(node_id="a", **engine):
    return node(node_id, "MAPPER", mode="PROJECTION", mapping={"n": "payload.n * 2"}, engine=engine)


def gaps(calls):
    return [round(later.time - earlier.time, 3) for earlier, later in pairwise(calls)]


class Crashing:
    """An engine that dies at the end of the first block, and its successor."""

    def __init__(self, folder):
        self.folder, self.calls = folder, Calls()
        self.plugins = scripted_types(self.calls)

    def first(self):
        return until_crash(self.folder, plugins=self.plugins)

    def second(self):
        return yukta.open_engine(self.folder, plugins=self.plugins)


# into


async def test_into_keeps_the_record_beside_the_result(virtual_clock):
    view = await finished(over_items(doubling(into="twice")), RECORDS)
    assert view.results == [{"n": n, "twice": {"n": 2 * n}} for n in (1, 2)]


async def test_into_puts_each_of_several_results_in_its_own_copy(virtual_clock):
    split = node("a", "SPLITTER", itemsPath="payload.tags", engine={"into": "tag"})
    view = await finished(chain(split), {"tags": ["x", "y"]})
    assert view.results == [{"tags": ["x", "y"], "tag": tag} for tag in "xy"]


async def test_into_refuses_a_payload_that_is_no_object_before_any_call(virtual_clock):
    view = await finished(over_items(work(engine={"into": "x", "retry": {}})))
    assert ("needs a payload that is an object" in view.error, view.calls) == (True, [])


async def test_into_a_rate_and_a_fallback_give_the_same_after_any_crash(tmp_path, virtual_clock):
    paced = doubling(into="twice", rateLimit={"perSecond": 10})
    dead, out = node("dead", "DELAY", delayMs=500), node("out", "CONSOLE_TERMINAL")
    workflow = branching([paced, dead, out], "each a", "a out", "dead out", onError="dead")
    trials = await Crashes(tmp_path, workflow, {"items": [{"n": 1}, {}]}).everywhere(lands=(False,))
    assert trials[0].outcome.results == [{"n": 1, "twice": {"n": 2}}, {}]
    assert {trial.snapshot.failed_messages for trial in trials} == {1}


# rateLimit


async def test_a_rate_holds_through_retries_and_across_runs(virtual_clock):
    policy = {"rateLimit": {"perSecond": 2}, "retry": {"backoffMs": 0}}
    async with rigged(over_items(work(failOn=[2], times=2, concurrency=3, engine=policy))) as rig:
        for run in [await rig.start(), await rig.start()]:
            assert (await run.end()).status == "SUCCESS"
    assert gaps(rig.calls) == [0.5] * 7


async def test_a_rates_key_is_shared_within_a_session_and_no_further(virtual_clock):
    def paced(node_id):
        return chain(work(node_id, engine={"rateLimit": {"perSecond": 1, "key": "api"}}))

    async with rigged(paced("a"), other=paced("b")) as rig:
        await rig.apply(paced("c"), "theirs")
        for names in [("main",), ("other",), ("main", "theirs")]:
            await rig.start({}, *names)
            await settle()
        await trio.sleep(5)
    assert {call.node_id: round(call.time) for call in rig.calls} == {"a": 0, "b": 1, "c": 0}


async def test_waiting_for_a_turn_is_neither_idleness_nor_part_of_an_attempt(virtual_clock):
    policy = {"rateLimit": {"perSecond": 0.01}, "elementTimeoutMs": 1000}
    view = await finished(over_items(work(timeoutSeconds=2, engine=policy)))
    assert (view.status, gaps(view.calls)) == ("SUCCESS", [100, 100])


async def test_a_message_that_waits_for_its_turn_is_not_in_doubt(tmp_path, virtual_clock):
    lives = Crashing(tmp_path)
    async with lives.first() as engine:
        rig = Rig(engine, lives.calls)
        await rig.apply(over_items(work(concurrency=3, engine={"rateLimit": {"perSecond": 0.1}})))
        run = await rig.start()
        await trio.sleep(5)
    async with lives.second() as engine:
        view = await Rig(engine, lives.calls).adopt(run).end()
    assert (view.status, view.calls.payloads("a")) == ("SUCCESS", [1, 2, 3])


# onDoubt


@pytest.mark.parametrize("in_a_child", [False, True])
async def test_a_call_in_doubt_is_routed_and_never_repeated(tmp_path, virtual_clock, in_a_child):
    workflow = with_dead_letters(work(hangOn=[2], engine={"onDoubt": "ROUTE", "retry": {}}))
    lives = Crashing(tmp_path)
    async with lives.first() as engine:
        rig = Rig(engine, lives.calls)
        await rig.apply(chain(child("c")) if in_a_child else workflow, child=workflow)
        run = await rig.start()
        await trio.sleep(1)
    async with lives.second() as engine:
        view = await Rig(engine, lives.calls).adopt(run).end()
    assert (view.status, view.calls.payloads("a")) == ("SUCCESS", [1, 2, 3])
    [letter] = view.calls.to("dead")
    assert (letter.payload, letter.message.failure.reason) == (2, "IN_DOUBT")
    assert [doubt.call_key for doubt in view.snapshot.in_doubt] == [view.calls.to("a")[1].key]


async def test_routing_doubts_does_not_route_plain_failures(virtual_clock):
    view = await finished(with_dead_letters(work(failOn=[2], engine={"onDoubt": "ROUTE"})))
    assert (view.status, view.calls.to("dead")) == ("FAILURE", [])


# A workflow's onError


def falling_back(a, b, handler):
    edges = ("each a", "a b", "b out", "dead out")
    return branching([a, b, handler, sink()], *edges, onError="dead")


async def test_failures_of_every_processor_meet_at_the_fallback_and_are_counted(virtual_clock):
    async with running(falling_back(work(failOn=[1]), work("b", failOn=[2]), work("dead"))) as run:
        view, [row] = await run.end(), await run.rig.history()
    letters = [(call.payload, call.message.failure.node) for call in view.calls.to("dead")]
    assert (view.status, sorted(letters)) == ("SUCCESS", [(1, "a"), (2, "b")])
    assert view.snapshot.failed_messages == row.failed_messages == 2


@pytest.mark.parametrize(("own", "status"), [("FAIL", "FAILURE"), ("CONTINUE", "SUCCESS")])
async def test_a_nodes_own_policy_comes_before_the_fallback(virtual_clock, own, status):
    failing = work(failOn=[1], engine={"onError": own})
    view = await finished(falling_back(failing, work("b"), work("dead")))
    assert (view.status, view.calls.to("dead")) == (status, [])


async def test_a_failure_of_the_fallback_itself_fails_the_run(virtual_clock):
    view = await finished(falling_back(work(failOn=[1]), work("b"), work("dead", failOn=[1])))
    assert (view.error, len(view.calls.to("dead"))) == ("Node dead: OSError: no 1", 1)


async def test_a_fallback_that_is_no_node_is_refused_with_a_hint():
    with pytest.raises(yukta.Invalid, match=r"onError: there is no node 'outt'.*'out'"):
        await finished(chain(each(), onError="outt"))


def test_the_json_schema_knows_these_fields():
    is_valid = jsonschema_rs.validator_for(session_schema(BUILT_IN)).is_valid
    policy = doubling(into="x", rateLimit={"perSecond": 1, "key": "k"}, onDoubt="ROUTE")
    cap = {"key": "payload.k", "limit": 1, "onLimit": "SKIP"}
    assert is_valid(session(chain(policy, onError="out", concurrency=cap)))
    for wrong in ({"onError": 1}, {"concurrency": {"limit": 0}}, {"concurrency": {"key": "k"}}):
        assert not is_valid(session(chain(**wrong)))


# concurrency


def capped(on_limit, limit=1):
    cap = {"key": "payload.k", "limit": limit, "onLimit": on_limit}
    return chain(work(seconds=10, effect="repeatable"), concurrency=cap)


async def start_each(rig, keys):
    return [await rig.start({"k": key, "n": n}) for n, key in enumerate(keys)]


@pytest.mark.parametrize(
    ("on_limit", "limit", "statuses", "seconds"),
    [
        ("QUEUE", 1, "SUCCESS SUCCESS SUCCESS SUCCESS", 30),
        ("QUEUE", 2, "SUCCESS SUCCESS SUCCESS SUCCESS", 20),
        ("SKIP", 1, "SUCCESS SKIPPED SUCCESS SKIPPED", 10),
        ("CANCEL_OLDEST", 1, "CANCELLED CANCELLED SUCCESS SUCCESS", 10),
        ("CANCEL_OLDEST", 2, "CANCELLED SUCCESS SUCCESS SUCCESS", 10),
    ],
)
async def test_runs_with_one_key_are_capped(virtual_clock, on_limit, limit, statuses, seconds):
    async with rigged(capped(on_limit, limit)) as rig:
        views = [await run.end() for run in await start_each(rig, "xxyx")]
    assert (" ".join(view.status for view in views), views[-1].time) == (statuses, seconds)


async def test_a_start_whose_key_cannot_be_worked_out_is_refused(virtual_clock):
    async with rigged(capped("QUEUE")) as rig:
        with pytest.raises(yukta.Invalid, match="concurrency key"):
            await rig.start({})


async def test_a_restart_takes_the_place_of_its_own_run(virtual_clock):
    async with running(capped("SKIP"), {"k": 1}) as run:
        assert (await (await run.send(commands.Restart())).end()).status == "SUCCESS"


@pytest.mark.parametrize(
    ("on_limit", "begun", "last"),
    [
        ("QUEUE", [0, 0, 1, 2, 3, 4, 5, 6, 7, "new"], "SUCCESS"),
        ("SKIP", [0, 0], "SUCCESS"),
        ("CANCEL_OLDEST", [*range(8), 7, "new"], "CANCELLED"),
    ],
)
async def test_the_cap_and_the_order_outlast_a_crash(
    tmp_path, virtual_clock, on_limit, begun, last
):
    lives = Crashing(tmp_path)
    async with lives.first() as engine:
        rig = Rig(engine, lives.calls)
        await rig.apply(capped(on_limit))
        runs = []
        for n in range(8):
            runs.append(await rig.start({"k": "x", "n": n}))
            await settle()
    async with lives.second() as engine:
        rig = Rig(engine, lives.calls)
        await settle()
        await (await rig.start({"k": "x", "n": "new"})).end()
        survivor = await rig.adopt(runs[0 if on_limit == "SKIP" else -1]).end()
    assert ([call.payload["n"] for call in lives.calls], survivor.status) == (begun, last)
