"""What a run says of itself is what happened."""

from datetime import datetime
from itertools import pairwise

import pytest
import trio

import yukta
from tests.engine.rig import (
    approval,
    branching,
    child,
    finished,
    items,
    over_items,
    rigged,
    running,
    sink,
    work,
)
from tests.repairs.rig import DAY, after, flaky
from tests.support.workflows import SESSION, chain, line, node
from yukta.commands import Retry, RetryNode, SignalNode, StopWorkflow
from yukta.store import RunFilter


def release(**options):
    """An approval, behind which any decision but `hold` deploys."""
    cases = {"selector": "metadata['signal.decision']", "cases": {"hold": "held"}}
    branch = node("b", "BRANCH", mode="SELECT_KEY", defaultPort="ship", **cases)
    nodes = [approval(**options), branch, work("deploy"), sink(), sink("shelf")]
    return branching(nodes, "each a", "a b", "b deploy ship", "deploy out", "b shelf held")


def answer(wait, decision="approve"):
    return SignalNode(wait.node_id, wait.name, decision, wait_id=wait.wait_id)


@pytest.mark.parametrize(
    ("options", "word"), [({}, "rejct"), ({}, "hold"), ({"decisions": ["hold"]}, "rejct")]
)
async def test_a_word_that_is_not_a_decision_is_refused(virtual_clock, options, word):
    async with running(release(**options), items(1)) as run:
        with pytest.raises(yukta.Invalid):
            await run.send(SignalNode("a", "go", word))
        assert (len(await run.waits()), run.rig.calls) == (1, [])


async def test_a_branch_that_is_not_taken_is_skipped(virtual_clock):
    async with running(release(decisions=["hold"]), items(1)) as run:
        end = await after(run, SignalNode("a", "go", "hold"))
    assert end.status_of("b", "shelf", "deploy", "out") == "SUCCESS SUCCESS SKIPPED SKIPPED"
    assert end.status == "SUCCESS"


async def test_the_nodes_behind_a_dropped_rejection_are_skipped(virtual_clock):
    async with running(chain(approval(onReject="CONTINUE"), work("deploy"))) as run:
        end = await after(run, SignalNode("a", "go", "reject"))
    assert (end.status, end.status_of("a", "deploy", "out")) == (
        "SUCCESS",
        "SUCCESS SKIPPED SKIPPED",
    )


@pytest.mark.parametrize("rejected", [0, 75, 149])
async def test_one_rejection_leaves_the_other_approvals_open(virtual_clock, rejected):
    async with running(over_items(approval(), work("pay")), items(150)) as run:
        others = await run.waits()
        await run.send(answer(others.pop(rejected), "reject"))
        assert ((await run.look()).status, await run.waits()) == ("RUNNING", others)
        for wait in others:
            await run.engine.command(run.id, answer(wait))
        end = await run.end()
    assert (end.status, sorted(end.results)) == ("FAILURE", [wait.payload for wait in others])
    assert (len(end.calls), end.counts("a")[-1]) == (149, 1)


async def test_approvals_that_outlive_a_rejection_outlive_a_crash_too(virtual_clock, boot):
    async with boot(over_items(approval(), work("pay"))) as rig:
        run = await rig.start()
        await trio.sleep(1)
        first, second, third = await run.waits()
        await run.send(answer(first, "reject"))
        await run.send(answer(second))
    async with boot() as rig:
        run = rig.adopt(run)
        await trio.sleep(1)
        assert await run.waits() == [third]
        end = await after(run, answer(third))
        assert (end.status, end.results) == ("FAILURE", [2, 3])
        again = await run.send(Retry())
        [asked_again] = await again.waits()
        assert (await after(again, answer(asked_again))).calls.payloads("pay") == [2, 3, 1]


async def test_one_timeout_leaves_the_other_approvals_open(virtual_clock):
    workflow = over_items(work("slow", seconds=10), approval(timeoutSeconds=25))
    async with running(workflow) as run:
        await trio.sleep(40)
        others = await run.waits()
        assert [wait.payload for wait in others] == [2, 3]
        for wait in others:
            await run.send(answer(wait))
        end = await run.end()
    assert (end.status, end.results) == ("FAILURE", [2, 3])


async def test_a_node_that_a_drain_made_drop_its_input_is_stopped(virtual_clock):
    workflow = over_items(node("a", "DELAY", delayMs=1000), work("b"))
    async with running(workflow, items(300)) as run:
        end = await after(run, StopWorkflow())
    assert (end.status, end.status_of("a"), end.results) == ("STOPPED", "STOPPED", [])


async def test_a_drain_leaves_no_node_green_that_did_not_finish_its_input(virtual_clock):
    async with running(over_items(work(seconds=1)), items(300)) as run:
        await trio.sleep(25.5)
        end = await after(run, StopWorkflow())
    assert end.status == "STOPPED"
    assert ("STOPPED" in end.status_of("each", "a")) == (len(end.results) < 300)


LOSSY = {
    "continue": flaky("a", {"n": 1}, engine={"onError": "CONTINUE"}),
    "invalid": node("a", "VALIDATE", required=["sku"]),
    "errorPort": node("a", "CONTENT_FILTER", paths=["sku"], errorPort="error"),
}


