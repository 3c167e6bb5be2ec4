"""What a boot makes of the runs that a crash left behind."""

import sqlite3
from contextlib import closing, suppress

import pytest
import trio

import yukta
from tests.engine.rig import (
    approval,
    branching,
    child,
    items,
    over_items,
    sink,
    ticks,
    with_dead_letters,
    work,
)
from tests.support.crashes import Cut, until_crash
from tests.support.workflows import SESSION, chain, line, node, session, settle, start
from yukta import commands
from yukta.engine.journal import Recorder, load_record
from yukta.store import RunFilter

DAY = 86_400
STUCK_ON_2 = over_items(work(hangOn=[2], times=1))


async def started_and_crashed(boot, workflow=STUCK_ON_2, **others):
    async with boot(workflow, **others) as rig:
        run = await rig.start()
        await settle()
    return run


async def test_a_run_whose_id_was_returned_exists_with_its_input(virtual_clock, boot):
    async with boot(over_items(work(effect="repeatable"))) as rig:
        run = await rig.start({"items": [7, 8]})
    async with boot() as rig:
        assert (await rig.adopt(run).end()).results == [7, 8]


async def test_a_batch_of_starts_is_stored_whole_or_not_at_all(virtual_clock, tmp_path):
    async with until_crash(tmp_path) as engine:
        await engine.apply(session(chain(approval())))
    for cut, expected in [(Cut(1), 0), (Cut(1, lands=True), 300)]:
        async with until_crash(tmp_path, cut=cut) as engine:
            await engine.start_batch(SESSION, "main", [{"text": "x" * 10_000}] * 300)
        async with until_crash(tmp_path) as engine:
            assert len(await engine.history.runs(RunFilter(), 1000)) == expected


async def test_a_call_in_doubt_aborts_the_run_and_is_listed(virtual_clock, boot):
    run = await started_and_crashed(boot)
    async with boot() as rig:
        view = await rig.adopt(run).look(after=DAY)
    [doubt], cut_off = view.snapshot.in_doubt, view.calls[-1]
    assert (view.status, view.results, view.calls.payloads("a")) == ("ABORTED", [1], [1, 2])
    assert (doubt.node_id, doubt.call_key, doubt.message_id) == (
        "a",
        cut_off.key,
        cut_off.message.id,
    )


async def test_recovery_repeats_only_that_call_and_links_the_two_runs(virtual_clock, boot):
    run = await started_and_crashed(boot)
    async with boot() as rig:
        view = await (await rig.adopt(run).send(commands.Recover())).end()
        aborted = (await rig.adopt(run).look()).snapshot
    assert (view.results, view.calls.payloads("a")) == ([1, 2, 3], [1, 2, 2, 3])
    assert view.calls[1].key == view.calls[2].key
    assert (view.snapshot.continued_from, view.snapshot.in_doubt) == (run.id, [])
    assert (aborted.status, aborted.recovered_by) == ("ABORTED", view.snapshot.execution_id)


async def test_a_run_is_recovered_exactly_once(virtual_clock, boot):
    async def recover(rig):
        with suppress(yukta.Conflict):
            successors.append(await rig.adopt(run).send(commands.Recover()))
            await successors[-1].end()

    run, successors = await started_and_crashed(boot), []
    for _ in range(2):
        async with boot() as rig, trio.open_nursery() as callers:
            for _ in range(5):
                callers.start_soon(recover, rig)
    assert (len(successors), rig.calls.payloads("a")) == (1, [1, 2, 2, 3])


async def test_recovery_runs_the_definition_that_the_run_began_with(virtual_clock, boot):
    run = await started_and_crashed(boot)
    async with boot(chain()) as rig:
        assert (await (await rig.adopt(run).send(commands.Recover())).end()).results == [1, 2, 3]


async def test_a_childs_doubt_aborts_the_root_and_only_the_root_recovers(virtual_clock, boot):
    run = await started_and_crashed(boot, chain(child()), child=STUCK_ON_2)
    async with boot() as rig:
        [doubt] = (await rig.adopt(run).look()).snapshot.in_doubt
        assert [summary.status for summary in await rig.history()] == ["ABORTED"] * 2
        with pytest.raises(yukta.Conflict, match=run.id):
            await rig.engine.command(doubt.execution_id, commands.Recover())
        view = await (await rig.adopt(run).send(commands.Recover())).end()
    assert (view.status, view.calls.payloads("a")) == ("SUCCESS", [1, 2, 2, 3])


