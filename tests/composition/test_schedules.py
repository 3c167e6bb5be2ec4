"""A run for each tick, on virtual time."""

from contextlib import asynccontextmanager
from itertools import count

import pytest
import trio

import yukta
from tests.engine.rig import Calls, Rig, finished, rigged, scripted_types, sink, work
from tests.support.crashes import Cut, until_crash
from tests.support.workflows import SESSION, chain, graph, line, node
from yukta.commands import SetLimits, SuspendSchedule
from yukta.engine import SCHEDULER
from yukta.model import follow_trio_clock, now
from yukta.schedules import scheduling


def tick(node_id="in", seconds=10, **options):
    options = {"intervalMs": seconds * 1000} | options if "cron" not in options else options
    return node(node_id, "SCHEDULE_TRIGGER", runPerTick=True, **options)


def ticking(out="out", **options):
    return line(tick(**options), sink(out, effect="none"))


def fired(calls):
    return [(call.payload["tick"], round(call.time)) for call in calls]


@asynccontextmanager
async def life(folder, calls, cut=None):
    """An engine and its scheduler, which end in a crash."""
    async with (
        until_crash(folder, plugins=scripted_types(calls), cut=cut) as engine,
        scheduling(engine) as scheduler,
    ):
        yield Rig(engine, calls), scheduler


async def test_each_tick_is_a_run_of_the_current_version_with_no_start_call(virtual_clock):
    async with rigged(ticking("old", maxRuns=3)) as rig:
        await trio.sleep(15)
        await rig.apply(ticking("new", maxRuns=3))
        await trio.sleep(100)
        assert [row.status for row in await rig.history()] == ["SUCCESS"] * 3
    assert fired(rig.calls) == [(1, 10), (2, 20), (3, 30)]
    assert [call.node_id for call in rig.calls] == ["old", "new", "new"]


async def test_a_cron_fires_at_its_local_time(virtual_clock):
    async with rigged(ticking(cron="30 2 * * *", zone="Asia/Kolkata")) as rig:
        await trio.sleep(2 * 86400)
    assert [call.payload["firedAt"][11:19] for call in rig.calls] == ["21:00:00"] * 2


async def test_removal_disarms_a_rollback_arms_and_other_times_start_afresh(virtual_clock):
    async with rigged(ticking()) as rig:
        catalogue = rig.engine.catalogue
        [first] = await rig.engine.store.definitions.versions(SESSION, "main")
        for change in (
            lambda: rig.apply(chain()),
            lambda: catalogue.roll_back(SESSION, "main", first.id),
            lambda: rig.apply(ticking(seconds=6)),
            lambda: rig.engine.delete_session(SESSION),
        ):
            await trio.sleep(15)
            await change()
        await trio.sleep(100)
    assert fired(rig.calls) == [(1, 10), (1, 40), (1, 51), (2, 57)]


async def test_a_manual_start_fires_one_tick_at_once(virtual_clock):
    view = await finished(ticking(), {"day": "2027-01-31"})
    assert (view.status, fired(view.calls)) == ("SUCCESS", [(1, 0)])
    assert set(view.results[0]) == {"tick", "firedAt", "day"}


@pytest.mark.parametrize(("catch_up", "later"), [("none", [(2, 50)]), ("last", [(2, 45), (3, 50)])])
async def test_missed_ticks_are_left_out_or_become_one(tmp_path, virtual_clock, catch_up, later):
    calls = Calls()
    async with life(tmp_path, calls) as (rig, _):
        await rig.apply(ticking(catchUp=catch_up))
        await trio.sleep(15)
    await trio.sleep(30)
    for seconds in (2, 5):
        async with life(tmp_path, calls):
            await trio.sleep(seconds)
    assert fired(calls) == [(1, 10), *later]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("when", [{}, {"cron": "*/10 * * * * *"}])
async def test_ticks_go_on_when_the_clock_comes_back_from_tomorrow(
    tmp_path, virtual_clock, when, restarts
):
    calls, epoch = Calls(), now() - trio.current_time()
    async with life(tmp_path, calls) as (rig, _):
        await rig.apply(ticking(**when))
        follow_trio_clock(epoch + 86_400)
        await trio.sleep(15)
        follow_trio_clock(epoch)
        before = len(calls)
        await trio.sleep(0 if restarts else 60)
    async with life(tmp_path, calls):
        await trio.sleep(60 if restarts else 0)
    assert before
    assert len(calls) - before in (5, 6)


@pytest.mark.parametrize("lands", [False, True])
async def test_a_crash_at_any_commit_starts_each_tick_exactly_once(tmp_path, virtual_clock, lands):
    for commit in count(1):
        folder, survived = tmp_path / str(commit), False
        async with life(folder, Calls(), Cut(commit, lands)) as (rig, _):
            await rig.apply(ticking(catchUp="last", maxRuns=2))
            await trio.sleep(25)
            survived = True
        async with life(folder, Calls()) as (rig, _):
            is_stored = bool(await rig.engine.store.definitions.session_ids())
            await trio.sleep(25)
            runs = [rig.engine.execution(row.execution_id) for row in await rig.history()]
            ticks = [(await run.wait()).results[0]["tick"] for run in runs]
        assert ticks == ([1, 2] if is_stored else []), commit
        if survived:
            break
    assert commit > 3


async def test_a_suspension_outlasts_a_crash_and_a_save_and_owes_nothing(tmp_path, virtual_clock):
    calls = Calls()
    async with life(tmp_path, calls) as (rig, scheduler):
        await rig.apply(ticking(catchUp="last"))
        await scheduler.set_suspended(SESSION, "main", True)
    async with life(tmp_path, calls) as (rig, scheduler):
        await rig.apply(ticking(catchUp="last", seconds=20))
        await trio.sleep(45)
        await scheduler.set_suspended(SESSION, "main", False)
        await trio.sleep(20)
    assert fired(calls) == [(1, 60)]


async def test_a_reviewer_can_refuse_a_suspension(virtual_clock):
    veto = yukta.reviewer("veto")(lambda review: "Not tonight")
    async with rigged(ticking(), plugins=[veto]) as rig:
        with pytest.raises(yukta.Forbidden, match="Not tonight"):
            await rig.engine.command(SCHEDULER, SuspendSchedule(SESSION, "main"))
        await trio.sleep(15)
    assert fired(rig.calls) == [(1, 10)]


async def test_a_tick_that_finds_no_room_starts_once_there_is(virtual_clock):
    busy, settings = chain(work("busy", seconds=24.5)), {"execution.on-limit": "REJECT"}
    async with rigged(ticking(), busy=busy, settings=settings) as rig:
        await rig.engine.set_limits(SetLimits(max_concurrent=1))
        await rig.start({}, "busy")
        await trio.sleep(35)
    assert fired(rig.calls.to("out")) == [(1, 25), (2, 30)]


async def test_catching_up_needs_a_run_per_tick_and_a_workflow_has_one_schedule():
    with pytest.raises(yukta.Invalid, match="needs runPerTick"):
        await finished(line(node("in", "SCHEDULE_TRIGGER", intervalMs=1, catchUp="last"), sink()))
    with pytest.raises(yukta.Invalid, match="'b' would fire in each of its runs too"):
        await finished(graph([tick("a"), tick("b"), sink()], "a out", "b out"))
