"""MAPPER. Each mode compiles the options to one function from a message to its new payload."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal

import attrs
import trio

from yukta.expressions import (
    EvaluationError,
    Expression,
    ParseError,
    Projection,
    nest,
    whole_message,
)
from yukta.model import Json, JsonObject, Message, extend_path
from yukta.plugin import Bulk, Context, OptionError, Site, option, processor

from .._common import checking, compile_each
from ._scripts import Script
from ._template import Template

Transform = Callable[[Message, Context], Json]
Handler = Callable[..., Json]

_PLACEHOLDER = re.compile(r"\$\{((?:payload|metadata|start)\b[\w.-]{0,100})\}")


@attrs.define(kw_only=True)
class MapperOptions:
    mode: Literal["PROJECTION", "TEMPLATE", "SCRIPT"] = option(
        doc="Whether `mapping` holds expressions, Handlebars templates or JavaScript"
    )
    mapping: dict[str, str] | str = option(
        doc="An expression or a template for each field of the new payload, where a dotted name "
        "nests; or one template or script for the whole of it"
    )
    drop_original: bool = option(
        True,
        doc="`false` writes the fields over a copy of the incoming payload, which is first "
        'wrapped as `{"value": ...}` if it is not an object',
    )
    strict_mode: bool = option(
        True,
        doc="`false` leaves out a field that is null or fails, instead of failing. A whole "
        "template or script that fails gives an empty result",
    )
    escape: Literal["html", "none"] = option(
        "html", doc="For `TEMPLATE`: how `{{...}}` escapes a value. `{{{...}}}` never does"
    )
    transform: Transform = attrs.field(init=False, repr=False)
    bulk: Bulk | None = attrs.field(default=None, init=False, repr=False)
    # Set where the transform cannot run on the loop: it awaits, or its work grows with the data.
    handler: Handler | None = attrs.field(init=False, default=None, repr=False)


def _projection(options: MapperOptions, site: Site) -> Transform:
    if isinstance(options.mapping, str):
        raise OptionError("mapping", "must be an object of expressions when mode is PROJECTION")
    fields = compile_each("mapping", options.mapping, site)
    with checking("mapping"):
        projection = Projection(fields)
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
        return nest(values, into=None if options.drop_original else _original(message))

    return transform


def _template(options: MapperOptions, site: Site) -> Transform:
    mapping, is_whole = options.mapping, isinstance(options.mapping, str)
    templates, problems = {}, []
    for name, source in ({"": mapping} if isinstance(mapping, str) else mapping).items():
        try:
            templates[name] = Template(source, escape=options.escape == "html")
        except ParseError as error:
            place = "mapping" if is_whole else extend_path("mapping", name)
            problems.append(OptionError(place, str(error)))
        if found := _PLACEHOLDER.search(source):
            site.warn(f"a template keeps {found[0]} as it is; write {{{{{found[1]}}}}}")
    if problems:
        raise ExceptionGroup("mapping is invalid", problems)
    if not is_whole:
        _check_names(templates)
    if any(template.has_loop for template in templates.values()):
        options.handler = _on_a_thread
    tolerated = () if options.strict_mode else (EvaluationError,)

    def transform(message: Message, context: Context) -> Json:
        names, texts, written = _names(message, context), {}, 0
        for name, template in templates.items():
            with suppress(*tolerated):
                texts[name] = template.render(names, written)
                written += len(texts[name])
        if is_whole:
            return texts.get("", "")
        return nest(texts, into=None if options.drop_original else _original(message))

    return transform


def _check_names(names: Iterable[str]) -> None:
    """Fields nest as those of a projection do, so the same ones would overwrite each other."""
    with checking("mapping"):
        Projection(dict.fromkeys(names, Expression("null")))


def _script(options: MapperOptions, site: Site) -> Transform:
    if not isinstance(options.mapping, str):
        raise OptionError("mapping", "must be the script's text when mode is SCRIPT")
    with checking("mapping"):
        script = Script(options.mapping, site.settings.script)
    options.handler = _awaited

    async def transform(message: Message, context: Context) -> Json:
        try:
            value = await script.run(_names(message, context), context)
        except EvaluationError as error:
            if options.strict_mode:
                raise
            context.log(str(error), "WARN")
            return {} if options.drop_original else message.payload
        if options.drop_original:
            return value
        return _original(message) | value if isinstance(value, dict) else message.payload

    return transform


def _names(message: Message, context: Context) -> JsonObject:
    """What a template or a script can read."""
    return whole_message(message) | {"start": context.start}


def _original(message: Message) -> JsonObject:
    """What the new fields are written over."""
    return message.payload if isinstance(message.payload, dict) else {"value": message.payload}


_MODES: dict[str, Callable[[MapperOptions, Site], Transform]] = {
    "PROJECTION": _projection,
    "TEMPLATE": _template,
    "SCRIPT": _script,
}


def _prepare(options: MapperOptions, site: Site) -> MapperOptions:
    options.transform = _MODES[options.mode](options, site)
    return options


async def _awaited(message: Message, options: MapperOptions, context: Context) -> Json:
    return await options.transform(message, context)


async def _on_a_thread(message: Message, options: MapperOptions, context: Context) -> Json:
    with context.waiting():
        transform = options.transform
        return await trio.to_thread.run_sync(transform, message, context, abandon_on_cancel=True)


def _handler_for(options: MapperOptions) -> Handler:
    return options.handler or mapper.handler


@processor(
    "MAPPER",
    options=MapperOptions,
    prepare=_prepare,
    bulk=lambda options: options.bulk,
    handler_for=_handler_for,
    effect="none",
    careful=True,
)
def mapper(message: Message, options: MapperOptions, context: Context) -> Json:
    """Builds a new payload. Every field is computed from the incoming message.

    A template reads the message's fields and `start`, as in `{{payload.name}}`, and has the blocks
    `if`, `unless`, `with` and `each`. A missing value inserts nothing, and a list or object JSON.

    A script has the globals `message`, `payload`, `metadata` and `start`, and no files or network.
    Its last expression is the result: `({n: payload.rows.length})`. An integer past 2^53 arrives as
    a `BigInt` and can leave only as one, and `NaN` and `Infinity` are refused. A decimal with more
    digits than a number holds, such as 1234567890123456.78, arrives as an object, also from
    `JSON.parse`. It leaves with its digits, `String(x)` gives them, and `Number(x)`, `<` and `*`
    use the nearest number; `+` and `==` fail. The settings `script.*` limit its time and memory.
    """
    return options.transform(message, context)
