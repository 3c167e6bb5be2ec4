"""What retention removes, what it spares, and the disk that it gives back."""

import os
from itertools import count

import pytest
import trio
from sqlalchemy import func, select

import yukta
from tests.engine.rig import approval, branching, child, over_items, rigged, sink, work
from tests.support.crashes import Cut, settings_for, until_crash
from tests.support.workflows import SESSION, chain, line, node, session, settle
from yukta import commands
from yukta.store import RunFilter, open_store
from yukta.store._schema import journal, metadata

DAY = 86_400
MB = 2**20
WAITING = chain(approval(timeoutSeconds=1000 * DAY))
STUCK = over_items(work(hangOn=[2], times=1))
APPROVE = commands.SignalNode("a", "go", "approve")


def bulk(size=MB // 4):
    return {"text": os.urandom(size // 2).hex()}


def on_disk(folder):
    return (folder / "yukta.db").stat().st_size


async def count_rows(engine):
    counts = {
        name: (await engine.store.fetch(select(func.count()).select_from(table)))[0][0]
        for name, table in metadata.tables.items()
    }
    of_servers = ("servers", "notices", "entries")
    return {name: rows for name, rows in counts.items() if rows and name not in of_servers}


async def test_old_runs_go_whole_but_not_unfinished_or_unrecovered_ones(
    virtual_clock, boot, durable
):
    settings = {**durable, "retention.max-age": "100s"}
    async with boot(chain(), waiting=WAITING, stuck=STUCK, settings=settings) as rig:
        old, waiting, stuck = [await rig.start(None, name) for name in ("main", "waiting", "stuck")]
        await settle()
    async with boot(settings=settings) as rig:
        assert (await rig.adopt(old).look(after=90)).status == "SUCCESS"
        await trio.sleep(20)
        assert {run.execution_id for run in await rig.history()} == {waiting.id, stuck.id}
        assert (await (await rig.adopt(waiting).send(APPROVE)).end()).status == "SUCCESS"
        assert (await (await rig.adopt(stuck).send(commands.Recover())).end()).results == [1, 2, 3]
        await trio.sleep(110)
        assert await count_rows(rig.engine) == {"sessions": 1, "definitions": 3, "versions": 3}


async def test_a_recovered_tree_is_removed_in_the_end(virtual_clock, boot):
    settings = {"retention.max-age": "1h"}
    async with boot(chain(child()), child=STUCK) as rig:
        run = await rig.start()
        await settle()
    async with boot(settings=settings) as rig:
        await trio.sleep(7200)
        recovered = await rig.adopt(run).send(commands.Recover())
        assert (await recovered.end()).status == "SUCCESS"
        await trio.sleep(7200)
        assert await rig.history() == []


async def test_an_aborted_child_that_recovery_never_reached_goes_once_dismissed(
    virtual_clock, boot
):
    async with boot(chain(child()), child=STUCK) as rig:
        run = await rig.start()
        await settle()
        await run.send(commands.PauseWorkflow())
    async with boot(settings={"retention.max-age": "1h", "execution.max-concurrent": 1}) as rig:
        await rig.apply(chain(work(seconds=DAY, timeoutSeconds=DAY)))
        await rig.start()
        queued = await rig.adopt(run).send(commands.Recover())
        await queued.send(commands.StopWorkflow())
        await trio.sleep(7200)
        assert len(await rig.history()) == 4  # Its call is still in doubt.
        await queued.send(commands.Dismiss())
        await trio.sleep(7200)
        assert [summary.status for summary in await rig.history()] == ["RUNNING"]


async def test_a_child_that_its_parent_still_needs_is_spared(virtual_clock, tmp_path):
    """Its end may be stored a commit before its parent takes note of it."""

    @yukta.processor("POST")
    async def post(message, options, context):
        await trio.sleep(1)

    nodes = [child(), node("post", post), node("out", "CONSOLE_TERMINAL")]
    workflow = branching(nodes, "each a", "each post", "a out", "post out")
    setup = {"plugins": [post], "settings": {"retention.max-age": "1h"}}
    for commit in range(1, 6):
        folder = tmp_path / str(commit)
        async with until_crash(folder, **setup) as engine:
            await engine.apply(session(workflow, child=chain()))
        async with until_crash(folder, cut=Cut(commit, lands=True), **setup) as engine:
            await (await engine.start(SESSION, "main", {"items": [bulk()]})).wait()
        async with until_crash(folder, **setup) as engine:
            [root] = await engine.history.runs(RunFilter(workflow_id="main"))
            run = engine.execution(root.execution_id)
            if root.status == "ABORTED":
                await trio.sleep(7200)
                run = await engine.command(run.id, commands.Recover())
            assert (await run.wait()).error is None


async def test_a_child_outlasts_a_long_downtime_if_its_parent_has_yet_to_read_it(
    virtual_clock, tmp_path
):
    settings = {"retention.max-age": "1h"}
    for commit in range(1, 5):
        folder = tmp_path / str(commit)
        async with until_crash(folder, settings=settings) as engine:
            await engine.apply(session(chain(child()), child=chain()))
        async with until_crash(folder, cut=Cut(commit, lands=True), settings=settings) as engine:
            await (await engine.start(SESSION, "main", bulk())).wait()
        await trio.sleep(7200)
        async with until_crash(folder, settings=settings) as engine:
            for record in engine.live_runs():
                assert (await engine.execution(record.id).wait()).error is None


async def test_the_file_shrinks_when_runs_are_removed(virtual_clock, boot, tmp_path):
    async with boot(chain(), settings={"retention.max-age": "1h"}) as rig:
        for _ in range(20):
            await (await rig.start(bulk())).end()
        assert on_disk(tmp_path) > 10 * MB
        await trio.sleep(7200)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) < MB


@pytest.mark.parametrize("in_memory", [False, True])
async def test_size_levels_off_beside_an_old_waiting_run(virtual_clock, tmp_path, in_memory):
    settings = {"retention.max-size": "4MB"}
    async with rigged(
        chain(), waiting=WAITING, data_dir=None if in_memory else tmp_path, settings=settings
    ) as rig:
        waiting, used = await rig.start(None, "waiting"), []
        for _ in range(30):  # 22 MB in all.
            newest = await rig.start(bulk())
            await newest.end()
            await trio.sleep(61)
            used.append(rig.engine.store.backend.used_bytes() if in_memory else on_disk(tmp_path))
        assert max(used) < 6 * MB
        kept = [run.execution_id for run in await rig.history()]
        assert (kept[0], kept[-1], len(kept) > 3) == (waiting.id, newest.id, True)
        assert (await (await waiting.send(APPROVE)).end()).status == "SUCCESS"


async def test_the_size_limit_holds_on_postgresql(virtual_clock, boot, database_url):
    async with boot(
        chain(), settings={"database-url": database_url, "retention.max-size": "4MB"}
    ) as rig:
        for _ in range(12):
            await (await rig.start(bulk())).end()
            await trio.sleep(61)
        [(stored,)] = await rig.engine.store.fetch(select(func.sum(func.length(journal.c.body))))
    assert 2 * MB < stored < 6 * MB


async def test_a_crash_amid_a_removal_leaves_nothing_behind(virtual_clock, boot, tmp_path):
    settings = {"retention.max-age": "1h"}
    async with boot(chain()) as rig:
        await (await rig.start()).end()
    await trio.sleep(7200)
    async with until_crash(tmp_path, settings=settings, cut=Cut(1, lands=True)):
        await trio.sleep_forever()
    async with boot() as rig:
        assert await rig.history() == []
        await settle()
        assert await count_rows(rig.engine) == {"sessions": 1, "definitions": 1, "versions": 1}


async def test_an_endless_run_levels_off_and_then_refuses_a_partial_replay(
    virtual_clock, boot, tmp_path
):
    @yukta.trigger("ENDLESS", effect="repeatable")
    async def endless(options, context):
        for n in count(context.cursor or 0):
            context.log("x" * 2000)
            yield yukta.Many([{"n": n, **bulk(10_000)}], cursor=n + 1)
            await context.sleep(1)

    caps = {"retention.max-node-output": "100KB", "retention.max-results": "100KB"}
    workflow = line(node("in", endless), work(), sink())
    async with boot(workflow, plugins=[endless], settings=caps) as rig:
        run, used = await rig.start(), []
        for _ in range(3):
            await trio.sleep(100.1)
            used.append(await rig.engine.store.maintain(rig.engine.store.backend.used_bytes))
    assert max(used) < 1.2 * MB  # Of more than 3 MB written each time.
    async with boot(plugins=[endless], settings=caps) as rig:
        await trio.sleep(10)
        run = await rig.adopt(run).send(commands.StopWorkflow())
        seen = [payload["n"] for payload in rig.calls.payloads("out")]
        assert (seen, len(seen) > 300) == ([*range(len(seen))], True)
        assert (await rig.engine.history.results(run.id)).truncated
        with pytest.raises(yukta.NotFound, match="only part of the output of in was kept"):
            await run.send(commands.RestartFromNode("a"))


@pytest.mark.parametrize("report", [{}, {"plan": "x" * 20_000}], ids=["plain", "reporting"])
async def test_a_long_log_does_not_repeat_its_nodes_state(virtual_clock, boot, report):
    @yukta.processor("CHATTY")
    async def chatty(message, options, context):
        if report:
            context.report(report)
        for n in range(100):
            context.log(f"line {n}")
            await trio.sleep(1 / 8)

    async with boot(chain(node("chatty", chatty)), plugins=[chatty]) as rig:
        await (await rig.start()).end()
        states = select(func.sum(func.length(journal.c.state))).where(journal.c.feed == "events")
        [(stored,)] = await rig.engine.store.fetch(states)
    assert stored < 1000


async def test_growth_counts_commits_that_follow_each_other_closely(tmp_path):
    async def watch(scope):
        await store.growth(2 * MB)
        scope.cancel()

    async with open_store(settings_for(tmp_path)) as store, trio.open_nursery() as nursery:
        feed = store.new_journal("run")["feed"]
        nursery.start_soon(watch, nursery.cancel_scope)
        while True:
            feed.append(b"x" * 20_000)
            store.pending.wanted.set()
            await store.pending.taken.wait()
    assert 2 * MB <= feed.size < 2.1 * MB
