"""A run that only waits leaves memory, and nothing that a user can see changes."""

import re

import pytest
import trio

import yukta
from tests.engine.rig import (
    HOUR,
    approval,
    branching,
    child,
    over_items,
    rigged,
    running,
    sink,
    work,
)
from tests.support.crashes import until_crash
from tests.support.workflows import SESSION, chain, line, node, session, settle
from yukta import commands
from yukta.model import watching_fault_points

APPROVE = commands.SignalNode("a", "go", "approve")
ONE_SLOT = {"execution.max-concurrent": 1}
MINUTE = node("a", "DELAY", delayMs=60_000)
ONE = {"items": [1]}


def is_parked(run):
    return run.engine.live_run(run.id) is None


@pytest.fixture(params=["in memory", "on disk"])
def data_dir(request, tmp_path):
    return tmp_path if request.param == "on disk" else None


@yukta.processor("TWO_WAITS", effect="none")
async def two_waits(message, options, context):
    context.log("Before")
    context.tally("entered", times=1)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(context.sleep, 30, "short")
        nursery.start_soon(context.sleep, 60, "long")
    context.log("After")
    return context.tally("entered")


WAITS = {
    "a delay": (chain(MINUTE), 60),
    "an approval that expires": (chain(approval(timeoutSeconds=60, onTimeout="CONTINUE")), 60),
    "a back-off": (
        over_items(work(failOn=[1], times=1, engine={"retry": {"backoffMs": 30_000}})),
        None,  # It is drawn at random.
    ),
    "a child's delay": (chain(child()), 60),
    "a batch's timeout, beside a delay": (
        branching(
            [MINUTE, node("b", "AGGREGATE", timeoutMs=20_000), sink()],
            *("each a", "each b", "a b", "b out"),
        ),
        60,
    ),
    "steps side by side": (chain(node("a", two_waits)), 60),
}


@pytest.mark.parametrize("kind", WAITS)
async def test_it_ends_as_if_it_had_stayed_in_memory(virtual_clock, data_dir, kind):
    workflow, seconds = WAITS[kind]
    seen = []
    for park_after in ("2s", "1d"):
        settings, began = {"execution.park-after": park_after}, trio.current_time()
        setup = {"plugins": [two_waits], "settings": settings, "child": chain(MINUTE)}
        async with running(workflow, ONE, data_dir=data_dir, **setup) as run:
            waiting = await run.look(after=10)
            assert is_parked(run) == (park_after == "2s")
            end = await run.end()
            assert end.status == "SUCCESS"
            assert seconds in (None, round(trio.current_time() - began))
            tasks = [(task.status, task.metadata) for task in waiting.snapshot.tasks]
            lines = [re.split("wait |Retrying|executionId", line)[0] for line in await run.log()]
            results = len(end.results) if "child" in kind else end.results
            seen.append((tasks, sorted(lines), results, len(end.calls)))
    assert seen[0] == seen[1]


async def test_a_loop_counts_the_time_for_which_it_was_parked(virtual_clock):
    loop = node("a", "LOOP_PREDICATE", targetPluginId="DELAY", targetConfig={"delayMs": 10_000})
    loop["config"] |= {"exitCondition": "false", "delayInterval": "PT10S", "maxDuration": "PT55S"}
    async with running(chain(loop)) as run:
        await trio.sleep(5)
        assert is_parked(run)
        end = await run.end()
    assert ("maxDuration" in end.error, end.time) == (True, 60)


async def test_a_schedule_within_a_run_misses_no_tick(tmp_path, virtual_clock):
    ticking = node("in", "SCHEDULE_TRIGGER", intervalMs=60_000, maxRuns=3)
    async with running(line(ticking, sink()), data_dir=tmp_path) as run:
        assert [round(call.time) for call in (await run.end()).calls] == [60, 120, 180]


async def test_a_secret_that_was_read_before_is_still_masked(virtual_clock, monkeypatch):
    monkeypatch.setenv("YUKTA_SECRET_TOKEN", "tk-0123456789")

    @yukta.processor("READ")
    async def read(message, options, context):
        return len(context.secret("token"))

    @yukta.processor("ECHO")
    async def echo(message, options, context):
        context.log("It is tk-0123456789")

    workflow = chain(node("r", read), MINUTE, node("e", echo))
    async with running(workflow, plugins=[read, echo]) as run:
        await run.end()
        [said] = [line for line in await run.log() if line.startswith("It is")]
    assert "tk-" not in said


