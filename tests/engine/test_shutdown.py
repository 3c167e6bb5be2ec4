import pytest
import trio

import yukta
from tests.engine.rig import HOUR, approval, child, over_items, rigged, running, work
from tests.support.workflows import chain, node
from yukta import StopMode
from yukta.commands import Restart, SignalNode, StopWorkflow
from yukta.model import new_id


@pytest.mark.parametrize(
    "workflow", [over_items(work(seconds=10)), chain(child())], ids=["own", "in a child"]
)
async def test_a_call_in_flight_lands_and_the_rest_waits_for_the_next_opening(
    virtual_clock, tmp_path, workflow
):
    async with running(workflow, data_dir=tmp_path, child=over_items(work(seconds=10))) as run:
        pass
    assert (run.rig.calls.payloads("a"), round(trio.current_time())) == ([1], 10)
    async with rigged(data_dir=tmp_path) as rig:
        end = await rig.adopt(run).end()
    assert (end.status, end.calls.payloads("a"), end.snapshot.in_doubt) == ("SUCCESS", [2, 3], [])


@pytest.mark.parametrize(
    ("effect", "settings", "seconds", "status"),
    [
        ("once", {}, 45, "SUCCESS"),
        ("repeatable", {}, 30, "SUCCESS"),
        ("once", {"execution.shutdown-timeout": "10s"}, 10, "ABORTED"),
    ],
)
async def test_a_call_with_a_side_effect_gets_its_own_timeout_to_land(
    virtual_clock, tmp_path, effect, settings, seconds, status
):
    workflow = over_items(work(seconds=45, timeoutSeconds=50, effect=effect))
    async with running(workflow, data_dir=tmp_path, settings=settings) as run:
        pass
    assert round(trio.current_time()) == seconds
    async with rigged(data_dir=tmp_path) as rig:
        end = await rig.adopt(run).end()
    assert (end.status, len(end.snapshot.in_doubt)) == (status, status == "ABORTED")


@pytest.mark.parametrize(
    "waiter",
    [
        node("a", "DELAY", delayMs=HOUR * 1000),
        approval(onTimeout="CONTINUE"),
        work(failOn=[1], engine={"retry": {"backoffMs": 9000}, "onError": "CONTINUE"}),
        child(timeoutSeconds=HOUR),
    ],
    ids=lambda waiter: waiter["type"],
)
async def test_a_wait_does_not_delay_a_shutdown(virtual_clock, tmp_path, waiter):
    inner = chain(approval(onTimeout="CONTINUE"))
    async with running(over_items(waiter), data_dir=tmp_path, child=inner) as run:
        pass
    assert trio.current_time() < 1
    async with rigged(data_dir=tmp_path) as rig:
        assert (await rig.adopt(run).end()).status == "SUCCESS"


async def test_queued_runs_keep_their_order_for_the_next_opening(virtual_clock, tmp_path):
    setup = {"data_dir": tmp_path, "settings": {"execution.max-concurrent": 1}}
    async with running(over_items(work(seconds=10)), {"items": [1, 2]}, **setup) as first:
        for item, priority in [(4, 0), (5, 0), (3, 1), (6, 0)]:
            last = await first.rig.start({"items": [item], "yukta.priority": priority})
    async with rigged(**setup) as rig:
        end = await rig.adopt(last).end()
    assert (end.calls.payloads("a"), end.time) == ([2, 3, 4, 5, 6], 60)


async def test_a_closing_engine_refuses_starts_but_takes_answers(virtual_clock):
    async with running(chain(approval())) as run:
        await run.engine.wind_down()
        with pytest.raises(yukta.Overloaded, match="shutting down"):
            await run.rig.start()
        assert run.engine.figures().rejections == {"shutdown": 1}
        await run.send(SignalNode("a", "go", "approve"))
        assert await run.waits() == []


async def test_a_restart_that_a_closing_engine_refuses_stops_nothing(virtual_clock):
    async with running(chain(approval())) as run:
        await run.engine.wind_down()
        with pytest.raises(yukta.Overloaded):
            await run.send(Restart())
        assert (await run.look()).status == "RUNNING"


async def test_whoever_waits_for_a_run_is_told_that_the_engine_closed(virtual_clock):
    async with running(chain(approval())) as run:
        execution = run.engine.execution(run.id)
    with pytest.raises(yukta.Unavailable, match="closed"):
        await execution.wait()


async def test_downtime_counts_on_no_deadline(virtual_clock, tmp_path):
    async with running(chain(approval(), timeoutSeconds=100), data_dir=tmp_path) as run:
        await trio.sleep(40)
    await trio.sleep(1000)
    async with rigged(data_dir=tmp_path) as rig:
        end = await rig.adopt(run).end()
    assert (end.status, end.time) == ("TIMED_OUT", 1100)


@pytest.mark.parametrize(
    "limited",
    [
        over_items(work("held", seconds=1), timeoutSeconds=10),
        over_items(work("held", seconds=1, engine={"deadlineMs": 10_000})),
        chain(child(timeoutSeconds=10)),
    ],
    ids=["run", "node", "child"],
)
async def test_a_run_that_a_shutdown_holds_back_does_not_time_out(virtual_clock, tmp_path, limited):
    others = {"slow": chain(work(seconds=25)), "child": over_items(work("held", seconds=1))}
    async with rigged(limited, data_dir=tmp_path, **others) as rig:
        await rig.start(workflow_id="slow")
        run = await rig.start()
        await trio.sleep(0.5)
    async with rigged(data_dir=tmp_path) as rig:
        assert (await rig.adopt(run).end()).status == "SUCCESS"


async def test_a_drain_goes_on_at_the_next_opening(virtual_clock, tmp_path):
    async with running(over_items(work(seconds=5)), data_dir=tmp_path) as run:
        await run.send(StopWorkflow(StopMode.DRAIN, "enough"))
    async with rigged(data_dir=tmp_path) as rig:
        end = await rig.adopt(run).end()
    assert (end.status, end.error, end.results) == ("STOPPED", "enough", [1, 2, 3])


async def test_an_aborted_run_counts_the_messages_that_it_held(virtual_clock, tmp_path):
    workflow = over_items(work(hangOn=[2], timeoutSeconds=100))
    hasty = {"execution.shutdown-timeout": "1s"}
    async with running(workflow, data_dir=tmp_path, settings=hasty) as run:
        pass
    async with rigged(data_dir=tmp_path) as rig:
        end = await rig.adopt(run).end()
    assert (end.status, end.counts("a")) == ("ABORTED", (3, 1, 2, 0))


def test_ids_made_within_one_millisecond_sort_by_arrival(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("time.time_ns", iter(range(10**18, 10**18 + 10**6, 10**4)).__next__)
        ids = [new_id() for _ in range(100)]
    assert ids == sorted(ids)
