"""A step is one message, and a restarted run is displaced like any other."""

import pytest

from tests.engine.rig import approval, items, over_items, running, work
from tests.support.workflows import chain, settle
from yukta.commands import (
    EnableStepMode,
    PauseNode,
    PauseWorkflow,
    Restart,
    StepNode,
)


async def test_a_newer_start_displaces_a_run_that_was_restarted(virtual_clock):
    newest_only = chain(approval(), concurrency={"limit": 1, "onLimit": "CANCEL_OLDEST"})
    async with running(newest_only) as run:
        restarted = await run.send(Restart())
        newer = await run.rig.start()
        await settle()
        assert [wait.execution_id for wait in await run.waits()] == [newer.id]
        assert (await restarted.look()).status == "CANCELLED"


@pytest.mark.parametrize("hold", [PauseWorkflow(), PauseNode("a"), EnableStepMode("a")], ids=repr)
@pytest.mark.parametrize("policy", [{}, {"rateLimit": {"perSecond": 1}}], ids=["free", "limited"])
@pytest.mark.parametrize("concurrency", [1, 4])
async def test_each_step_lets_one_message_through(virtual_clock, hold, policy, concurrency):
    workflow = over_items(work(seconds=1, concurrency=concurrency, engine=policy))
    async with running(workflow, items(20)) as run:
        await run.send(hold)
        before = len((await run.look(after=30)).calls)
        for steps in range(1, 6):
            await run.send(StepNode("a"))
            assert len((await run.look(after=30)).calls) == before + steps


async def test_steps_that_are_sent_at_once_add_up(virtual_clock):
    async with running(over_items(work(seconds=1)), items(20)) as run:
        await run.send(PauseWorkflow())
        for _ in range(5):
            await run.send(StepNode("a"))
        assert len((await run.look(after=30)).calls) == 1 + 5