@pytest.mark.parametrize(
    ("mode", "effect", "status", "doubts"),
    [
        ("safe", "repeatable", "SUCCESS", 0),
        ("safe", "once", "ABORTED", 1),
        ("manual", "repeatable", "ABORTED", 0),
        ("always", "once", "SUCCESS", 1),
    ],
)
async def test_the_recovery_mode_says_what_goes_on(
    virtual_clock, boot, mode, effect, status, doubts
):
    run = await started_and_crashed(boot, over_items(work(hangOn=[2], times=1, effect=effect)))
    async with boot(settings={"recovery.mode": mode}) as rig:
        view = await rig.adopt(run).end()
    assert (view.status, len(view.snapshot.in_doubt)) == (status, doubts)


async def test_nothing_is_in_doubt_in_a_back_off_and_it_keeps_its_time(virtual_clock, boot):
    retry = {"retry": {"backoffMs": 100_000}}
    run = await started_and_crashed(boot, over_items(work(failOn=[1], times=1, engine=retry)))
    async with boot() as rig:
        view = await rig.adopt(run).end()
    assert (view.status, [call.attempt for call in view.calls]) == ("SUCCESS", [1, 2, 1, 1])
    assert 50 <= view.calls[1].time <= 101


async def test_approvals_keep_their_ids_and_expiry_and_answers_stay_given(virtual_clock, boot):
    async with boot(over_items(work("post"), approval())) as rig:
        run = await rig.start()
        await settle()
        first, second, third = await run.waits()
        await rig.engine.command(
            run.id, commands.SignalNode("a", "go", "approve", None, third.wait_id)
        )
    await trio.sleep(600)
    async with boot(chain()) as rig:  # Edited meanwhile.
        run = rig.adopt(run)
        assert await run.waits() == [first, second]
        for wait in (second, first):
            await run.send(commands.SignalNode("a", "go", "approve", None, wait.wait_id))
        view = await run.end()
    assert (view.results, view.calls.payloads("post")) == ([3, 2, 1], [1, 2, 3])


@pytest.mark.parametrize(
    "waiter",
    [approval(onTimeout="CONTINUE"), node("a", "DELAY", delayMs=3_600_000)],
    ids=["approval", "delay"],
)
async def test_downtime_counts_toward_a_wait_but_not_a_deadline(virtual_clock, boot, waiter):
    run = await started_and_crashed(boot, chain(waiter, timeoutSeconds=2000))
    await trio.sleep(3000)
    async with boot() as rig:
        view = await rig.adopt(run).end()
    assert (view.status, view.time) == ("SUCCESS", 3600)


async def test_an_early_signal_is_kept_and_used_once(virtual_clock, boot):
    async with boot(
        over_items(node("slow", "DELAY", delayMs=1000), approval(acceptEarly=True))
    ) as rig:
        run = await rig.start(items(2))
        await rig.engine.command(run.id, commands.SignalNode("a", "go", "approve"))
    for _ in range(2):
        async with boot() as rig:
            view = await rig.adopt(run).look(after=10)
            assert (view.results, [wait.payload for wait in await rig.adopt(run).waits()]) == (
                [1],
                [2],
            )


async def test_queued_runs_keep_their_order_and_priority(virtual_clock, boot):
    one_at_a_time = {"execution.max-concurrent": 1}
    async with boot(
        over_items(work(seconds=10, effect="repeatable")), settings=one_at_a_time
    ) as rig:
        runs = [await rig.start({"items": [n]}) for n in range(4)]
        await rig.engine.command(runs[3].id, commands.SetPriority(5))
    async with boot(settings=one_at_a_time) as rig:
        assert [run.status for run in await rig.history()] == ["RUNNING"] + ["QUEUED"] * 3
        assert (await rig.adopt(runs[2]).end()).calls.payloads("a") == [0, 0, 3, 1, 2]


async def test_an_aborted_run_gives_its_slot_to_the_queue(virtual_clock, boot):
    one_at_a_time = {"execution.max-concurrent": 1}
    async with boot(STUCK_ON_2, settings=one_at_a_time) as rig:
        _, queued = await rig.start(), await rig.start()
        await settle()
    async with boot(settings=one_at_a_time) as rig:
        assert (await rig.adopt(queued).end()).status == "SUCCESS"


@pytest.mark.parametrize("pause", [commands.PauseWorkflow(), commands.PauseNode("a")], ids=repr)
async def test_a_pause_holds_and_no_clock_runs(virtual_clock, boot, pause):
    async with boot(over_items(work(seconds=1, timeoutSeconds=5), timeoutSeconds=60)) as rig:
        run = await rig.start()
        await settle()
        await run.send(pause)
        await trio.sleep(2)
    async with boot() as rig:
        run = rig.adopt(run)
        held = await run.look(after=DAY)
        assert (held.status, held.calls.payloads("a")) == ("RUNNING", [1])
        await run.send(commands.ResumeWorkflow())
        await run.send(commands.ResumeNode("a"))
        view = await run.end()
    assert (view.status, view.calls.payloads("a")) == ("SUCCESS", [1, 2, 3])


