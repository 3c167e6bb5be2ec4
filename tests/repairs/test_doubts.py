"""A person settles each call in doubt: `done`, `fail` or `repeat`."""

import pytest

import yukta
from tests.engine.rig import (
    approval,
    child,
    finished,
    items,
    over_items,
    rigged,
    running,
    with_dead_letters,
    work,
)
from tests.repairs.rig import (
    RETRY,
    Services,
    after,
    counts,
    doubtful,
    doubts_of,
    failed,
    flaky,
    loop,
    made_of_steps,
    unresolved,
)
from tests.support.http_mock import Answer
from tests.support.workflows import chain, node, settle
from yukta.commands import (
    Dismiss,
    Recover,
    Restart,
    RestartFromNode,
    Retry,
    RetryNode,
    Settlement,
    StopWorkflow,
)


def cut_off(*payloads, **config):
    return work(hangOn=list(payloads), times=1, **config)


async def crashed(boot, workflow, **others):
    async with boot(workflow, **others) as rig:
        run = await rig.start()
        await settle()
    return run


async def settled(run, settlement):
    """The end of a retry that settles the run's one doubt."""
    [doubt] = await doubts_of(run)
    return await after(run, Retry(doubts={doubt.call_key: settlement}))


@pytest.mark.parametrize("command", [Recover, Retry])
@pytest.mark.parametrize(("doubts", "made"), [("done", [1, 2, 3]), ("repeat", [1, 2, 2, 3])])
async def test_a_call_that_a_crash_cut_off_is_made_again_only_if_asked(
    virtual_clock, boot, command, doubts, made
):
    run = await crashed(boot, over_items(cut_off(2)))
    async with boot() as rig:
        end = await after(rig.adopt(run), command(doubts=doubts))
        assert await unresolved(rig) == []
    assert (end.results, end.calls.payloads("a"), end.snapshot.in_doubt) == ([1, 2, 3], made, [])
    assert len({call.key for call in end.calls}) == 3


@pytest.mark.parametrize("result", ["receipt", None, {"id": 7}, [8, 9]])
async def test_a_call_that_was_done_goes_on_with_the_given_result(virtual_clock, result):
    async with rigged(over_items(doubtful("a", 2))) as rig:
        end = await settled(await failed(rig), Settlement("done", result))
    assert (end.results, end.calls.payloads("a")) == ([1, result, 3], [1, 2, 3])


async def test_a_retry_of_one_node_settles_doubts_too(virtual_clock):
    async with rigged(over_items(doubtful("a", 2))) as rig:
        end = await after(await failed(rig), RetryNode("a", doubts="done"))
    assert (end.results, end.calls.payloads("a")) == ([1, 2, 3], [1, 2, 3])


@pytest.mark.parametrize(
    ("policy", "status", "results", "made"),
    [
        ({}, "FAILURE", [1], [1, 2]),
        ({"onError": "CONTINUE"}, "SUCCESS", [1, 3], [1, 2, 3]),
        (RETRY, "SUCCESS", [1, 2, 3], [1, 2, 2, 3]),
    ],
)
async def test_a_call_that_did_not_happen_goes_to_the_failure_policy(
    virtual_clock, boot, policy, status, results, made
):
    run = await crashed(boot, over_items(cut_off(2, engine=policy)))
    async with boot() as rig:
        end = await after(rig.adopt(run), Recover(doubts="fail"))
    assert (end.status, end.results, end.calls.payloads("a")) == (status, results, made)
    assert end.snapshot.in_doubt == []


async def test_each_doubt_gets_its_own_outcome(virtual_clock, boot):
    run = await crashed(
        boot, with_dead_letters(cut_off(1, 2, 3, concurrency=3, engine={"onError": "ROUTE"}))
    )
    outcomes = {1: Settlement("done", "one"), 2: Settlement("fail"), 3: Settlement("repeat")}
    async with boot() as rig:
        run = rig.adopt(run)
        doubts = {doubt.call_key: outcomes[doubt.payload] for doubt in await doubts_of(run)}
        end = await after(run, Recover(doubts))
    assert (end.calls.payloads("out"), end.calls.payloads("dead")) == (["one", 3], [2])
    assert sorted(end.calls.payloads("a")) == [1, 2, 3, 3]


async def test_a_settlement_outlasts_a_crash(virtual_clock, boot):
    run = await crashed(boot, over_items(cut_off(2)))
    one_slot = {"execution.max-concurrent": 1}
    async with boot(chain(work("busy", seconds=9, effect="none")), settings=one_slot) as rig:
        await rig.start()
        queued = await rig.adopt(run).send(Recover("done"))
        assert (await queued.look()).status == "QUEUED"
    async with boot() as rig:
        end = await rig.adopt(queued).end()
    assert (end.results, end.calls.payloads("a")) == ([1, 2, 3], [1, 2, 3])


