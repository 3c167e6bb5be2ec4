"""MAPPER. Each mode compiles the options to one function from a message to its new payload."""

from collections.abc import Callable
from typing import Literal

import attrs

from yukta.expressions import EvaluationError, ParseError, Projection, nest
from yukta.model import Json, JsonObject, Message
from yukta.plugin import Bulk, Context, OptionError, Site, option, processor

from ._common import compile_each

Transform = Callable[[Message, Context], Json]


@attrs.define(kw_only=True)
class MapperOptions:
    mode: Literal["PROJECTION"] = option(doc="What `mapping` holds")
    mapping: dict[str, str] = option(
        doc="An expression for each field of the new payload. A dotted name nests"
    )
    drop_original: bool = option(
        True,
        doc="`false` writes the fields over a copy of the incoming payload, which is first "
        'wrapped as `{"value": ...}` if it is not an object',
    )
    strict_mode: bool = option(
        True, doc="`false` leaves out a field that is null or fails, instead of failing"
    )
    transform: Transform = attrs.field(init=False, repr=False)
    bulk: Bulk | None = attrs.field(default=None, init=False, repr=False)


def _projection(options: MapperOptions, site: Site) -> Transform:
    fields = compile_each("mapping", options.mapping, site)
    try:
        projection = Projection(fields)
    except ParseError as error:
        raise OptionError("mapping", str(error)) from error
    if options.strict_mode and options.drop_original:
        options.bulk = projection.evaluate_each
        return projection.evaluate

    def transform(message: Message, context: Context) -> JsonObject:
        values = {}
        for name, expression in fields.items():
            try:
                value = expression.evaluate(message, context)
            except EvaluationError:
                if options.strict_mode:
                    raise
                continue
            if value is not None or options.strict_mode:
                values[name] = value
        if options.drop_original:
            return nest(values)
        payload = message.payload
        return nest(values, into=payload if isinstance(payload, dict) else {"value": payload})

    return transform


_MODES: dict[str, Callable[[MapperOptions, Site], Transform]] = {"PROJECTION": _projection}


def _prepare(options: MapperOptions, site: Site) -> MapperOptions:
    options.transform = _MODES[options.mode](options, site)
    return options


@processor(
    "MAPPER",
    options=MapperOptions,
    prepare=_prepare,
    bulk=lambda options: options.bulk,
    effect="none",
    careful=True,
)
def mapper(message: Message, options: MapperOptions, context: Context) -> Json:
    """Builds a new payload. Every field is computed from the incoming message."""
    return options.transform(message, context)
