"""SPLITTER."""

import attrs

from yukta.expressions import EvaluationError, Expression
from yukta.model import DEFAULT_PORT, BadInput, JsonObject, Message
from yukta.plugin import DROP, Context, Many, Marker, Output, option, processor

from .._common import failure_port, set_aside


@attrs.frozen(kw_only=True)
class SplitterOptions:
    items_path: Expression = option(doc="Gives the items. A value that is not a list is one item")
    header_mapping: dict[str, Expression] = option(
        factory=dict, doc="Metadata for every item, computed from the message being split"
    )
    parallel: bool = option(True, doc="Has no effect: splitting never waits, and keeps order")
    concurrency: int = option(1024, above=0, doc="Has no effect, like `parallel`")
    strict_mode: bool = option(
        True,
        doc="Instead of failing, `false` drops a message whose items are null, sends one that "
        "cannot be split to the port `error`, and skips a mapping that fails",
    )
    error_port: str | None = option(None, doc="Port for a message that cannot be split")

    def ports(self) -> list[str]:
        return [DEFAULT_PORT, *filter(None, [failure_port(self.error_port, self.strict_mode)])]


@processor(
    "SPLITTER",
    options=SplitterOptions,
    effect="none",
    ports=SplitterOptions.ports,
    careful=True,
)
def splitter(
    message: Message, options: SplitterOptions, context: Context
) -> Many | Output | Marker:
    """Makes a message of each item of a list, in order.

    Each has its parent's metadata, its parent's id as `correlationId`, and its place in
    `sequenceNumber` and `sequenceSize`.
    """
    try:
        items = options.items_path.evaluate(message, context)
        if items is None and options.strict_mode:
            raise BadInput(f"itemsPath ({options.items_path.text}) has no value")
        if items is None or items == []:
            return DROP
        items = items if isinstance(items, list) else [items]
        return Many(items, metadata=_headers(message, options, context), sequence_size=len(items))
    except BadInput as error:
        return set_aside(error, options.error_port, options.strict_mode, context)


def _headers(message: Message, options: SplitterOptions, context: Context) -> JsonObject | None:
    headers = {}
    for key, expression in options.header_mapping.items():
        try:
            headers[key] = expression.evaluate(message, context)
        except EvaluationError:
            if options.strict_mode:
                raise
    return headers or None
