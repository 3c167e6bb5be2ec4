"""CONTENT_FILTER."""

from collections.abc import Iterator
from typing import Literal

import attrs

from yukta.expressions import EvaluationError, Expression
from yukta.model import DEFAULT_PORT, BadInput, Json, JsonObject, Message, quoted
from yukta.plugin import DROP, Context, Many, Marker, OptionError, Output, Site, option, processor

from .._common import compile_each, failed
from ._paths import Paths, flatten

_METADATA = ("metadata.", "headers.")


@attrs.define(kw_only=True)
class ContentOptions:
    mode: Literal["INCLUDE", "EXCLUDE"] = option(
        "INCLUDE", doc="Whether `paths` are all that is kept, or what is removed"
    )
    paths: list[str] = option(
        at_least=1,
        doc="Dotted paths into the payload, such as `card.cvc`, or after `metadata.` or `headers.` "
        "into the metadata. For `INCLUDE`, one that begins with `#` is an expression, whose value "
        "is kept under that text",
    )
    flatten: bool = option(False, doc="Turn nested objects into one level with dotted keys")
    strict_mode: bool = option(
        True, doc="`false` passes over an `INCLUDE` path that the payload lacks, instead of failing"
    )
    error_port: str | None = option(None, doc="Port for a message that failed, which is unfiltered")
    of_payload: Paths = attrs.field(init=False, repr=False)
    of_metadata: Paths = attrs.field(init=False, repr=False)
    expressions: dict[str, Expression] = attrs.field(init=False, repr=False)


def _prepare(options: ContentOptions, site: Site) -> ContentOptions:
    paths = options.paths
    options.expressions = compile_each("paths", {p: p for p in paths if p.startswith("#")}, site)
    if options.expressions and options.mode == "EXCLUDE":
        raise OptionError("paths", "an expression can be included, but not excluded")
    options.of_payload = Paths(path for path in paths if not path.startswith(("#", *_METADATA)))
    options.of_metadata = Paths(p.partition(".")[2] for p in paths if p.startswith(_METADATA))
    return options


@processor(
    "CONTENT_FILTER",
    options=ContentOptions,
    prepare=_prepare,
    ports=lambda options: [DEFAULT_PORT, *filter(None, [options.error_port])],
    aliases=("CONTENT-FILTER",),
    effect="none",
    careful=True,
)
def content_filter(message: Message, options: ContentOptions, context: Context) -> Json:
    """Keeps only some fields of a message, or removes some.

    A path goes through a list to each of its elements. A payload that is itself a list leaves as
    one message for each element. The metadata is cut down only if a path names it.
    """
    payload = message.payload
    try:
        if not isinstance(payload, list):
            kept, metadata = _payload(message, options, context), _metadata(message, options)
            return kept if metadata is None else Output(kept, DEFAULT_PORT, metadata, True)
        elements = (Message(element, message.envelope, message.index) for element in payload)
        payloads = [_payload(element, options, context) for element in elements]
    except BadInput as error:
        if options.error_port:
            return failed(options.error_port, error, context)
        raise
    return _each(payloads, _metadata(message, options))


def _each(payloads: list[Json], metadata: JsonObject | None) -> Many | Marker | Iterator[Output]:
    if metadata is None:
        return Many(payloads, sequence_size=len(payloads)) if payloads else DROP
    return (Output(payload, metadata=metadata, replace_metadata=True) for payload in payloads)


def _payload(message: Message, options: ContentOptions, context: Context) -> Json:
    if options.mode == "EXCLUDE":
        kept = options.of_payload.remove_from(message.payload)
    else:
        kept = _included(message, options, context)
    return flatten(kept) if options.flatten and isinstance(kept, dict) else kept


def _included(message: Message, options: ContentOptions, context: Context) -> JsonObject:
    found: set[str] = set()
    kept = options.of_payload.pick_from(message.payload, found)
    if options.strict_mode and len(found) < len(options.of_payload.all):
        missing = ", ".join(quoted(path) for path in options.of_payload.all if path not in found)
        raise BadInput(f"The payload has no {missing}")
    for text, expression in options.expressions.items():
        try:
            kept[text] = expression.evaluate(message, context)
        except EvaluationError:
            if options.strict_mode:
                raise
    return kept


def _metadata(message: Message, options: ContentOptions) -> JsonObject | None:
    paths = options.of_metadata
    if not paths.all:
        return None
    if options.mode == "INCLUDE":
        return paths.pick_from(message.metadata, set())
    kept: JsonObject = paths.remove_from(message.metadata)
    return kept
