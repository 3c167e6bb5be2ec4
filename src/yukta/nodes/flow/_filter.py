"""FILTER, and its small second language."""

import re
from collections.abc import Callable
from typing import Literal

import attrs

from yukta.expressions import (
    EvaluationError,
    Expression,
    MissingValue,
    ParseError,
    Text,
    compile_regex,
)
from yukta.model import DEFAULT_PORT, Json, Message, quoted
from yukta.plugin import DROP, KEEP, Context, Marker, Output, Site, option, processor

from .._common import checking, failure_port, set_aside

Test = Callable[[Message, Context], Json]

_SIMPLE = re.compile(
    r"(?P<path>(?:payload|metadata)\.[^\s=:{}]+)"
    r"(?:\s+exists|(?:\s*==\s*|\s+(?P<matches>matches)\s+)'(?P<operand>(?:[^']|'')*)')"
)


@attrs.define(kw_only=True)
class FilterOptions:
    condition: Expression | str = option(doc="A message passes only if this is `true`")
    engine: Literal["SpEL", "SIMPLE"] = option(
        "SpEL",
        doc="The language of `condition`. `SIMPLE` is one test of a path that starts with "
        "`payload.` or `metadata.`: `== 'text'`, `exists` or `matches 'regex'`",
    )
    strict_mode: bool = option(
        True,
        doc="`false` sends a message whose condition cannot be evaluated to the port `error`, "
        "instead of failing",
    )
    discard_port: str | None = option(
        None, doc="Port for messages that do not pass; without it they are dropped"
    )
    allow_after_heavy: bool = option(
        False,
        doc="Silences the warning that this filter could stand before the node that feeds it, "
        "whose result (`engine.into`) it does not read",
    )
    test: Test = attrs.field(init=False, repr=False)
    mismatch: Output | Marker = attrs.field(init=False, default=DROP)

    def ports(self) -> list[str]:
        named = [DEFAULT_PORT, self.discard_port, failure_port(None, self.strict_mode)]
        return list(dict.fromkeys(filter(None, named)))


def _prepare(options: FilterOptions, site: Site) -> FilterOptions:
    condition = options.condition
    text = condition if isinstance(condition, str) else condition.text
    with checking("condition"):
        if options.engine == "SIMPLE":
            options.test = _simple_test(text)
        elif isinstance(condition, str):  # It did not parse, and this says why.
            options.test = Expression(condition, max_length=site.settings.spel.max_length).evaluate
        else:
            options.test = condition.evaluate
    if options.discard_port:
        options.mismatch = Output(port=options.discard_port)
    if not options.allow_after_heavy and not options.discard_port:
        _warn_if_late(text, site)
    return options


def _warn_if_late(condition: str, site: Site) -> None:
    """Warn if the parent only adds a field that the condition does not read."""
    parents = site.parents()
    for node in (node for node in site.other_nodes() if [node.node_id] == parents):
        match node.config:
            case {"engine": {"into": str(field)}} if not (
                field in condition or "metadata" in condition
            ):
                site.warn(
                    f"it does not read {quoted(field)}, so before {quoted(node.node_id)} it would "
                    "spare that node work; set allowAfterHeavy if the order is meant"
                )


def _simple_test(condition: str) -> Test:
    parts = _SIMPLE.fullmatch(condition.strip())
    if parts is None:
        raise ParseError(
            "A SIMPLE condition is a path that starts with payload. or metadata., followed by "
            "== 'text', exists or matches 'regex'"
        )
    value = Text(f"${{{parts['path']}}}")
    operand = parts["operand"] and parts["operand"].replace("''", "'")
    regex = compile_regex(operand) if parts["matches"] else None

    def test(message: Message, context: Context) -> bool:
        try:
            text = value.fill_text(message, context)
        except MissingValue:
            return False
        return operand in (None, text) if regex is None else regex.fullmatch(text) is not None

    return test


@processor(
    "FILTER",
    options=FilterOptions,
    prepare=_prepare,
    ports=FilterOptions.ports,
    effect="none",
    careful=True,
)
def filter_messages(message: Message, options: FilterOptions, context: Context) -> Output | Marker:
    """Lets through the messages for which a condition is true."""
    try:
        return KEEP if options.test(message, context) is True else options.mismatch
    except EvaluationError as error:
        return set_aside(error, None, options.strict_mode, context)
