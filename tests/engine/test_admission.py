from collections import Counter

import pytest
import trio

import yukta
from tests.engine.rig import HOUR, over_items, rigged, work
from tests.support.workflows import SESSION, chain, settle
from yukta.commands import PauseWorkflow, SetLimits, SetPriority, StopWorkflow

BUSY = chain(work(seconds=HOUR, effect="none", timeoutSeconds=2 * HOUR))
BRIEF = chain(work(seconds=10))


def limited(workflow=BRIEF, slots=1, data_dir=None, **more):
    settings = {"max_concurrent": slots, **more}
    settings = {f"execution.{key.replace('_', '-')}": value for key, value in settings.items()}
    return rigged(workflow, settings=settings, data_dir=data_dir, other=workflow)


async def statuses(runs):
    await settle()
    return " ".join([(await run.look()).status for run in runs])


async def order_of(rig, runs):
    for run in runs:
        await run.end()
    return "".join(payload["name"] for payload in rig.calls.payloads("a"))


async def test_without_limits_every_run_starts_at_once(virtual_clock):
    async with rigged(BRIEF) as rig:
        runs = [await rig.start() for _ in range(150)]
        assert {(await run.end()).time for run in runs} == {10}


@pytest.mark.parametrize(
    ("cap", "expected"),
    [
        ({"slots": 1}, "RUNNING QUEUED QUEUED QUEUED"),
        ({"slots": 0, "max_concurrent_per_session": 1}, "RUNNING QUEUED QUEUED RUNNING"),
        ({"slots": 0, "max_concurrent_per_workflow": 1}, "RUNNING QUEUED RUNNING RUNNING"),
    ],
)
async def test_a_cap_queues_only_the_runs_that_it_covers(virtual_clock, cap, expected):
    async with limited(**cap) as rig:
        await rig.apply(BRIEF, "elsewhere")
        runs = [await rig.start(), await rig.start(), await rig.start(workflow_id="other")]
        runs.append(await rig.start(session_id="elsewhere"))
        assert await statuses(runs) == expected
        assert {(await run.end()).status for run in runs} == {"SUCCESS"}


@pytest.mark.parametrize(
    ("settings", "accepted", "reason"),
    [
        ({"on_limit": "REJECT"}, 5, "limit"),
        ({"queue_capacity": 3}, 8, "queue_full"),
        ({"queue_capacity_per_workflow": 2}, 7, "workflow_queue_full"),
        ({}, 105, "queue_full"),
    ],
)
async def test_simultaneous_starts_never_overfill(virtual_clock, settings, accepted, reason):
    refused = []

    async def try_to_start():
        try:
            await rig.start()
        except yukta.Overloaded as refusal:
            refused.append(refusal)

    async with limited(BUSY, 5, **settings) as rig:
        async with trio.open_nursery() as nursery:
            for _ in range(110):
                nursery.start_soon(try_to_start)
        counts = Counter(row.status for row in await rig.history())
        assert (counts["RUNNING"], counts.total(), len(refused)) == (5, accepted, 110 - accepted)
        assert rig.engine.figures().rejections == {reason: len(refused)}


async def test_the_queue_goes_by_priority_and_then_by_arrival(virtual_clock):
    async with limited() as rig:
        queue = {"a": 0, "b": -1, "c": 0, "d": 2.5, "e": 0, "f": 2.5}
        runs = [await rig.start({"name": name, "yukta.priority": p}) for name, p in queue.items()]
        assert await order_of(rig, runs) == "adfceb"


async def test_a_free_slot_goes_to_the_session_with_the_fewest_runs(virtual_clock):
    async with limited(slots=2) as rig:
        await rig.apply(BRIEF, "quiet")
        runs = []
        for name, session_id in zip("abcdq", [SESSION] * 4 + ["quiet"], strict=True):
            runs.append(await rig.start({"name": name}, session_id=session_id))
            await trio.sleep(1)
        assert await order_of(rig, runs) == "abqcd"