async def test_reading_does_not_wake_it_and_a_signal_does(virtual_clock, data_dir):
    async with running(chain(approval()), data_dir=data_dir) as run:
        before = await run.look(), await run.waits(), await run.log()
        await trio.sleep(5)
        after = await run.look(), await run.waits(), await run.log()
        assert (after[0].snapshot, *after[1:]) == (before[0].snapshot, *before[1:])
        assert is_parked(run)
        assert (await (await run.send(APPROVE)).end()).status == "SUCCESS"
        assert await run.waits() == []


async def test_a_follower_of_a_parked_run_hears_what_it_does_next(virtual_clock):
    async with running(chain(MINUTE)) as run:
        history = run.engine.history
        first = await history.log(run.id)
        more = await history.log(run.id, first.next_cursor, wait=True)
        assert (more.entries[0].position, round(trio.current_time())) == (first.next_cursor, 60)


CLOCKS = {
    "run deadline": chain(approval(), timeoutSeconds=50),
    "node deadline": chain(approval(engine={"deadlineMs": 50_000})),
    "element timeout": chain(approval(engine={"elementTimeoutMs": 50_000})),
    "time for child run": chain(child(timeoutSeconds=50)),
}


@pytest.mark.parametrize("clock", CLOCKS)
async def test_its_clocks_count_on_but_not_through_a_pause_or_downtime(
    virtual_clock, tmp_path, clock
):
    slow = chain(node("a", "DELAY", delayMs=HOUR * 1000))
    async with running(CLOCKS[clock], data_dir=tmp_path, child=slow) as run:
        await trio.sleep(10)
        assert is_parked(run)
        await run.send(commands.PauseWorkflow())
        await trio.sleep(100)
        await run.send(commands.ResumeWorkflow())
        await trio.sleep(10)
        assert is_parked(run)
    await trio.sleep(200)
    async with rigged(data_dir=tmp_path) as rig:
        end = await rig.adopt(run).end()
    assert (clock in end.error, end.time) == (True, 350)


@yukta.processor("ONCE_AND_WAIT")
async def once_and_wait(message, options, context):
    await context.sleep(60)


@yukta.processor("OWN_TIMEOUT", effect="none")
async def own_timeout(message, options, context):
    with trio.move_on_after(20):
        await context.sleep(HOUR)
    await context.sleep(40, "then")


@yukta.processor("GENERATOR", effect="none")
async def generator(message, options, context):
    yield 1
    await context.sleep(60)


@yukta.processor("BUSY_BESIDE_A_WAIT", effect="none", idle_timeout=HOUR)
async def busy_beside_a_wait(message, options, context):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(context.sleep, 60)
        await trio.sleep(60)


@pytest.mark.parametrize("plugin", [once_and_wait, own_timeout, generator, busy_beside_a_wait])
async def test_a_call_that_a_replay_would_change_keeps_it_in_memory(virtual_clock, plugin):
    points = []
    with watching_fault_points(points.append):
        async with running(chain(node("a", plugin)), plugins=[plugin]) as run:
            end = await run.end()
    assert (end.status, end.time, "run.parking" in points) == ("SUCCESS", 60, False)


async def test_a_boot_loads_only_the_runs_that_have_work(virtual_clock, tmp_path):
    async with until_crash(tmp_path) as engine:
        await engine.apply(session(chain(approval())))
        await engine.start_batch(SESSION, "main", [{}] * 5)
        await trio.sleep(5)
        fresh = await engine.start(SESSION, "main")
        await settle()
    async with rigged(data_dir=tmp_path) as rig:
        assert [record.id for record in rig.engine.live_runs()] == [fresh.id]
        assert len(await rig.engine.approvals(SESSION)) == 6


async def test_a_waiting_run_gives_its_slot_back_and_gets_the_next_free_one(virtual_clock):
    busy = chain(work("busy", seconds=20))
    async with rigged(chain(approval(), work("b")), settings=ONE_SLOT, busy=busy) as rig:
        waiting = await rig.start()
        holder, queued = [await rig.start(workflow_id="busy") for _ in range(2)]
        await trio.sleep(1)
        await waiting.send(APPROVE)
        views = [await run.look(after=1) for run in (waiting, holder, queued)]
        assert [view.status for view in views] == ["RUNNING", "RUNNING", "QUEUED"]
        assert (await waiting.waits(), "slot" in views[0].snapshot.waiting_for) == ([], True)
        await queued.end()
    assert [(call.node_id, round(call.time)) for call in rig.calls] == [
        ("busy", 0),
        ("b", 20),
        ("busy", 20),
    ]


