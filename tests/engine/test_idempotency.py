import pytest
import trio

import yukta
from tests.engine.rig import approval, rigged
from tests.support.workflows import SESSION, chain
from yukta.commands import StopWorkflow

ONE_SLOT = {"execution.max-concurrent": 1, "execution.on-limit": "REJECT"}


@pytest.mark.parametrize("on_disk", [False, True])
async def test_simultaneous_duplicates_start_one_run(virtual_clock, tmp_path, on_disk):
    ids = []

    async def start():
        ids.append((await rig.start(key="k")).id)

    async with rigged(chain(), data_dir=tmp_path if on_disk else None) as rig:
        async with trio.open_nursery() as nursery:
            for _ in range(20):
                nursery.start_soon(start)
        [run] = await rig.history()
    assert ids == [run.execution_id] * 20


async def test_a_key_belongs_to_one_workflow_of_one_session(virtual_clock):
    async with rigged(chain(), other=chain()) as rig:
        await rig.apply(chain(), "elsewhere")
        await rig.start(key="k")
        await rig.start(key="K")
        await rig.start(key="k", workflow_id="other")
        await rig.start(key="k", session_id="elsewhere")
        assert len(await rig.history()) == 4


async def test_a_key_lasts_a_day_after_its_run_ends_also_across_a_reopening(
    virtual_clock, tmp_path
):
    async with rigged(chain(), data_dir=tmp_path) as rig:
        first = await rig.start(key="k")
    await trio.sleep(86_399)
    async with rigged(data_dir=tmp_path) as rig:
        again = await rig.start(key="k")
        assert (again.id, (await again.end()).status) == (first.id, "SUCCESS")
        await trio.sleep(2)
        later = await rig.start(key="k")
        assert first.id != later.id == (await rig.start(key="k")).id


async def test_a_duplicate_needs_no_slot_and_a_refused_start_keeps_its_key(virtual_clock):
    async with rigged(chain(approval()), settings=ONE_SLOT) as rig:
        first = await rig.start(key="first")
        assert (await rig.start(key="first")).id == first.id
        with pytest.raises(yukta.Overloaded):
            await rig.start(key="second")
        await first.send(StopWorkflow())
        assert (await (await rig.start(key="second")).look()).status == "RUNNING"


async def test_a_caller_that_gave_up_on_its_start_makes_no_second_run(virtual_clock, tmp_path):
    async with rigged(chain(), data_dir=tmp_path) as rig:
        for turns in range(12):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(rig.start, {}, "main", SESSION, f"k{turns}")
                for _ in range(turns**2):
                    await trio.lowlevel.checkpoint()
                nursery.cancel_scope.cancel()
            await rig.start({}, key=f"k{turns}")
        assert len(await rig.history()) == 12


async def test_a_repeated_batch_gives_the_same_runs_in_order(virtual_clock):
    async with rigged(chain()) as (engine, _):
        payloads = [{"n": n} for n in range(12)]
        await engine.start_batch(SESSION, "main", payloads, idempotency_key="k")
        again = await engine.start_batch(SESSION, "main", payloads, idempotency_key="k")
        assert [(await run.wait()).results[0] for run in again] == payloads


async def test_a_duplicate_finds_its_run_after_the_workflow_was_removed(virtual_clock):
    async with rigged(chain()) as rig:
        first = await rig.start(key="k")
        await rig.apply(None, other=chain())
        assert (await rig.start(key="k")).id == first.id
