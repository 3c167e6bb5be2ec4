"""One OpenTelemetry trace for each run, with a span for each node.

A span is made whole when its run or node ends, from stored times and with ids that derive from the
run's. So nothing is kept meanwhile, and a run that outlives a restart is still one trace.
"""

from uuid import UUID

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import Link, SpanContext, StatusCode, TraceFlags
from opentelemetry.trace import Status as SpanStatus

from yukta.engine import Engine, Event, NodeChanged, RunChanged, RunRecord, decode_detail
from yukta.model import FAILED, UNFINISHED, Status, digest
from yukta.store import RunRow

_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_SCOPE = InstrumentationScope("yukta")
_QUEUED_SPANS = 16_384


class Tracer:
    """Spans are sent from the library's thread, and dropped if the collector falls behind."""

    def __init__(self, endpoint: str) -> None:
        named = Resource.create({SERVICE_NAME: "yukta"})
        self._resource = named.merge(OTELResourceDetector().detect())
        self._processor: SpanProcessor = BatchSpanProcessor(
            OTLPSpanExporter(endpoint), _QUEUED_SPANS
        )

    def watch(self, engine: Engine) -> None:
        self._unfinished = engine.unfinished_run
        engine.observers.append(self._observe)

    def close(self) -> None:
        """Blocks until what is queued has been sent, or given up."""
        self._processor.shutdown()

    def _observe(self, row: RunRow, event: Event) -> None:
        if isinstance(event, RunChanged | NodeChanged) and event.status not in UNFINISHED:
            record = self._unfinished(row.id)  # A run that is aborted at boot has none.
            if isinstance(event, RunChanged):
                self._end_run(row, record, event)
            elif record is not None:
                self._end_node(record, event)

    def _end_run(self, row: RunRow, record: RunRecord | None, event: RunChanged) -> None:
        detail = record.detail if record else decode_detail(row.detail)
        caller = self._unfinished(detail.parent_id or "")
        span = ReadableSpan(
            row.workflow_id,
            _span_of(record) if record else _context(detail.origin, row.id),
            resource=self._resource,
            attributes=_attributes(row, event.status),
            links=[Link(_span_of(caller))] if caller else (),
            status=_status(event),
            start_time=_nanoseconds(row.started_at),
            end_time=_nanoseconds(event.time),
            instrumentation_scope=_SCOPE,
        )
        self._processor.on_end(span)

    def _end_node(self, record: RunRecord, event: NodeChanged) -> None:
        state, counts = record.states[event.node_id], event.counts
        attributes = {
            **_attributes(record.row, event.status),
            "yukta.node.id": event.node_id,
            "yukta.node.type": state.type,
            **{
                f"yukta.messages.{name}": getattr(counts, name) for name in counts.__struct_fields__
            },
        }
        span = ReadableSpan(
            event.node_id,
            _context(_trace_id(record), f"{record.id}/{event.node_id}"),
            parent=_span_of(record),
            resource=self._resource,
            attributes=attributes,
            status=_status(event),
            start_time=_nanoseconds(max(state.started_at or event.time, record.row.started_at)),
            end_time=_nanoseconds(event.time),
            instrumentation_scope=_SCOPE,
        )
        self._processor.on_end(span)


def _trace_id(record: RunRecord) -> str:
    """That of the run's messages. One that goes on from another has the other's."""
    if record.detail.continued_from is None:
        return record.detail.origin
    targets = {edge.target for edge in record.workflow.edges}
    return next(record.origin_of(name) for name in record.states if name not in targets)


def _span_of(record: RunRecord) -> SpanContext:
    return _context(_trace_id(record), record.id)


def _context(trace_id: str, recipe: str) -> SpanContext:
    return SpanContext(UUID(trace_id).int, int(digest(recipe)[:16], 16), False, _SAMPLED)


def _attributes(row: RunRow, status: Status) -> dict[str, str]:
    return {
        "yukta.execution.id": row.id,
        "yukta.session.id": row.session_id,
        "yukta.workflow.id": row.workflow_id,
        "yukta.status": status.value,
    }


def _status(event: RunChanged | NodeChanged) -> SpanStatus:
    if event.status in FAILED or event.status is Status.ABORTED:
        return SpanStatus(StatusCode.ERROR, event.error)
    return SpanStatus()


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