async def test_no_timeout_counts_the_wait_to_get_a_slot_back(virtual_clock):
    workflows = {"busy": chain(work(seconds=25)), "brief": chain(approval(timeoutSeconds=8))}
    async with rigged(chain(approval(), timeoutSeconds=10), settings=ONE_SLOT, **workflows) as rig:
        answered, expiring = await rig.start(), await rig.start(workflow_id="brief")
        await rig.start(workflow_id="busy")
        await trio.sleep(1)
        await answered.send(APPROVE)
        await expiring.send(commands.ResumeWorkflow())
        await trio.sleep(10)
        assert await answered.waits() == []
        assert [(await run.end()).status for run in (answered, expiring)] == ["SUCCESS", "FAILURE"]


async def test_a_paused_run_keeps_only_a_slot_that_it_had(virtual_clock):
    async with rigged(chain(approval()), busy=chain(work(seconds=1), work("b"))) as rig:
        waiting, busy = await rig.start(), await rig.start(workflow_id="busy")
        await busy.send(commands.PauseWorkflow())
        await trio.sleep(10)
        await waiting.send(commands.PauseWorkflow())
        await trio.sleep(10)
        assert (is_parked(waiting), is_parked(busy)) == (True, True)
        for limit, status in [(1, "QUEUED"), (2, "SUCCESS")]:
            await rig.engine.set_limits(commands.SetLimits(limit))
            assert (await (await rig.start(workflow_id="busy")).look(after=9)).status == status


def keyed(*nodes, **more):
    return over_items(*nodes, concurrency={"limit": 1, "key": "payload.customer", **more})


def of(customer):
    return {**ONE, "customer": customer}


async def test_it_keeps_its_key_and_each_key_has_a_queue_of_its_own(virtual_clock):
    settings = {"execution.queue-capacity": 0}
    async with rigged(keyed(approval(), maxQueued=2), settings=settings) as rig:
        first, second, _ = [await rig.start(of("a")) for _ in range(3)]
        with pytest.raises(yukta.Overloaded, match="maxQueued"):
            await rig.start(of("a"))
        others = [await rig.start(of("b")) for _ in range(2)]
        assert [(await run.look(after=5)).status for run in others] == ["RUNNING", "QUEUED"]
        assert (is_parked(second), first.id in (await second.look()).snapshot.waiting_for) == (
            True,
            True,
        )
        await first.send(APPROVE)
        assert (await second.look()).status == "RUNNING"


async def test_an_edited_limit_holds_for_the_runs_that_wait(virtual_clock):
    async with rigged(keyed(approval())) as rig:
        runs = [await rig.start(of("a")) for _ in range(4)]
        await rig.apply(keyed(approval(), limit=3))
        await rig.apply(keyed(approval(), limit=1))
        await runs[0].send(APPROVE)
        statuses = [(await run.look(after=5)).status for run in runs]
    assert statuses == ["SUCCESS", "RUNNING", "RUNNING", "QUEUED"]


@pytest.mark.parametrize("command", [commands.Recover("done"), commands.Dismiss()], ids=str)
async def test_an_aborted_run_holds_its_key_until_it_is_resolved(virtual_clock, tmp_path, command):
    async with rigged(keyed(work(seconds=5)), data_dir=tmp_path) as rig:
        first, second = [await rig.start(of("a")) for _ in range(2)]
        await settle()
        rig.engine.halt()
    async with rigged(data_dir=tmp_path) as rig:
        behind = await rig.adopt(second).look(after=HOUR)
        assert behind.status == "QUEUED"
        assert f"{first.id}, which is ABORTED" in behind.snapshot.waiting_for
        await rig.adopt(first).send(command)
        assert (await rig.adopt(second).end()).status == "SUCCESS"


async def test_a_newer_run_displaces_one_that_is_parked(virtual_clock):
    async with rigged(keyed(approval(), onLimit="CANCEL_OLDEST")) as rig:
        old = await rig.start(of("a"))
        await trio.sleep(5)
        new = await rig.start(of("a"))
        assert (await old.end()).error == f"The newer run {new.id} took its place"
        await settle()
        assert [wait.execution_id for wait in await new.waits()] == [new.id]
