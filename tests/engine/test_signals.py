from datetime import datetime

import pytest
import trio

import yukta
from tests.engine.rig import (
    HOUR,
    approval,
    finished,
    items,
    over_items,
    rigged,
    running,
    sink,
    ticks,
    with_dead_letters,
)
from tests.support.workflows import chain, each, line, node
from yukta.commands import PauseWorkflow, ResumeWorkflow, SignalNode


def answer(decision="approve", wait=None, data=None):
    return SignalNode("a", "go", decision, data, wait and wait.wait_id)


async def test_each_answer_reaches_its_own_message(virtual_clock):
    async with running(with_dead_letters(approval(engine={"onError": "ROUTE"}))) as run:
        waits = {wait.payload: wait for wait in await run.waits()}
        assert len({wait.wait_id for wait in waits.values()}) == 3
        await run.send(answer("approve", waits[3]))
        await run.send(answer("reject", waits[1]))
        assert (run.rig.calls.payloads("out"), run.rig.calls.payloads("dead")) == ([3], [1])
        assert await run.waits() == [waits[2]]


async def test_an_answer_that_names_no_wait_goes_to_the_first_message(virtual_clock):
    async with rigged(over_items(approval())) as rig:
        for _ in range(20):  # Trio starts the tasks of one moment in either order.
            run = await rig.start()
            await trio.sleep(1)
            assert [wait.payload for wait in await run.waits()] == [1, 2, 3]
            for _ in range(3):
                await run.send(answer())
            assert (await run.end()).results == [1, 2, 3]


async def test_a_released_message_says_who_decided_what(virtual_clock):
    async with running(line(ticks(count=1), approval(), sink())) as run:
        await run.send(answer("APPROVE", data={"note": "fine"}), "key:ops")
        [call] = (await run.end()).calls
    assert call.message.metadata == {
        "signal.name": "go",
        "signal.decision": "approve",
        "signal.data": {"note": "fine"},
        "signal.actor": "key:ops",
    }


@pytest.mark.parametrize(
    ("command", "refusal"),
    [
        (answer("deny"), yukta.Invalid),
        (answer(""), yukta.Invalid),
        (SignalNode("a", "other", "approve"), yukta.Conflict),
        (SignalNode("a", "go", "approve", wait_id="unknown"), yukta.Conflict),
    ],
)
async def test_a_wrong_answer_is_refused_and_the_wait_stays_open(virtual_clock, command, refusal):
    async with running(chain(approval())) as run:
        waits = await run.waits()
        with pytest.raises(refusal):
            await run.send(command)
        assert await run.waits() == waits != []


async def test_a_wait_takes_only_one_of_two_simultaneous_answers(virtual_clock):
    refused = []

    async def decide(run, command):
        try:
            await run.send(command)
        except yukta.Conflict:
            refused.append(command.decision)

    async with running(over_items(approval(onReject="CONTINUE"))) as run:
        wait = (await run.waits())[0]
        async with trio.open_nursery() as nursery:
            for decision in ("approve", "reject"):
                nursery.start_soon(decide, run, answer(decision, wait))
        [loser] = refused
        assert (await run.look()).results == [wait.payload] * (loser == "reject")
        assert len(await run.waits()) == 2


async def test_a_signal_before_its_wait_is_refused_plainly(virtual_clock):
    async with running(chain(node("late", "DELAY", delayMs=5000), approval())) as run:
        with pytest.raises(yukta.Conflict, match="not waiting"):
            await run.send(answer())
        assert (await run.look(after=10)).results == []


async def test_an_early_signal_is_stored_and_used_once(virtual_clock, tmp_path):
    workflow = over_items(node("late", "DELAY", delayMs=5000), approval(acceptEarly=True))
    async with running(workflow, data_dir=tmp_path) as run:
        await run.send(answer())
        with pytest.raises(yukta.Invalid):
            await run.send(answer("deny"))
    async with rigged(data_dir=tmp_path) as rig:
        run = rig.adopt(run)
        assert (await run.look(after=60)).results == [1]
        assert [wait.payload for wait in await run.waits()] == [2, 3]


async def test_a_signal_sent_as_soon_as_the_start_returns_is_never_lost(virtual_clock):
    async with rigged(chain(approval(acceptEarly=True))) as rig:
        run = await (await rig.start()).send(answer())
        assert (await run.look()).status == "SUCCESS"


async def test_a_rejection_is_not_asked_again_by_a_retry(virtual_clock):
    async with running(chain(approval(engine={"retry": {}}))) as run:
        await run.send(answer("reject", data="too dear"))
        end = await run.end()
    assert (end.status, end.time) == ("FAILURE", 0)
    assert "too dear" in end.error


@pytest.mark.parametrize(
    ("on_timeout", "status", "results"), [("FAIL", "FAILURE", 0), ("CONTINUE", "SUCCESS", 3)]
)
async def test_a_wait_expires_after_an_hour(virtual_clock, on_timeout, status, results):
    end = await finished(over_items(approval(onTimeout=on_timeout)))
    assert (end.status, len(end.results), end.time) == (status, results, HOUR)


async def test_a_pause_moves_the_expiry_of_a_wait(virtual_clock):
    async with running(chain(approval(timeoutSeconds=100))) as run:
        [before] = await run.waits()
        await run.send(PauseWorkflow())
        await trio.sleep(HOUR)
        await run.send(ResumeWorkflow())
        [after] = await run.waits()
        moved = datetime.fromisoformat(after.expires_at) - datetime.fromisoformat(before.expires_at)
        assert (after.wait_id, round(moved.total_seconds())) == (before.wait_id, HOUR)
        assert (await run.end()).time == HOUR + 100


async def test_an_answer_during_a_pause_is_kept_for_the_resume(virtual_clock):
    async with running(chain(approval())) as run:
        await run.send(PauseWorkflow())
        await run.send(answer())
        assert (await run.look(after=2 * HOUR)).results == []
        await run.send(ResumeWorkflow())
        assert len((await run.end()).results) == 1


async def test_at_most_256_messages_wait_and_an_answer_makes_room(virtual_clock):
    async with running(over_items(approval()), items(300)) as run:
        assert {wait.payload for wait in await run.waits()} == set(range(1, 257))
        await run.send(answer(wait=(await run.waits())[100]))
        assert max(wait.payload for wait in await run.waits()) == 257


async def test_open_waits_keep_their_ids_and_expiry_when_the_engine_reopens(
    virtual_clock, tmp_path
):
    async with running(chain(each(), approval()), data_dir=tmp_path) as run:
        waits = {wait.payload: wait for wait in await run.waits()}
        await run.send(answer(wait=waits.pop(2)))
    await trio.sleep(600)
    async with rigged(data_dir=tmp_path) as rig:
        run = rig.adopt(run)
        assert {wait.payload: wait for wait in await run.waits()} == waits
        await run.send(answer(wait=waits[3]))
        end = await run.end()
    assert (end.results, end.time) == ([2, 3], HOUR)


async def test_delays_add_up_and_downtime_counts_toward_them(virtual_clock, tmp_path):
    async with running(over_items(node("a", "DELAY", delayMs=100_000)), data_dir=tmp_path) as run:
        await trio.sleep(150)
    await trio.sleep(30)
    async with rigged(data_dir=tmp_path) as rig:
        end = await rig.adopt(run).end()
    assert (end.results, end.time) == ([1, 2, 3], 300)