async def test_a_paused_approval_keeps_the_time_it_had_left(virtual_clock, boot):
    async with boot(chain(approval(timeoutSeconds=100))) as rig:
        run = await rig.start()
        await trio.sleep(40)
        await run.send(commands.PauseWorkflow())
    await trio.sleep(1000)
    async with boot() as rig:
        run = await rig.adopt(run).send(commands.ResumeWorkflow())
        assert (await run.end()).time == 1100


async def test_steps_that_were_granted_are_taken_exactly(virtual_clock, boot):
    slow = node("slow", "DELAY", delayMs=1000)
    async with boot(over_items(slow, work(seconds=5, effect="repeatable"))) as rig:
        run = await rig.start(items(6))
        await run.send(commands.EnableStepMode("a"))
        await run.send(commands.StepNode("a", 3))
        await trio.sleep(8)
    for _ in range(2):
        async with boot() as rig:
            assert (await rig.adopt(run).look(after=100)).results == [1, 2, 3]


async def test_a_breakpoint_and_a_skip_still_apply(virtual_clock, boot):
    async with boot(over_items(node("slow", "DELAY", delayMs=1000), work(), work("b"))) as rig:
        run = await rig.start()
        await run.send(commands.SkipNode("a"))
        await run.send(commands.SetBreakpoint("b", "payload", "3"))
    for _ in range(2):  # Before it is hit, and after.
        async with boot() as rig:
            view = await rig.adopt(run).look(after=100)
            assert [(call.node_id, call.payload) for call in view.calls] == [("b", 1), ("b", 2)]


@pytest.mark.parametrize(("mode", "results"), [("DRAIN", [1, 2, 3]), ("CANCEL", []), ("KILL", [])])
async def test_a_stop_that_was_acknowledged_is_carried_out(virtual_clock, boot, mode, results):
    async with boot(over_items(work(seconds=5, effect="repeatable"))) as rig:
        run = await rig.start()
        await settle()
        await rig.engine.command(run.id, commands.StopWorkflow(yukta.StopMode(mode), "enough"))
    async with boot() as rig:
        view = await rig.adopt(run).end()
    assert (view.status, view.error, view.results) == ("STOPPED", "enough", results)


async def test_limits_keys_logs_and_the_audit_survive(virtual_clock, boot, durable):
    async with boot(chain(approval()), settings=durable) as rig:
        run = await rig.start(key="order-17")
        await run.send(commands.PauseWorkflow(), actor="ada")
        limits = await rig.engine.set_limits(commands.SetLimits(4, 2))
        log, audit = await run.log(), await rig.engine.store.audit.newest(10)
    async with boot(settings=durable) as rig:
        assert (rig.engine.limits, (await rig.start(key="order-17")).id) == (limits, run.id)
        assert (await rig.adopt(run).log(), await rig.engine.store.audit.newest(10)) == (log, audit)
    assert ([entry.actor for entry in audit], len(log) > 3) == ([None, "ada"], True)


@yukta.processor("EXTRA", effect="none")
def extra(message, options, context):
    return "extra"


async def test_a_run_whose_plugin_is_missing_is_kept_and_blocks_nothing(virtual_clock, boot):
    workflow = chain(node("slow", "DELAY", delayMs=1000), node("a", extra))
    run = await started_and_crashed(boot, workflow, plugins=[extra], other=chain())
    async with boot(settings={"execution.max-concurrent": 1, "retention.max-age": "6h"}) as rig:
        assert (await (await rig.start(workflow_id="other")).end()).status == "SUCCESS"
        kept = await rig.adopt(run).look(after=DAY)
        assert (kept.status, "EXTRA" in kept.error) == ("RUNNING", True)
    async with boot(plugins=[extra]) as rig:
        view = await rig.adopt(run).end()
    assert (view.status, view.error, view.results) == ("SUCCESS", None, ["extra"])


async def test_stopping_a_run_with_no_plugin_lists_its_call_in_doubt(virtual_clock, boot):
    workflow = over_items(work(hangOn=[2]), node("b", extra))
    run = await started_and_crashed(boot, workflow, plugins=[extra])
    async with boot() as rig:
        view = await (await rig.adopt(run).send(commands.StopWorkflow())).look()
    assert (view.status, len(view.snapshot.in_doubt)) == ("STOPPED", 1)


