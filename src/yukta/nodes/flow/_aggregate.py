"""AGGREGATE. The open batch is all of its state, so it outlasts a crash with its due time."""

from contextlib import suppress

import attrs

from yukta.model import JsonObject, now
from yukta.plugin import Context, Stream, option, stream_processor


@attrs.frozen(kw_only=True)
class AggregateOptions:
    size: int | None = option(
        None, above=0, doc="A batch leaves when it holds this many messages; by default, all"
    )
    timeout_ms: float | None = option(
        None, above=0, doc="A batch that is not full leaves this long after its first message came"
    )
    emit_empty: bool = option(False, doc="If no message comes at all, emit a batch of none")


@stream_processor("AGGREGATE", options=AggregateOptions, careful=True)
async def aggregate(stream: Stream, options: AggregateOptions, context: Context) -> None:
    """Gathers messages into batches: `{"items": [...], "count": n}`.

    The last batch leaves when the input ends.
    """
    batch = context.state
    with suppress(EOFError):
        while True:
            message = await stream.receive(until=batch.get("due"))
            if message is not None:
                if not batch.get("items") and options.timeout_ms is not None:
                    batch["due"] = now() + options.timeout_ms / 1000
                batch.setdefault("items", []).append(message.payload)
            if message is None or len(batch["items"]) == options.size:
                _send(batch, stream)
    if batch.get("items") or (options.emit_empty and not batch):
        _send(batch, stream)


def _send(batch: JsonObject, stream: Stream) -> None:
    items = batch.get("items", [])
    batch.clear()
    batch["items"] = []  # Tells a later end of input that something has left.
    stream.emit({"items": items, "count": len(items)})
