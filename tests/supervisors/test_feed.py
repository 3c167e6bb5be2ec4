import threading

import msgspec
import pytest
import trio

from tests.supervisors.support import drain, supervised
from tests.support.workflows import SESSION, chain, node, session, settle, start
from yukta import Conflict, commands, supervisor
from yukta.service import Caller, Invocation, Role, Service, follow_events
from yukta.supervisors import LogLine, NodeStatusChanged, WorkflowStatusChanged

EVENTS_OF_A_RUN = 7  # It and its two nodes start and end, and the terminal logs.


def of(kind):
    return lambda event: isinstance(event, kind)


async def test_a_failure_is_told_with_its_node_type_error_and_severity(virtual_clock):
    async with supervised() as watched:
        with watched.feed.subscribe(of(NodeStatusChanged | WorkflowStatusChanged)) as subscription:
            run = await start(watched.engine, chain(node("a", "FAIL")))
            events = await drain(subscription)
    first, *_, last = events
    assert (first.type, first.status, last.status) == (
        "WorkflowStatusChanged",
        "RUNNING",
        "FAILURE",
    )
    assert {event.status: event.severity.name for event in events} == {
        "RUNNING": "INFO",
        "SUCCESS": "INFO",
        "FAILURE": "ERROR",
        "UPSTREAM_FAILED": "INFO",
    }
    failed = msgspec.to_builtins(next(event for event in events if event.status == "FAILURE"))
    assert "broken" in failed.pop("metadata")["error"]
    assert failed.pop("timestamp").endswith("Z")
    assert failed == {
        "executionId": run.id,
        "workflowId": "main",
        "nodeId": "a",
        "module": "FAIL",
        "status": "FAILURE",
    }


async def test_logged_text_is_one_event_for_each_line(virtual_clock):
    async with supervised() as watched:
        with watched.feed.subscribe(of(LogLine)) as subscription:
            await start(watched.engine, chain(node("a", "SAY")), {"lines": ["one\r\ntwo"]})
            lines = [(event.line, event.severity.name) for event in await drain(subscription)]
    assert lines == [("one", "WARN"), ("two", "WARN")]


async def test_a_pause_is_an_outcome_and_no_change_of_status(virtual_clock):
    async with supervised() as watched:
        run = await start(watched.engine, chain(node("a", "SAY")))
        await settle()
        with watched.feed.subscribe() as subscription:
            await watched.engine.command(run.id, commands.PauseWorkflow(), "ops")
            with pytest.raises(Conflict):
                await watched.engine.command(run.id, commands.Recover())
            events = await drain(subscription)
    assert [(e.command, e.actor, e.applied, e.severity.name) for e in events] == [
        ("PauseWorkflowCommand", "ops", True, "INFO"),
        ("RecoverCommand", None, False, "WARN"),
    ]


async def test_a_slow_reader_loses_what_passes_its_buffer_and_a_quick_one_nothing(
    virtual_clock, monkeypatch
):
    monkeypatch.setattr("yukta.supervisors._feed.BUFFER", 256)
    async with supervised() as watched, trio.open_nursery() as nursery:
        await watched.engine.apply(session(chain()))
        with watched.feed.subscribe() as slow, watched.feed.subscribe() as quick:
            nursery.start_soon(watched.engine.start_batch, SESSION, "main", [{}] * 500)
            assert len(await drain(quick)) == 500 * EVENTS_OF_A_RUN
            assert len(await drain(slow)) == 256
        assert slow.dropped == watched.feed.dropped == 500 * EVENTS_OF_A_RUN - 256


async def test_nothing_is_told_before_it_is_on_disk(tmp_path):
    disk = threading.Event()
    async with supervised(data_dir=tmp_path) as watched, trio.open_nursery() as nursery:
        engine = watched.engine
        await engine.apply(session(chain()))
        nursery.start_soon(engine.store.maintain, lambda: disk.wait(10))
        await trio.testing.wait_all_tasks_blocked()
        with watched.feed.subscribe(of(WorkflowStatusChanged)) as subscription:
            nursery.start_soon(engine.start, SESSION, "main")
            await trio.testing.wait_all_tasks_blocked()
            held_back = watched.feed.depth
            disk.set()
            assert (await anext(subscription)).status == "RUNNING"
    assert held_back == EVENTS_OF_A_RUN


async def test_the_feed_leaves_the_engine_alone_while_nobody_subscribes():
    async with supervised() as watched:
        with watched.feed.subscribe(of(NodeStatusChanged)):
            assert watched.engine.observers
        assert watched.engine.observers == watched.engine.control.observers == []


async def failures_seen_slowly():
    """Of 200 runs that fail at once, by a supervisor that takes 100 ms for each event."""
    seen = set()

    @supervisor("slow")
    async def slow(event, context):
        await trio.sleep(0.1)
        if isinstance(event, WorkflowStatusChanged) and event.status == "FAILURE":
            seen.add(event.execution_id)

    async with supervised(slow) as watched:
        await watched.engine.apply(session(chain(node("a", "FAIL"))))
        await watched.engine.start_batch(SESSION, "main", [{}] * 200)
        await trio.sleep(1000)
        [summary] = watched.summaries()
    return len(seen), summary


async def test_a_slow_supervisor_misses_nothing_of_a_burst(virtual_clock):
    seen, summary = await failures_seen_slowly()
    assert (seen, summary.dropped_events, summary.unread_events) == (200, 0, 0)


@pytest.mark.parametrize("limit", ["BUFFER", "_BACKLOG"])
async def test_what_a_supervisor_misses_is_counted_and_logged(
    virtual_clock, monkeypatch, caplog, limit
):
    monkeypatch.setattr(f"yukta.supervisors._feed.{limit}", 50)
    seen, summary = await failures_seen_slowly()
    assert summary.dropped_events >= 200 - seen > 0
    assert caplog.text.count("Supervisor slow has fallen too far behind") == 1


async def test_an_outside_reader_is_told_how_many_events_it_missed(virtual_clock, monkeypatch):
    monkeypatch.setattr("yukta.service._feed._KEPT", 5)
    async with supervised() as watched, trio.open_nursery() as nursery:
        source = await follow_events(
            Invocation(Service(watched, None, None, nursery), Caller(Role.VIEWER))
        )
        async with source.held():
            await start(watched.engine, chain())
            await trio.sleep(1)
            (_, gap), *rest = (await source.read(source.start)).items
    assert (gap.type, gap.event, len(rest)) == ("EventsMissed", {"count": EVENTS_OF_A_RUN - 5}, 5)
