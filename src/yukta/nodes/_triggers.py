"""API_TRIGGER and CONSTANT_SOURCE: a run's one first message."""

from typing import Literal

import attrs

from yukta.expressions import Text, nest
from yukta.model import Json, JsonObject
from yukta.plugin import Context, NoOptions, Output, option, trigger


@trigger("API_TRIGGER", effect="none", aliases=("api-trigger",), careful=True)
def api_trigger(options: NoOptions, context: Context) -> JsonObject:
    """Emits one message, whose payload is the one that the run was started with."""
    return context.start_payload


@attrs.frozen(kw_only=True)
class ConstantOptions:
    variables: dict[str, float | bool | Text | list[Json] | JsonObject | None] = option(
        factory=dict,
        doc="What the message holds. A dotted key nests, and strings may use placeholders for "
        "`env`, `sys`, `context`, `start` and secrets",
    )
    target: Literal["PAYLOAD", "METADATA"] = option(
        "PAYLOAD", doc="The part of the message that gets the variables"
    )


@trigger(
    "CONSTANT_SOURCE", options=ConstantOptions, effect="none", aliases=("ONE_SHOT",), careful=True
)
def constant_source(options: ConstantOptions, context: Context) -> Json:
    """Emits one message made of fixed values."""
    values = nest(
        {
            key: value.fill(None, context) if isinstance(value, Text) else value
            for key, value in options.variables.items()
        }
    )
    return values if options.target == "PAYLOAD" else Output({}, metadata=values)
