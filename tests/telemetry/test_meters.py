import pytest
import trio
from prometheus_client.parser import text_string_to_metric_families

import yukta
from tests.supervisors.support import rule_file, supervised
from tests.support.workflows import chain, each, node, settle, start
from yukta.telemetry import Meters

SLOW = chain(node("a", "SAY"))


async def scrape(meters):
    """Each sample's value by its name and its labels' values."""
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families((await meters.render()).decode())
        for sample in family.samples
    }


async def test_nodes_and_runs_are_counted_and_timed(virtual_clock):
    retried = node("a", "FAIL", engine={"retry": {"maxAttempts": 3}})
    filtered = chain(each(), node("f", "FILTER", condition="payload > 1"))
    async with supervised() as watched:
        meters = Meters(watched)
        for workflow in (SLOW, SLOW, chain(retried), filtered):
            await (await start(watched.engine, workflow, {"items": [0, 1, 2]})).wait()
        values = await scrape(meters)
    assert values["yukta_node_executions_total", "SAY", "SUCCESS"] == 2
    assert values["yukta_node_executions_total", "FAIL", "FAILURE"] == 1
    assert values["yukta_node_retries_total", "FAIL"] == 2
    assert values["yukta_messages_dropped_total", "FILTER"] == 2
    assert values["yukta_node_duration_seconds_sum", "SAY"] == pytest.approx(120)
    assert values["yukta_node_duration_seconds_bucket", "10.0", "SAY"] == 0
    assert values["yukta_node_duration_seconds_bucket", "300.0", "SAY"] == 2
    assert values["yukta_execution_duration_seconds_count", "SUCCESS"] == 3


async def test_the_queue_shows_in_gauges_refusals_and_waits(virtual_clock, tmp_path):
    limits = {"execution.max-concurrent": 1, "execution.queue-capacity": 1}
    async with supervised(data_dir=tmp_path, settings=limits) as watched:
        meters = Meters(watched)
        await start(watched.engine, SLOW)
        queued = await start(watched.engine, SLOW)
        with pytest.raises(yukta.Overloaded):
            await start(watched.engine, SLOW)
        busy = await scrape(meters)
        await queued.wait()
        idle = await scrape(meters)
    for gauge in ("yukta_executions_running", "yukta_executions_queued"):
        assert (busy[gauge,], idle[gauge,]) == (1, 0)
    assert busy["yukta_executions_rejected_total", "queue_full"] == 1
    assert idle["yukta_execution_queue_wait_seconds_sum",] == pytest.approx(60, abs=1)
    assert idle["yukta_checkpoint_bytes",] > 0


async def test_supervisors_commands_and_lost_events_are_counted(
    virtual_clock, tmp_path, monkeypatch
):
    monkeypatch.setattr("yukta.supervisors._feed.BUFFER", 256)
    rule = {"id": "r", "when": {"event": "LogLine"}, "then": {"command": "ResumeNode"}}
    async with supervised(settings=rule_file(tmp_path, rule)) as watched:
        with watched.feed.subscribe() as unread:
            await start(watched.engine, SLOW, {"lines": ["x\n" * 30] * 10, "gap": 0.01})
            await trio.sleep(0.5)
        values = await scrape(Meters(watched))
    assert values["yukta_supervisor_commands_total", "rules", "applied"] == 20
    assert values["yukta_supervisor_commands_total", "rules", "rate_limited"] == 280
    assert values["yukta_tracker_dropped_total", "supervisor"] == unread.dropped > 0


async def test_what_nodes_count_is_a_meter_of_its_own(virtual_clock):
    async with supervised() as watched:
        await start(watched.engine, chain(node("a", "SPEND")))
        await settle()
        values = await scrape(Meters(watched))
    assert values["llm_tokens_total", "input", 'a "quoted"\nname'] == 12