async def test_one_damaged_run_does_not_keep_the_others_from_booting(virtual_clock, boot, tmp_path):
    async with boot(chain(node("a", "DELAY", delayMs=1000))) as rig:
        damaged, sound = await rig.start(), await rig.start()
    with closing(sqlite3.connect(tmp_path / "yukta.db")) as plain, plain:
        plain.execute("UPDATE journal SET state = x'7b' WHERE run_id = ?", [damaged.id])
    async with boot() as rig:
        assert (await rig.adopt(sound).end()).status == "SUCCESS"
        assert (await rig.adopt(damaged).look()).error


async def test_a_run_stored_too_deeply_nested_to_read_is_set_aside(virtual_clock, boot, tmp_path):
    async with boot(chain(node("a", "DELAY", delayMs=1000))) as rig:
        run = await rig.start()
    nested = b'[{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"},{}]"
    with closing(sqlite3.connect(tmp_path / "yukta.db")) as plain, plain:
        plain.execute("UPDATE journal SET body = ? WHERE feed = 'input'", [nested])
    async with boot() as rig:
        assert "cannot be read" in (await rig.adopt(run).look()).error


async def test_a_node_keeps_its_start_through_two_crashes_before_any_output(virtual_clock, boot):
    async with boot(chain(approval())) as rig:
        run = await rig.start()
        before = (await run.look(after=1)).snapshot.task("a")
    for _ in range(2):
        async with boot() as rig:
            assert (await rig.adopt(run).look(after=1)).snapshot.task("a") == before
            rig.engine.live_run(run.id).log(None, "INFO", "A new row of events")
            await rig.engine.store.barrier()
    assert before.status == "RUNNING"


async def test_what_a_failed_stream_node_had_emitted_leaves_once(virtual_clock, boot):
    """The crash comes while its last output waits for a busy child."""

    @yukta.stream_processor("BREAKS")
    async def breaks(stream, options, context):
        async for message in stream:
            stream.emit(yukta.KEEP, message)
            if message.payload == 3:
                raise OSError("broken")

    slow = work(effect="repeatable", seconds=10)
    workflow = line(ticks(count=3, seconds=1), node("b", breaks), slow, sink())
    async with boot(workflow, plugins=[breaks]) as rig:
        run = await rig.start()
        await trio.sleep(15)
    async with boot(plugins=[breaks]) as rig:
        ended = await rig.adopt(run).end()
    assert (ended.status, ended.results) == ("FAILURE", [1, 2, 3])


async def test_a_crash_near_the_end_of_200_000_messages_repeats_one_call(virtual_clock, tmp_path):
    posts = []

    @yukta.trigger("ROWS", effect="repeatable", careful=True)
    def rows(options, context):
        for at in range(context.cursor or 0, 200_000, 5000):
            yield yukta.Many(range(at, at + 5000), cursor=at + 5000)

    @yukta.processor("POST", careful=True)
    async def post(message, options, context):
        posts.append(message.payload["items"][0])
        if len(posts) == 98:
            near_the_end.set()
            await trio.sleep_forever()
        return sum(message.payload["items"])

    near_the_end = trio.Event()
    nodes = [node("batch", "AGGREGATE", size=2000), node("post", post)]
    setup = {"plugins": [rows, post], "settings": {"retention.max-node-output": "200KB"}}
    async with until_crash(tmp_path, **setup) as engine:
        run = await start(engine, line(node("in", rows), *nodes, node("out", "CONSOLE_TERMINAL")))
        await near_the_end.wait()
    async with until_crash(tmp_path, **setup) as engine:
        outcome = await (await engine.command(run.id, commands.Recover())).wait()
    assert (sum(outcome.results), len(posts), len(set(posts))) == (sum(range(200_000)), 101, 100)


async def test_runs_started_while_others_replay_disturb_none(virtual_clock, boot):
    async with boot(over_items(work(seconds=1, effect="repeatable"), work("b"))) as rig:
        runs = [await rig.start({"items": [n]}) for n in range(20)]
    async with boot() as rig:
        runs += [await rig.start({"items": [n]}) for n in range(20, 40)]
        assert [(await rig.adopt(run).end()).results for run in runs] == [[n] for n in range(40)]
    assert sorted(rig.calls.payloads("b")) == [*range(40)]


