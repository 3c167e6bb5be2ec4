"""RECIPIENT_LIST."""

from collections.abc import Iterator
from typing import Literal

import attrs

from yukta.expressions import Expression
from yukta.model import BadInput, Message, quoted
from yukta.plugin import DROP, Context, Marker, OptionError, Output, option, processor

from .._common import set_aside


@attrs.frozen(kw_only=True)
class RecipientOptions:
    mode: Literal["STATIC", "DYNAMIC", "EXTERNAL"] = option(
        "DYNAMIC", doc="Whether the ports come from `recipients`, `expression` or `sourceField`"
    )
    recipients: list[str] | None = option(None, doc="For `STATIC`: the ports")
    expression: Expression | None = option(
        None, doc="For `DYNAMIC`: gives a port's name, or a list of them"
    )
    source_field: Expression | None = option(
        None, doc="For `EXTERNAL`: where the message lists its ports, such as `payload.to`"
    )
    parallel: bool = option(True, doc="Has no effect: routing never waits, and keeps order")
    strict_mode: bool = option(
        True,
        doc="`false` sends a message whose ports cannot be worked out to the port `error`, "
        "instead of failing",
    )
    error_port: str | None = option(None, doc="Port for a message whose ports cannot be worked out")
    source: list[str] | Expression = attrs.field(init=False)

    @source.default
    def _source(self) -> list[str] | Expression:
        sources: dict[str, tuple[str, list[str] | Expression | None]] = {
            "STATIC": ("recipients", self.recipients),
            "DYNAMIC": ("expression", self.expression),
            "EXTERNAL": ("sourceField", self.source_field),
        }
        key, source = sources[self.mode]
        if source is None:
            raise OptionError(key, f"is required when mode is {self.mode}")
        return source

    def ports(self) -> list[str] | None:
        if isinstance(self.source, Expression):
            return None
        return list(dict.fromkeys([*self.source, *filter(None, [self.error_port])]))


@processor(
    "RECIPIENT_LIST",
    options=RecipientOptions,
    ports=RecipientOptions.ports,
    effect="none",
    careful=True,
)
def recipient_list(
    message: Message, options: RecipientOptions, context: Context
) -> Output | Marker | Iterator[Output]:
    """Sends one copy of each message to every port in a list. Null or an empty list drops it."""
    try:
        ports = _ports(options.source, message, context)
    except BadInput as error:
        return set_aside(error, options.error_port, options.strict_mode, context)
    if len(ports) > 1:
        return (Output(port=port) for port in dict.fromkeys(ports))
    return Output(port=ports[0]) if ports else DROP


def _ports(source: list[str] | Expression, message: Message, context: Context) -> list[str]:
    if isinstance(source, list):
        return source
    value = source.evaluate(message, context)
    if value is None:
        return []
    names = value if isinstance(value, list) else [value]
    for name in names:
        if not isinstance(name, str):
            raise BadInput(f"`{source.text}` gave {quoted(name)}, which is not a port's name")
    return names
