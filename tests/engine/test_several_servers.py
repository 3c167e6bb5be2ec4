"""Two engines on one store, each with its own connections to it and to the other."""

import ssl
from contextlib import asynccontextmanager
from itertools import pairwise

import pytest
import trio

import yukta
from tests.engine.rig import approval, items, over_items, rigged, work
from tests.support.workflows import SESSION, chain, line, node
from yukta import commands
from yukta.store import RunFilter

APPROVE = commands.SignalNode("a", "go", "approve")
BUSY = chain(work(seconds=30, effect="none"))


on_both_stores = pytest.mark.parametrize("server", ["file", "postgres"], indirect=True)


@pytest.fixture
def server(request, tmp_path):
    store = {"server.processes": 2}
    if getattr(request, "param", "postgres") == "postgres":
        store = {"database-url": request.getfixturevalue("database_url")}

    def opener(main=None, settings=None, **more):
        return rigged(main, data_dir=tmp_path, settings=store | (settings or {}), **more)

    return opener


@asynccontextmanager
async def pair(server, main, settings=None, **others):
    async with server(main, settings, **others) as one, server(None, settings) as two:
        yield one, two


async def together(*calls):
    """What each gave, or the refusal that it met."""
    answers = []

    async def make(call):
        try:
            answers.append(await call())
        except yukta.Refusal as refusal:
            answers.append(refusal)

    async with trio.open_nursery() as nursery:
        for call in calls:
            nursery.start_soon(make, call)
    return answers


async def test_a_command_goes_to_the_owner_and_its_refusal_comes_back_whole(server):
    async with pair(server, chain(approval()), {"execution.park-after": "1h"}) as (one, two):
        run = two.adopt(await one.start())
        assert [wait.execution_id for wait in await run.waits()] == [run.id]
        with pytest.raises(yukta.Invalid, match="not a decision that this node accepts"):
            await run.send(commands.SignalNode("a", "go", "perhaps"))
        with pytest.raises(yukta.NotFound, match="Node not found: b"):
            await run.send(commands.PauseNode("b"))
        assert (await two.engine.dry_run(run.id, commands.Restart())).repeated == 0
        await run.send(APPROVE, "ada")
        assert (await run.end()).status == "SUCCESS"
        audit = await one.engine.store.audit.newest(1)
        assert (audit[0].actor, two.engine.live_runs()) == ("ada", [])


async def test_only_a_server_of_the_same_store_is_answered(server):
    async with server(chain()) as rig:
        host, _, port = rig.engine.store.members.me.address.rpartition(":")
        anonymous = ssl.create_default_context()
        anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
        stream = trio.SSLStream(await trio.open_tcp_stream(host, int(port)), anonymous)
        async with stream.transport_stream:
            with pytest.raises(trio.BrokenResourceError):
                await stream.receive_some()


async def test_a_save_a_limit_and_a_deletion_hold_on_the_other_server_at_once(server):
    async with pair(server, chain()) as (one, two):
        assert (await (await two.start()).end()).status == "SUCCESS"
        await one.apply(BUSY)
        await one.engine.set_limits(commands.SetLimits(1))
        first, second = await two.start(), await one.start()
        assert [(await run.look()).status for run in (first, second)] == ["RUNNING", "QUEUED"]
        for run in (second, first):
            await (await run.send(commands.StopWorkflow(yukta.StopMode.CANCEL))).end()
        await one.engine.delete_session(SESSION)
        with pytest.raises(yukta.NotFound):
            await two.start()


@on_both_stores
async def test_simultaneous_starts_and_retries_make_one_run_each(server):
    async with pair(server, over_items(work(failOn=[2]))) as rigs:
        starts = await together(*(lambda rig=rig: rig.start(key="order") for rig in rigs * 10))
        [run_id] = {run.id for run in starts}
        await starts[0].end()
        retries = await together(
            *(lambda rig=rig: rig.engine.command(run_id, commands.Retry()) for rig in rigs * 3)
        )
    assert sum(not isinstance(answer, yukta.Conflict) for answer in retries) == 1


@on_both_stores
async def test_a_key_a_counter_and_a_rate_hold_across_servers(server):
    counting = over_items(node("a", "KV_STORE", op="incr", key="n"))
    paced = over_items(work(engine={"rateLimit": {"perSecond": 20}}))
    keyed = chain(work("keyed", seconds=0.1), concurrency={"limit": 1})
    async with pair(server, counting, paced=paced, keyed=keyed) as rigs:
        names = ["main", "paced", "keyed", "keyed"]
        runs = [await rig.start(items(5), name) for name in names for rig in rigs]
        ends = [await run.end() for run in runs]
    assert sorted(each["value"] for end in ends[:2] for each in end.results) == [*range(1, 11)]
    times = {
        name: sorted(call.time for rig in rigs for call in rig.calls.to(name))
        for name in ("a", "keyed")
    }
    assert times["a"][-1] - times["a"][0] > 0.35
    assert min(later - earlier for earlier, later in pairwise(times["keyed"])) >= 0.1


async def test_each_tick_starts_one_run(server):
    ticking = node("in", "SCHEDULE_TRIGGER", runPerTick=True, intervalMs=100, maxRuns=5)
    async with pair(server, chain()) as (one, two):
        await one.apply(line(ticking, node("out", "CONSOLE_TERMINAL")))
        while len(await two.history()) < 5:  # noqa: ASYNC110 (no event)
            await trio.sleep(0.05)
        await trio.sleep(0.2)
        rows = await two.engine.history.runs(RunFilter())
        outcomes = [await two.engine.execution(row.execution_id).wait() for row in rows]
    assert sorted(outcome.results[0]["tick"] for outcome in outcomes) == [1, 2, 3, 4, 5]


async def test_a_server_that_shuts_down_hands_its_runs_over(server):
    async with server(over_items(work(seconds=0.2)), {"recovery.mode": "manual"}) as staying:
        async with server(None, {"recovery.mode": "manual"}) as leaving:
            run = await leaving.start()
        end = await staying.adopt(run).end()
    assert (end.status, staying.calls != []) == ("SUCCESS", True)
    assert [call.payload for call in (*leaving.calls, *staying.calls)] == [1, 2, 3]


async def test_a_server_that_lacks_a_plugin_leaves_the_run_to_another(server):
    special = yukta.processor("SPECIAL", effect="none")(lambda message, options, context: 7)
    workflow = chain(approval(), node("b", special))
    async with server(workflow, {"execution.park-after": "1ms"}, plugins=[special]) as able:
        run = await able.start()
        async with server() as unable:
            await unable.adopt(run).send(APPROVE)
            assert (await unable.adopt(run).end()).results == [7]
