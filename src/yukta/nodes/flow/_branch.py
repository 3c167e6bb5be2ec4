"""BRANCH."""

from collections.abc import Iterator
from typing import Literal

import attrs

from yukta.expressions import EvaluationError, Expression, to_text
from yukta.model import BadInput, Message, quoted
from yukta.plugin import DROP, Context, Marker, OptionError, Output, Site, option, processor

from .._common import compile_each, failed, failure_port, set_aside


@attrs.define(kw_only=True)
class BranchOptions:
    mode: Literal["SELECT_KEY", "EXPRESSION"] = option(
        doc="Whether the keys of `cases` are values of `selector`, or conditions"
    )
    selector: Expression | None = option(
        None, doc="For `SELECT_KEY`: its result, as text, is looked up in `cases`"
    )
    cases: dict[str, str] = option(
        at_least=1, doc="The port for each value or condition. Conditions are tried in order"
    )
    default_port: str | None = option(None, doc="Port for a message that matches no case")
    allow_multiple_matches: bool = option(
        False,
        doc="For `EXPRESSION`: send a copy to the port of every true case, not only the first",
    )
    strict_mode: bool = option(
        True,
        doc="Instead of failing, `false` counts an evaluation error as no match. A message that "
        "then has no port is dropped or, after such an error, goes to the port `error`",
    )
    error_port: str | None = option(None, doc="Port for a message whose evaluation failed")
    # Made once, so that routing a message allocates nothing.
    by_value: dict[str, Output] = attrs.field(init=False, factory=dict)
    by_condition: list[tuple[Expression, Output]] = attrs.field(init=False, factory=list)
    otherwise: Output | None = attrs.field(init=False, default=None)

    def __attrs_post_init__(self) -> None:
        if self.mode == "SELECT_KEY" and self.selector is None:
            raise OptionError("selector", "is required when mode is SELECT_KEY")

    def ports(self) -> list[str]:
        # A default port takes every message that a lenient branch cannot place.
        unplaced = self.default_port or failure_port(self.error_port, self.strict_mode)
        named = [*self.cases.values(), unplaced, self.error_port]
        return list(dict.fromkeys(filter(None, named)))


def _prepare(options: BranchOptions, site: Site) -> BranchOptions:
    outputs = {key: Output(port=port) for key, port in options.cases.items()}
    if options.mode == "SELECT_KEY":
        options.by_value = outputs
    else:
        conditions = compile_each("cases", {key: key for key in outputs}, site)
        options.by_condition = [(conditions[key], output) for key, output in outputs.items()]
        options.selector = None
    needed = dict.fromkeys(options.cases.values(), "cases")
    if options.default_port:
        options.otherwise = Output(port=options.default_port)
        needed[options.default_port] = "defaultPort"
    if unwired := [port for port in needed if not site.is_wired(port)]:
        problems = [
            OptionError(needed[port], f"no edge has the sourcePort {quoted(port)}")
            for port in unwired
        ]
        raise ExceptionGroup("Ports lead nowhere", problems)
    return options


@processor(
    "BRANCH",
    options=BranchOptions,
    prepare=_prepare,
    ports=BranchOptions.ports,
    effect="none",
    careful=True,
)
def branch(
    message: Message, options: BranchOptions, context: Context
) -> Output | Marker | Iterator[Output]:
    """Sends each message to the port of the case that it matches."""
    key = fault = None
    try:
        if options.selector is not None:
            value = options.selector.evaluate(message, context)
            key = value if type(value) is str else to_text(value)
            if key in options.by_value:
                return options.by_value[key]
        matches = {}
        for condition, output in options.by_condition:
            try:
                if condition.evaluate(message, context) is True:
                    if not options.allow_multiple_matches:
                        return output
                    matches[output.port] = output
            except EvaluationError as error:
                if options.strict_mode or options.error_port:
                    raise
                fault = error
        if matches:
            return (output for output in matches.values())
    except EvaluationError as error:
        if options.error_port:
            return failed(options.error_port, error, context)
        if options.strict_mode:
            raise
        fault = error
    if options.otherwise is None and fault:
        return set_aside(fault, None, options.strict_mode, context)
    if options.otherwise is None and options.strict_mode:
        subject = "the message" if key is None else quoted(key)
        raise BadInput(f"No case matches {subject}, and there is no defaultPort")
    return options.otherwise or DROP