async def test_a_childs_call_that_a_crash_cut_off_is_settled_at_the_root(virtual_clock, boot):
    run = await crashed(boot, chain(child("c")), child=over_items(cut_off(2)))
    async with boot() as rig:
        end = await settled(rig.adopt(run), Settlement("done", "receipt"))
        assert await unresolved(rig) == []
    assert (end.results[0]["results"], end.calls.payloads("a")) == ([1, "receipt", 3], [1, 2, 3])


async def test_settlements_that_do_not_fit_the_doubts_are_refused(virtual_clock, boot):
    run = await crashed(boot, over_items(cut_off(1, 2, concurrency=2)))
    done = Settlement("done")
    async with boot() as rig:
        run = rig.adopt(run)
        first, second = (doubt.call_key for doubt in await doubts_of(run))
        for doubts, named in [
            ({first: done}, second),
            ({}, first),
            ({first: done, second: done, "no-such-key": done}, "no-such-key"),
            ({first: done, second: Settlement("fail", "receipt")}, second),
            ({first: done, second: Settlement("repeat", "receipt")}, second),
        ]:
            with pytest.raises(yukta.Invalid) as refusal:
                await run.send(Recover(doubts))
            assert named in str(refusal.value.problems)
        assert (len(await rig.history()), len(rig.calls)) == (1, 2)


@pytest.mark.parametrize(
    ("settlement", "receipt"), [(Settlement("done", "R-1"), "R-1"), (Settlement("done"), None)]
)
async def test_a_step_that_was_done_returns_the_given_result(virtual_clock, settlement, receipt):
    services = Services(charge=[yukta.InDoubt("cut off")])

    async def order(context):
        return [await services.step(context, name) for name in ("charge", "ship")]

    async with rigged(chain(node("a", "STEPS")), plugins=[made_of_steps(order)]) as rig:
        run = await failed(rig, {"order": 7})
        [doubt] = await doubts_of(run)
        end = await settled(run, settlement)
    assert (doubt.call_key, doubt.target) == (services.keys[0], "the charge service")
    assert doubt.payload == {"order": 7}
    assert (end.results, services.called) == ([[receipt, "ship done"]], ["charge", "ship"])


async def test_a_step_that_did_not_happen_raises_in_its_node(virtual_clock):
    services = Services(charge=[yukta.InDoubt("cut off")])

    async def order(context):
        try:
            return await services.step(context, "charge")
        except yukta.CallFailed:
            return await services.step(context, "apologise")

    async with rigged(chain(node("a", "STEPS")), plugins=[made_of_steps(order)]) as rig:
        end = await settled(await failed(rig), Settlement("fail"))
    assert (end.results, services.called) == (["apologise done"], ["charge", "apologise"])
    assert end.snapshot.in_doubt == []


@pytest.mark.parametrize("strategy", ["ABORT", "RETRY", "SKIP"])
@pytest.mark.parametrize(
    ("settlement", "seen"), [(Settlement("done", 9), 9), (Settlement("done"), 1)]
)
async def test_a_round_that_was_done_hands_on_to_the_next(
    virtual_clock, strategy, settlement, seen
):
    twice = {"exitCondition": "#iterationCount >= 2", "failureStrategy": strategy}
    async with rigged(over_items(loop("a", doubtful("a", 1), **twice))) as rig:
        run = await failed(rig, items(1))
        assert len(rig.calls) == 1
        end = await settled(run, settlement)
    assert (end.results, end.calls.payloads("a")) == ([seen], [1, seen])
    assert len({call.key for call in end.calls}) == 2


@pytest.mark.filterwarnings("ignore:Async generator 'httpx2:ResourceWarning")
@pytest.mark.parametrize(
    ("settlement", "answer"),
    [(Settlement("done", {"id": 1}), {"id": 1}), (Settlement("done"), None)],
)
async def test_a_tool_call_that_was_done_has_the_result_as_its_answer(tools, settlement, answer):
    tools.gateway["tools/call"] = Answer(504)
    async with rigged(chain(node("a", "MCP_TOOL_CALL", url=tools.url, tool="refund"))) as rig:
        run = await failed(rig, {"order": 7})
        [doubt] = await doubts_of(run)
        end = await settled(run, settlement)
    assert "refund" in doubt.target
    assert doubt.call_key == tools.calls[0].meta["yukta/callKey"]
    assert [(result["success"], result["structured"]) for result in end.results] == [(True, answer)]
    assert tools.called == [("refund", {"order": 7})]