async def test_a_node_that_failed_before_a_crash_is_retried_from_its_message(virtual_clock, boot):
    nodes = work(failOn=[2], times=1), work("slow", seconds=9, effect="repeatable")
    run = await started_and_crashed(boot, over_items(*nodes))
    async with boot() as rig:
        assert (await rig.adopt(run).end()).status == "FAILURE"
        retried = await rig.adopt(run).send(commands.RetryNode("a"))
        assert (await retried.end()).results == [1, 2, 3]


async def test_a_continued_run_knows_its_call_in_doubt_after_two_more_crashes(virtual_clock, boot):
    nodes = work(failOn=[3], times=1, seconds=1), work("b", hangOn=[3], times=1)
    async with boot(over_items(*nodes)) as rig:
        await (failed := await rig.start()).end()
        run = await failed.send(commands.RetryNode("a"))
    async with boot() as rig:
        recovered = await rig.adopt(run).send(commands.Recover())
        await recovered.send(commands.PauseNode("b"))
        await trio.sleep(2)
    async with boot() as rig:
        await rig.adopt(recovered).send(commands.ResumeNode("b"))
    async with boot() as rig:
        view = await rig.adopt(recovered).end()
    assert (view.status, view.calls.payloads("b")) == ("ABORTED", [1, 2, 3])


async def test_a_retry_after_a_recovery_repeats_no_call_that_succeeded(virtual_clock, boot):
    nodes = work(failOn=[2], times=1, concurrency=3), work("b", hangOn=[1], times=1)
    run = await started_and_crashed(boot, over_items(*nodes))
    async with boot() as rig:
        recovered = await rig.adopt(run).send(commands.Recover())
        assert (await recovered.end()).status == "FAILURE"
        view = await (await recovered.send(commands.RetryNode("a"))).end()
    assert (view.results, sorted(view.calls.payloads("a"))) == ([1, 2, 3], [1, 2, 2, 3])


async def test_a_fatal_failure_still_fails_the_run_after_a_crash(virtual_clock, boot):
    nodes = [work(failOn=[1], error="Fatal", seconds=0.01), sink(), sink("other", seconds=1)]
    run = await started_and_crashed(boot, branching(nodes, "each a", "a out", "each other"))
    async with boot() as rig:
        view = await (await rig.adopt(run).send(commands.Recover())).end()
    assert (view.status, view.error) == ("FAILURE", "Node a: no 1")


async def test_a_recovery_waits_its_turn_where_a_start_would_be_skipped(virtual_clock, boot):
    slow = work(seconds=1, hangOn=[1], times=1)
    run = await started_and_crashed(
        boot, over_items(slow, concurrency={"limit": 1, "onLimit": "SKIP"})
    )
    async with boot() as rig:
        await rig.start()
        view = await (await rig.adopt(run).send(commands.Recover())).end()
    assert (view.status, view.results) == ("SUCCESS", [1, 2, 3])


async def test_a_caller_that_routes_doubts_routes_those_of_its_child(virtual_clock, boot):
    caller = with_dead_letters(child(payload=items(2), engine={"onDoubt": "ROUTE"}))
    run = await started_and_crashed(boot, caller, child=STUCK_ON_2)
    async with boot() as rig:
        view = await rig.adopt(run).end()
    assert (view.status, view.calls.payloads("dead")[0]) == ("SUCCESS", 1)
    assert view.calls.to("dead")[0].message.failure.reason == "IN_DOUBT"


async def test_a_recovery_that_never_left_the_queue_can_be_retried(virtual_clock, boot):
    workflow = over_items(work(seconds=9, hangOn=[1], times=1))
    run = await started_and_crashed(boot, workflow)
    async with boot(
        settings={"execution.queue-timeout": "5s", "execution.max-concurrent": 1}
    ) as rig:
        rival = await rig.start()
        recovery = await rig.adopt(run).send(commands.Recover())
        ended = await recovery.end()
        assert (ended.status, len(ended.snapshot.in_doubt)) == ("TIMED_OUT", 1)
        await rival.end()
        assert (await (await recovery.send(commands.Retry())).end()).status == "SUCCESS"


async def test_a_run_that_ends_between_two_reads_is_seen_with_its_last_states(virtual_clock, boot):
    """As a standby may: first its row, and then its journal."""
    async with boot(over_items(work(seconds=1))) as rig:
        run = await rig.start()
        row = await rig.engine.store.runs.get(run.id)
        await run.end()
        engine, store = rig.engine, rig.engine.store
        workflow = await engine.catalogue.workflow(row.content_hash)
        journal = (await store.journals([row.id]))[row.id]
        record = await load_record(Recorder(store, engine.settings), row, workflow, journal)
    assert (row.status, record.states["a"].settled) == ("RUNNING", 3)