async def test_a_new_priority_puts_a_run_behind_its_equals(virtual_clock):
    async with limited() as rig:
        runs = [await rig.start({"name": name}) for name in "abc"]
        runs.append(await rig.start({"name": "d", "yukta.priority": 5}))
        await runs[2].send(SetPriority(5))
        assert await order_of(rig, runs) == "adcb"


async def test_raising_a_limit_admits_at_once_and_lowering_it_stops_nothing(virtual_clock):
    async with limited(BUSY) as rig:
        runs = [await rig.start() for _ in range(4)]
        await rig.engine.set_limits(SetLimits(3))
        assert await statuses(runs) == "RUNNING RUNNING RUNNING QUEUED"
        await rig.engine.set_limits(SetLimits(2))
        await runs[0].send(StopWorkflow(yukta.StopMode.CANCEL))
        assert await statuses(runs) == "STOPPED RUNNING RUNNING QUEUED"
        await rig.engine.set_limits(SetLimits(0))
        assert await statuses(runs) == "STOPPED RUNNING RUNNING RUNNING"


async def test_limits_set_by_command_win_over_the_settings_from_then_on(virtual_clock, tmp_path):
    async with limited(data_dir=tmp_path) as rig:
        limits = await rig.engine.set_limits(SetLimits(7, max_per_session=2))
    async with limited(data_dir=tmp_path) as rig:
        assert rig.engine.limits == limits == yukta.engine.Limits(7, 0, 2)


async def test_a_paused_run_keeps_its_slot(virtual_clock):
    async with limited() as rig:
        runs = [await rig.start(), await rig.start()]
        await runs[0].send(PauseWorkflow())
        await trio.sleep(100)
        assert await statuses(runs) == "RUNNING QUEUED"


@pytest.mark.parametrize(
    "workflow",
    [
        over_items(work(failOn=[1], seconds=1)),
        over_items(work(hangOn=[1])),
        over_items(work(hangOn=[1]), timeoutSeconds=5),
    ],
    ids=["failure", "idle", "deadline"],
)
async def test_a_run_that_ends_badly_gives_its_slot_back(virtual_clock, workflow):
    async with limited(workflow) as rig:
        runs = [await rig.start(), await rig.start({"items": [2]})]
        assert (await runs[1].end()).status == "SUCCESS"
        assert rig.engine.figures().running == 0


async def test_a_slot_that_frees_as_the_queue_wait_ends_is_not_lost(virtual_clock):
    async with limited(queue_timeout="10s") as rig:
        runs = [await rig.start() for _ in range(5)]
        timed_out = [(await run.end()).status for run in runs].count("TIMED_OUT")
        figures = rig.engine.figures()
        assert (figures.running, await rig.engine.store.queue.length()) == (0, 0)
        assert figures.rejections["queue_timeout"] == timed_out >= 3


async def test_a_batch_is_accepted_whole_or_not_at_all(virtual_clock):
    async with limited(BUSY, queue_capacity=2) as rig:
        with pytest.raises(yukta.Overloaded):
            await rig.engine.start_batch(SESSION, "main", [{}] * 4)
        with pytest.raises(yukta.Invalid, match=r"payloads\[1\]"):
            await rig.engine.start_batch(SESSION, "main", [{}, []])
        assert await rig.history() == []
        assert len(await rig.engine.start_batch(SESSION, "main", [{}] * 3)) == 3


@pytest.mark.parametrize(
    "payload",
    [
        [1],
        {"x": object()},
        {"yukta.depth": 0},
        {"yukta.priority": "high"},
        {"yukta.priority": True},
        {"yukta.version": 3},
    ],
    ids=range(6),
)
async def test_a_bad_start_payload_starts_nothing(virtual_clock, payload):
    async with limited() as rig:
        with pytest.raises(yukta.Invalid, match="payload"):
            await rig.start(payload)
        assert await rig.history() == []
