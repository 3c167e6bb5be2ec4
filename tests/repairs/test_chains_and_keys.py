"""Only the newest run of a chain goes on, and an idempotency key follows the chain."""

import pytest
import trio

import yukta
from tests.engine.rig import approval, items, over_items, rigged, work
from tests.repairs.rig import DAY, after, counts, failed, flaky
from tests.support.workflows import SESSION, chain
from yukta.commands import Restart, RestartFromNode, Retry, RetryNode, SignalNode

FAILS_TWICE = over_items(work(failOn=[1, 3], times=1))


@pytest.mark.parametrize(
    "command", [Retry(), Retry(latest=True), RetryNode("a"), RestartFromNode("a")], ids=repr
)
async def test_an_older_run_is_refused_and_names_the_newest(virtual_clock, boot, command):
    async with boot(FAILS_TWICE) as rig:
        first = await failed(rig)
        second = await first.send(Retry())
        third = await second.send(Retry())
    async with boot() as rig:
        for old in map(rig.adopt, (first, second)):
            with pytest.raises(yukta.Conflict, match=third.id):
                await old.send(command)
            with pytest.raises(yukta.Conflict, match=third.id):
                await counts(old, command)
        assert [row.continued_by for row in await rig.history()] == [second.id, third.id, None]
        assert (await rig.adopt(first).look()).snapshot.continued_by == second.id
    assert rig.calls.payloads("a") == [1, 1, 2, 3, 3]


@pytest.mark.parametrize("on_disk", [False, True])
async def test_retries_at_the_same_moment_make_one_run(virtual_clock, tmp_path, on_disk):
    refusals = []

    async def retry():
        try:
            await run.send(Retry())
        except yukta.Conflict as refusal:
            refusals.append(refusal)

    async with rigged(over_items(flaky("a", 2)), data_dir=tmp_path if on_disk else None) as rig:
        run = await failed(rig)
        async with trio.open_nursery() as nursery:
            for _ in range(5):
                nursery.start_soon(retry)
    assert (len(refusals), rig.calls.payloads("a")) == (4, [1, 2, 2, 3])


async def test_a_run_that_was_restarted_cannot_also_be_retried(virtual_clock):
    async with rigged(over_items(flaky("a", 2))) as rig:
        run = await failed(rig)
        restarted = await run.send(Restart())
        with pytest.raises(yukta.Conflict, match=restarted.id):
            await run.send(Retry())


async def test_a_retry_goes_on_at_every_node_that_failed(virtual_clock):
    async with rigged(over_items(flaky("a", 3), flaky("b", 2, seconds=1))) as rig:
        end = await after(await failed(rig), Retry())
    assert end.results == [1, 2, 3]
    assert (end.calls.payloads("a"), end.calls.payloads("b")) == ([1, 2, 3, 3], [1, 2, 2, 3])


@pytest.mark.parametrize("workflow", [chain(), chain(approval())], ids=["ended", "waiting"])
async def test_a_key_with_another_payload_is_a_conflict(virtual_clock, boot, workflow):
    async with boot(workflow) as rig:
        first = await rig.start({"amount": 5, "to": "A"}, key="k")
        with pytest.raises(yukta.Conflict, match="another payload"):
            await rig.start({"amount": 500, "to": "A"}, key="k")
    async with boot() as rig:
        with pytest.raises(yukta.Conflict, match="another payload"):
            await rig.start({"amount": 500, "to": "A"}, key="k")
        assert (await rig.start({"to": "A", "amount": 5}, key="k")).id == first.id


@pytest.mark.parametrize("counts_sent", [[1, 3], [1], [1, 2, 3]])
async def test_a_batchs_key_with_other_payloads_is_a_conflict(virtual_clock, counts_sent):
    async with rigged(chain()) as rig:
        await rig.engine.start_batch(SESSION, "main", [items(1), items(2)], idempotency_key="k")
        payloads = [items(count) for count in counts_sent]
        with pytest.raises(yukta.Conflict):
            await rig.engine.start_batch(SESSION, "main", payloads, idempotency_key="k")
        assert len(await rig.history()) == 2


async def test_a_key_lasts_while_its_run_waits_and_a_day_longer(virtual_clock):
    async with rigged(chain(approval(timeoutSeconds=10 * DAY))) as rig:
        run = await rig.start(key="k")
        await trio.sleep(3 * DAY)
        assert (await rig.start(key="k")).id == run.id
        await run.send(SignalNode("a", "go", "approve"))
        await trio.sleep(DAY - 10)
        assert (await rig.start(key="k")).id == run.id
        await trio.sleep(20)
        assert (await rig.start(key="k")).id != run.id


async def test_a_key_follows_retries_and_lasts_from_the_end_of_the_last(virtual_clock, boot):
    async with boot(FAILS_TWICE) as rig:
        run = await failed(rig, key="k")
        for _ in range(2):
            await trio.sleep(0.9 * DAY)
            run = await run.send(Retry())
            assert (await rig.start(key="k")).id == run.id
    async with boot() as rig:
        await trio.sleep(0.9 * DAY)
        assert (await rig.start(key="k")).id == run.id
