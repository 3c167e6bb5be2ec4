import subprocess
import sys

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import yukta
from tests.supervisors.support import fail
from tests.support.http_mock import Answer, HttpMock
from tests.support.workflows import SESSION, chain, node, run, start
from yukta import commands

ERROR = 2
TELL = node("tell", "MAPPER", mode="PROJECTION", mapping={"trace": "traceId"})


@pytest.fixture
def collector():
    with HttpMock() as mock:
        mock.on("/v1/traces", Answer())
        mock.settings = {"tracing.endpoint": mock.url("/v1/traces")}
        yield mock


def spans(collector):
    return [
        span
        for request in collector.requests
        for resource in ExportTraceServiceRequest.FromString(request.body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def trace_of(outcome):
    return bytes.fromhex(outcome.results[0]["trace"].replace("-", ""))


async def test_a_run_is_one_trace_under_its_messages_trace_id(collector):
    outcome = await run(chain(TELL), settings=collector.settings)
    *nodes, root = spans(collector)
    assert [span.name for span in (root, *nodes)] == ["main", "in", "tell", "out"]
    assert {span.trace_id for span in (root, *nodes)} == {trace_of(outcome)}
    assert (root.parent_span_id, {span.parent_span_id for span in nodes}) == (b"", {root.span_id})
    for span in nodes:
        assert root.start_time_unix_nano <= span.start_time_unix_nano < span.end_time_unix_nano


async def test_a_failure_marks_its_node_and_its_run(collector):
    await run(chain(node("a", fail)), plugins=[fail], settings=collector.settings)
    status = {span.name: span.status for span in spans(collector)}
    assert [status[name].code == ERROR for name in ("in", "a", "main")] == [False, True, True]
    assert "broken" in status["a"].message


async def test_a_child_run_links_to_its_parent(collector):
    parent = chain(node("call", "SUB_WORKFLOW", workflowId="child"))
    await run(parent, child=chain(), settings=collector.settings)
    by_name = {span.name: span for span in spans(collector)}
    assert [link.span_id for link in by_name["child"].links] == [by_name["main"].span_id]


async def test_a_run_that_outlives_the_server_or_is_continued_stays_in_its_trace(
    collector, tmp_path
):
    async with yukta.open_engine(tmp_path, settings=collector.settings) as engine:
        first = await start(engine, chain(node("ask", "WAIT_FOR_SIGNAL", signal="go"), TELL))
        while not await engine.approvals(SESSION):
            pass
    async with yukta.open_engine(tmp_path, settings=collector.settings) as engine:
        await (await engine.command(first.id, commands.SignalNode("ask", "go", "approve"))).wait()
        outcome = await (await engine.command(first.id, commands.RestartFromNode("tell"))).wait()
    names = sorted(span.name for span in spans(collector))
    assert names == ["ask", "in", "main", "main", "out", "out", "tell", "tell"]
    assert {span.trace_id for span in spans(collector)} == {trace_of(outcome)}


async def test_an_endpoint_without_the_extra_names_the_fix(monkeypatch, collector):
    monkeypatch.delitem(sys.modules, "yukta.telemetry._traces", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.resources", None)
    with pytest.raises(yukta.Invalid, match=r"pip install 'yukta\[otel\]'"):
        await run(chain(), settings=collector.settings)


def test_telemetry_that_is_not_used_is_not_imported():
    script = "import sys, yukta.telemetry; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"opentelemetry", "prometheus_client", "structlog"}.isdisjoint(loaded)
