"""SCHEDULE_TRIGGER, and the arithmetic of its ticks."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
import trio

import yukta
from tests.support.crashes import Crashes, until_crash, without
from tests.support.workflows import line, node, run, session, start
from yukta import commands
from yukta.model import StopMode, follow_trio_clock, now
from yukta.nodes.triggers._ticks import Cron, Interval, settled_until
from yukta.testing import VirtualClock

NEW_YORK = "America/New_York"


def ticking(**config):
    return line(node("in", "SCHEDULE_TRIGGER", **config), node("out", "CONSOLE_TERMINAL"))


def at(text):
    return datetime.fromisoformat(text).timestamp()


def ticks(cron, after, count, zone=NEW_YORK):
    schedule, due = Cron(cron, ZoneInfo(zone)), at(after)
    for _ in range(count):
        due = schedule.next_tick(due)
        yield datetime.fromtimestamp(due, ZoneInfo(zone)).isoformat()[5:]


async def test_ticks_come_at_whole_periods_and_waiting_is_not_idleness(virtual_clock):
    began = now()
    results = (await run(ticking(intervalMs=3_600_000, maxRuns=3))).results
    assert [result["tick"] for result in results] == [1, 2, 3]
    assert [round(at(result["firedAt"]) - began) for result in results] == [3600, 7200, 10800]


def test_an_interval_neither_repeats_nor_skips_a_tick_through_rounding():
    origin = due = 1_800_000_000.123
    for _ in range(10_000):
        due = Interval(0.007).next_tick(due, origin)
    assert due == pytest.approx(origin + 70, abs=1e-4)


@pytest.mark.parametrize(
    ("cron", "first"),
    [
        ("*/15 * * * * *", "01-01T00:00:15"),
        ("0 0 9 ? * TUE-THU", "01-05T09:00:00"),
        ("0 9 * * sat-sun", "01-02T09:00:00"),
        ("0 0 0 L * *", "01-31T00:00:00"),
        ("@daily", "01-02T00:00:00"),
    ],
)
def test_cron_is_read_in_each_of_its_forms(cron, first):
    assert list(ticks(cron, "2027-01-01T00:00-05:00", 1)) == [f"{first}-05:00"]


@pytest.mark.parametrize(
    ("cron", "days"),
    [
        ("0 0 9 1-7 * MON", ["01-04", "02-01", "03-01", "04-05"]),
        ("0 */60 9 1-7 * MON", ["01-04", "02-01", "03-01", "04-05"]),
        ("0 0 0 L * SUN", ["01-31", "02-28", "10-31", "04-30"]),
        ("0 0 9 * * */2", ["01-01", "01-03", "01-04", "01-06"]),
        ("0 9 6-7 * MON", ["01-04", "01-06", "01-07", "01-11"]),
    ],
)
def test_six_fields_need_both_day_and_weekday_and_five_need_either(cron, days):
    assert [tick[:5] for tick in ticks(cron, "2027-01-01T00:00-05:00", 4)] == days


@pytest.mark.parametrize(
    ("cron", "back", "repeats"),
    [
        ("0 * * * *", 2, False),
        ("* * * * *", 600, True),
        ("0 8,9 * * *", 7200, False),
        ("0 9 * * *", 86_400, True),
    ],
)
def test_a_tick_fires_again_only_if_the_clock_goes_far_back(cron, back, repeats):
    fired = at("2027-01-01T09:00Z")
    settled = settled_until(Cron(cron, ZoneInfo("UTC")), fired, 0, fired - back)
    assert settled == (fired - back if repeats else fired)


@pytest.mark.parametrize("restarts", [False, True])
async def test_ticks_go_on_when_the_clock_comes_back_from_tomorrow(
    virtual_clock, tmp_path, restarts
):
    epoch = now() - trio.current_time()
    async with yukta.open_engine(tmp_path) as engine:
        follow_trio_clock(epoch + 86_400)
        execution = await start(engine, ticking(intervalMs=10_000, maxRuns=4))
        await trio.sleep(15)
        follow_trio_clock(epoch)
        await trio.sleep(0 if restarts else 30)
    async with yukta.open_engine(tmp_path) as engine:
        assert len((await engine.execution(execution.id).wait()).results) == 4
    assert trio.current_time() < 60


@pytest.mark.parametrize("seconds", ["", "0 "])
def test_a_fixed_time_fires_once_on_the_day_that_skips_or_repeats_it(seconds):
    spring = ticks(f"{seconds}30 2 * * *", "2027-03-13T12:00Z", 2)
    assert list(spring) == ["03-14T03:00:00-04:00", "03-15T02:30:00-04:00"]
    autumn = ticks(f"{seconds}30 1 * * *", "2027-11-06T12:00Z", 2)
    assert list(autumn) == ["11-07T01:30:00-04:00", "11-08T01:30:00-05:00"]


def test_an_hourly_cron_keeps_its_pace_through_the_repeated_hour():
    hours = [tick[6:] for tick in ticks("0 0 * * * *", "2027-11-07T00:30-04:00", 3)]
    assert hours == ["01:00:00-04:00", "01:00:00-05:00", "02:00:00-05:00"]


def test_a_restart_inside_the_repeated_hour_does_not_fire_again(tmp_path):
    async def main():
        async with until_crash(tmp_path) as engine:
            execution = await start(engine, ticking(cron="30 1 * * *", zone=NEW_YORK, maxRuns=2))
            await trio.sleep(at("2027-11-07T01:10-05:00") - now())
        async with yukta.open_engine(tmp_path) as engine:
            return (await engine.execution(execution.id).wait()).results

    results = trio.run(main, clock=VirtualClock(at("2027-11-07T00:00-04:00")))
    assert [result["firedAt"][:16] for result in results] == [
        "2027-11-07T05:30",
        "2027-11-08T06:30",
    ]


@pytest.mark.parametrize(("up_for", "due"), [(5, [50, 60, 70]), (15, [10, 60, 70])])
async def test_a_restart_keeps_the_count_and_the_beat_and_makes_nothing_up(
    virtual_clock, tmp_path, up_for, due
):
    began = now()
    async with until_crash(tmp_path) as engine:
        execution = await start(engine, ticking(intervalMs=10_000, maxRuns=3))
        await trio.sleep(up_for)
    await trio.sleep(40)
    async with yukta.open_engine(tmp_path) as engine:
        results = (await engine.execution(execution.id).wait()).results
    assert [result["tick"] for result in results] == [1, 2, 3]
    assert [round(at(result["firedAt"]) - began) for result in results] == due


@pytest.mark.parametrize("mode", list(StopMode))
async def test_a_stop_ends_the_wait_for_a_tick(virtual_clock, mode):
    async with yukta.open_engine(None) as engine:
        execution = await start(engine, ticking(intervalMs=86_400_000))
        await trio.sleep(1)
        await engine.command(execution.id, commands.StopWorkflow(mode))
        with trio.fail_after(1):
            assert (await execution.wait()).status == "STOPPED"


async def test_ticks_survive_a_crash_at_every_commit(virtual_clock, tmp_path):
    workflow = ticking(intervalMs=1000, maxRuns=2)
    await Crashes(tmp_path, workflow, shape=without("firedAt")).everywhere(lands=(False,))


@pytest.mark.parametrize(
    ("config", "place"),
    [
        ({}, "cron"),
        ({"cron": "@daily", "intervalMs": 1}, "cron"),
        ({"cron": "* * *"}, "cron"),
        ({"cron": "0 61 * * * *"}, "cron"),
        ({"cron": "0 0 0 30 2 *"}, "cron"),
        ({"cron": "0 0 0 */20 * MON#5"}, "cron"),
        ({"cron": "0 0 0 1-7 * MON#2"}, "cron"),
        ({"cron": "0 0 0 * * NOON"}, "cron"),
        ({"cron": "@daily", "zone": "Mars/Olympus"}, "zone"),
        ({"cron": "@daily", "zone": "../UTC"}, "zone"),
        ({"intervalMs": 0}, "intervalMs"),
    ],
)
async def test_a_schedule_that_cannot_tick_is_refused(config, place):
    async with yukta.open_engine(None) as engine:
        with pytest.raises(yukta.Invalid, match=rf"config\.{place}: "):
            await engine.apply(session(ticking(**config)))