async def test_a_doubt_that_is_to_be_routed_is_not_retried_first(virtual_clock):
    routed = doubtful("a", 2, engine={**RETRY, "onDoubt": "ROUTE"})
    end = await finished(with_dead_letters(routed))
    assert (end.calls.payloads("a"), end.calls.payloads("dead")) == ([1, 2, 3], [2])
    assert ([doubt.payload for doubt in end.snapshot.in_doubt], end.status) == ([2], "SUCCESS")


async def test_a_dry_run_counts_once_calls_and_changes_nothing(virtual_clock):
    workflow = over_items(work("read", effect="repeatable"), work("pay"), doubtful("ship", 3))
    async with rigged(workflow) as rig:
        run = await failed(rig)
        before = await run.look()
        assert await counts(run, Retry(doubts="done")) == (5, 0, 1)
        assert await counts(run, RetryNode("ship")) == (5, 0, 1)
        assert await counts(run, RestartFromNode("ship")) == (3, 2, 1)
        assert await counts(run, Restart()) == (0, 5, 1)
        assert (await run.look(), len(await rig.history())) == (before, 1)


async def test_a_dry_run_of_a_recovery_counts_what_the_crash_left(virtual_clock, boot):
    run = await crashed(boot, over_items(cut_off(3)))
    async with boot() as rig:
        assert await counts(rig.adopt(run), Recover()) == (2, 0, 1)


async def test_a_restart_counts_the_calls_of_every_run_of_its_chain(virtual_clock):
    async with rigged(over_items(flaky("a", 2))) as rig:
        second = await (await failed(rig)).send(Retry())
        assert await counts(second, Restart()) == (0, 3, 0)
        assert (await after(second, Restart())).calls.payloads("a") == [1, 2, 2, 3, 1, 2, 3]


async def test_a_waiting_run_restarts_on_the_latest_definition_and_says_what_it_repeats(
    virtual_clock,
):
    paying = over_items(work("pay"))
    async with running(chain(child("c"), approval()), child=paying) as run:
        await run.rig.apply(chain(child("c")), child=paying)
        assert await counts(run, Restart(latest=True)) == (0, 3, 0)
        assert len(await run.waits()) == 1
        end = await after(run, Restart(latest=True))
        assert (end.status, await run.waits(), await unresolved(run.rig)) == ("SUCCESS", [], [])
    assert len({call.key for call in end.calls}) == 6


async def test_a_run_is_unresolved_until_it_is_continued_or_dismissed(virtual_clock, boot):
    flows = {
        "fine": chain(),
        "waiting": chain(approval()),
        "routed": with_dead_letters(doubtful("a", 3, engine={"onDoubt": "ROUTE"})),
    }
    async with boot(over_items(flaky("b", 2, times=2)), **flows) as rig:
        retried, dismissed = await failed(rig), await failed(rig)
        _, stopped, routed = [await rig.start(None, name) for name in flows]
        await stopped.send(StopWorkflow())
        assert await unresolved(rig) == [retried.id, dismissed.id, routed.id]
        await retried.send(Retry())
        await dismissed.send(Dismiss("Paid by hand"), actor="ops")
    async with boot() as rig:
        assert await unresolved(rig) == [routed.id]
        view = await rig.adopt(dismissed).look()
        await rig.adopt(routed).send(Dismiss())
        assert await unresolved(rig) == []
    dismissal = view.snapshot.dismissed
    assert (view.status, dismissal.reason, dismissal.actor) == ("FAILURE", "Paid by hand", "ops")


async def test_a_stop_that_cuts_a_call_off_leaves_the_run_unresolved(virtual_clock):
    async with running(over_items(cut_off(2))) as run:
        end = await after(run, StopWorkflow(yukta.StopMode.KILL))
    assert (end.status, end.snapshot.unresolved, len(end.snapshot.in_doubt)) == ("STOPPED", True, 1)


@pytest.mark.parametrize("command", [Dismiss(), Retry(), Restart()], ids=repr)
async def test_dealing_with_a_parent_resolves_its_child(virtual_clock, command):
    async with rigged(chain(child()), child=over_items(flaky("pay", 2))) as rig:
        await after(await failed(rig), command)
        assert await unresolved(rig) == []


@pytest.mark.parametrize("workflow", [chain(), chain(approval())], ids=["succeeded", "active"])
async def test_a_run_that_needs_no_attention_cannot_be_dismissed(virtual_clock, workflow):
    async with running(workflow) as run:
        with pytest.raises(yukta.Conflict):
            await run.send(Dismiss())
