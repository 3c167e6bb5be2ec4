"""Retention keeps what needs a person, and a restored copy waits for one."""

import os

import trio

from tests.engine.rig import HOUR, approval, child, over_items, rigged, work
from tests.repairs.rig import DAY, after, doubtful, failed
from tests.support.server import Server, eventually
from tests.support.workflows import SESSION, chain, node
from yukta.commands import Dismiss, Retry, SignalNode
from yukta.store import back_up

SMALL = {"retention.max-size": "1MB"}


async def overfill(rig):
    runs = [await rig.start({"text": os.urandom(2**17).hex()}, "bulk") for _ in range(8)]
    return [run.id for run in runs]


async def kept(rig):
    return [row.execution_id for row in await rig.history()]


async def test_size_spares_doubts_and_new_runs_and_says_what_it_removes(
    virtual_clock, tmp_path, caplog
):
    paying = over_items(doubtful("a", 2))
    async with rigged(paying, bulk=chain(), data_dir=tmp_path, settings=SMALL) as rig:
        run = await failed(rig)
        bulk = await overfill(rig)
        await trio.sleep(55)
        assert await kept(rig) == [run.id, *bulk]
        caplog.clear()
        await trio.sleep(HOUR)
        assert bulk[0] not in await kept(rig)
        assert "retention.max-size" in caplog.text
        assert (await after(run, Retry(doubts="done"))).results == [1, 2, 3]


async def test_age_spares_a_doubt_until_it_is_dismissed(virtual_clock):
    flows = {"main": chain(child()), "child": over_items(doubtful("a", 2))}
    async with rigged(**flows, settings={"retention.max-age": "1d"}) as rig:
        run = await failed(rig)
        await trio.sleep(2 * DAY)
        assert len(await kept(rig)) == 2
        await run.send(Dismiss())
        await trio.sleep(2 * DAY)
        assert await kept(rig) == []


async def test_a_failed_child_is_kept_for_as_long_as_its_parent_can_be_retried(virtual_clock):
    """Or the retry would start a new child, and pay again."""
    paying = over_items(work("pay"), work("read", failOn=[3], times=1, effect="repeatable"))
    async with rigged(chain(child()), child=paying, settings={"retention.max-age": "2d"}) as rig:
        run = await failed(rig)
        await trio.sleep(1.9 * DAY)
        end = await after(run, Retry())
    assert (end.status, end.calls.payloads("pay")) == ("SUCCESS", [1, 2, 3])


async def test_the_unfinished_runs_of_a_restored_backup_wait_for_a_person(tmp_path, mock):
    live, copy = tmp_path / "live", tmp_path / "data"
    copy.mkdir()
    post = node("post", "HTTP_REQUEST", url=mock.url(), method="POST")
    async with rigged(chain(approval(acceptEarly=True), post), data_dir=live) as rig:
        run = await rig.start()
        await trio.to_thread.run_sync(back_up, live, copy / "yukta.db")
        assert (await after(run, SignalNode("a", "go", "approve"))).status == "SUCCESS"
    with Server(tmp_path) as restored:
        held = restored.get(f"/api/executions/{run.id}")
        assert (held["status"], held["unresolved"], mock.count()) == ("ABORTED", True, 1)
        assert "restored" in held["error"]
        recovered = restored.post(f"/api/executions/{run.id}/recover")["executionId"]
        eventually(lambda: restored.get(f"/api/sessions/{SESSION}/approvals"))
        restored.post(f"/api/executions/{recovered}/nodes/a/signal", name="go", decision="approve")
        assert restored.wait_for(recovered)["status"] == "SUCCESS"
    before, again = (sent.headers["Idempotency-Key"] for sent in mock.requests)
    assert before == again