@pytest.mark.parametrize("lossy", LOSSY.values(), ids=LOSSY)
@pytest.mark.parametrize("depth", [0, 1, 2])
async def test_a_failure_that_goes_nowhere_is_counted_up_to_the_root(virtual_clock, lossy, depth):
    flows = {"main": chain(child("c")), "child": chain(child("c", "inner"))}
    async with rigged(**flows, inner=over_items(lossy)) as rig:
        payload = {"items": [{"n": 1}, {"sku": 2}]}
        end = await (await rig.start(payload, ["inner", "child", "main"][depth])).end()
        rows = await rig.history()
    assert (end.status, end.snapshot.failed_messages) == ("SUCCESS", 1)
    assert [row.failed_messages for row in rows] == [1] * (depth + 1)


async def test_the_outcome_is_in_the_row(virtual_clock, boot):
    labelled = line(node("in", "API_TRIGGER"), node("out", "OUTCOME_TERMINAL", outcome="FAILED"))
    async with boot(labelled, plain=chain()) as rig:
        for name in ("main", "plain"):
            await (await rig.start(None, name)).end()
    async with boot() as rig:
        rows = [(row.status, row.outcome) for row in await rig.history()]
    assert rows == [("SUCCESS", "FAILED"), ("SUCCESS", None)]


@pytest.mark.parametrize(("runs", "each"), [(1, 6), (6, 1), (2, 3)])
async def test_a_cursor_outlives_the_approval_that_it_came_from(virtual_clock, runs, each):
    async with rigged(over_items(approval())) as rig:
        for _ in range(runs):
            await rig.start(items(each))
        await trio.sleep(1)
        everything, seen, cursor = await rig.engine.approvals(SESSION), [], None
        while page := await rig.engine.history.approvals_with_cursors(SESSION, 2, cursor):
            seen += [wait for _, wait in page]
            cursor, last = page[-1]
            await rig.engine.command(last.execution_id, answer(last))
            await trio.sleep(1)
    assert (seen, len(seen)) == (everything, 6)


async def test_a_cursor_outlives_the_run_that_it_came_from(virtual_clock):
    waiting = chain(approval(timeoutSeconds=10 * DAY))
    async with rigged(chain(), waiting=waiting, settings={"retention.max-age": "1d"}) as rig:
        older = await rig.start(None, "waiting")
        await (await rig.start()).end()
        [(cursor, _)] = await rig.engine.history.runs_with_cursors(RunFilter(), 1)
        await trio.sleep(2 * DAY)
        assert len(await rig.history()) == 1
        [(_, row)] = await rig.engine.history.runs_with_cursors(RunFilter(), 1, cursor)
    assert row.execution_id == older.id


async def test_a_nodes_output_has_the_time_at_which_it_left(virtual_clock, tmp_path):
    async with running(over_items(work(seconds=40, timeoutSeconds=50)), data_dir=tmp_path) as run:
        start = datetime.fromisoformat((await run.end()).snapshot.start_time)
        messages = (await run.engine.history.output(run.id, "a")).messages
    left = [datetime.fromisoformat(message.timestamp) - start for message in messages]
    assert [round(delay.total_seconds()) for delay in left] == [40, 80, 120]


@pytest.mark.parametrize("stalled_call", [1, 3])
async def test_a_rate_limit_does_not_bunch_calls_after_a_stall(autojump_clock, stalled_call):
    times = []

    @yukta.processor("STALL", effect="once", concurrency=8)
    async def stall(message, options, context):
        times.append(trio.current_time())
        if len(times) == stalled_call:
            autojump_clock.jump(0.35)  # As when a first use blocks the loop.
        return yukta.KEEP

    limited = node("a", stall, engine={"rateLimit": {"perSecond": 10}})
    assert (await finished(over_items(limited), items(8), plugins=[stall])).status == "SUCCESS"
    assert min(later - earlier for earlier, later in pairwise(times)) >= 0.099


async def test_failed_messages_include_those_that_failed_the_run(virtual_clock):
    end = await finished(over_items(work(failOn=[1, 3], seconds=1, concurrency=3)))
    assert (end.status, end.snapshot.failed_messages) == ("FAILURE", 2)


async def test_a_wait_that_times_out_with_nowhere_to_go_is_a_failed_message(virtual_clock):
    nodes = [approval(timeoutSeconds=60, routeByDecision=True), sink()]
    end = await finished(branching(nodes, "each a", "a out approve"), items(2))
    assert (end.results, end.snapshot.failed_messages) == ([], 2)


async def test_the_log_says_who_answered_a_wait_and_how(virtual_clock):
    async with running(chain(approval())) as run:
        [wait] = await run.engine.approvals(SESSION)
        await run.send(answer(wait), "key:ops")
        await run.end()
        lines = [entry.message for entry in (await run.engine.history.log(run.id)).entries]
    assert f"The wait {wait.wait_id} was answered 'approve' by key:ops" in lines


async def test_a_run_that_was_only_drained_has_nothing_to_retry(virtual_clock):
    async with running(over_items(approval())) as run:
        await run.send(StopWorkflow())
        assert (await run.end()).status == "STOPPED"
        with pytest.raises(yukta.Conflict, match="was drained"):
            await run.send(Retry())


async def test_whoever_would_refuse_the_retry_of_a_node_refuses_that_of_its_run(virtual_clock):
    async with running(over_items(flaky("pay", 2))) as run:
        await run.end()
        run.engine.control.reviewers.append(
            lambda review: "Not that" if review.command == RetryNode("pay") else None
        )
        with pytest.raises(yukta.Forbidden, match="Not that"):
            await run.send(Retry())
