"""KV_STORE."""

from collections.abc import Callable
from typing import Literal

import attrs

from yukta.expressions import Text
from yukta.model import NUMBER_TYPES, BadInput, Json, JsonObject, Message, as_decimal, quoted
from yukta.plugin import Context, Entry, option, processor


@attrs.frozen(kw_only=True)
class StoreOptions:
    op: Literal["get", "put", "incr", "delete"] = option(
        doc="`put` stores the payload's `value`, and `incr` adds it, or 1, to a whole number that "
        "starts at 0"
    )
    key: Text = option(Text("${payload.key}"), doc="The entry's name")
    namespace: str | None = option(None, doc="The entry is kept as `<namespace>:<key>`")
    scope: Literal["session", "server"] = option(
        "session", doc="Whether the entries are the session's own, or shared by all sessions"
    )
    max_entries: int = option(10_000, above=0, doc="Adding a key to a scope with this many fails")


@processor("KV_STORE", options=StoreOptions, effect="none", careful=True)
async def kv_store(message: Message, options: StoreOptions, context: Context) -> JsonObject:
    """Reads or changes a value that outlasts the run, and emits `{"key", "value"}`.

    The value is the new one after `put` and `incr`, and otherwise the one that was there, or null.
    A change is stored together with the run's progress, so a crash never applies it twice.
    """
    key = options.key.fill_text(message, context)
    given = message.payload.get("value") if isinstance(message.payload, dict) else None
    change = _CHANGES[options.op]
    entry = Entry(
        space="kv",
        shared=options.scope == "server",
        key=f"{options.namespace}:{key}" if options.namespace else key,
        most=options.max_entries,
    )
    old = await context.update(entry, lambda stored: change(stored, given))
    return {"key": key, "value": old if options.op == "delete" else change(old, given)}


def _put(stored: Json, given: Json) -> Json:
    if given is None:
        raise BadInput("The payload has no field 'value' to put")
    return given


def _increment(stored: Json, given: Json) -> int:
    return _whole(stored, 0, "The stored value") + _whole(given, 1, "The payload's value")


def _whole(value: Json, otherwise: int, name: str) -> int:
    if value is None:
        return otherwise
    if type(value) in NUMBER_TYPES and (whole := int(as_decimal(value))) == as_decimal(value):
        return whole
    raise BadInput(f"{name} is {quoted(value)}, and incr needs a whole number")


_CHANGES: dict[str, Callable[[Json, Json], Json]] = {
    "get": lambda stored, _: stored,
    "put": _put,
    "incr": _increment,
    "delete": lambda *_: None,
}
