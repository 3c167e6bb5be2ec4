"""VALIDATE."""

from typing import Literal

import attrs

from yukta.model import DEFAULT_PORT, NUMBER_TYPES, Failure, JsonObject, Message
from yukta.plugin import KEEP, Context, Marker, OptionError, Output, option, processor

_KINDS = {
    str: "string",
    **dict.fromkeys(NUMBER_TYPES, "number"),
    bool: "boolean",
    dict: "object",
    list: "array",
}


@attrs.frozen(kw_only=True)
class ValidateOptions:
    required: list[str] = option(factory=list, doc="Fields that must be present and not null")
    types: dict[str, Literal["string", "number", "boolean", "object", "array"]] = option(
        factory=dict, doc="The type of each field. One that is absent or null passes"
    )

    def __attrs_post_init__(self) -> None:
        if not (self.required or self.types):
            raise OptionError("required", "give required, types or both")


@processor(
    "VALIDATE",
    options=ValidateOptions,
    ports=(DEFAULT_PORT, "invalid"),
    effect="none",
    careful=True,
)
def validate(message: Message, options: ValidateOptions, context: Context) -> Output | Marker:
    """Checks the payload's top-level fields, and sends a message that fails to the port `invalid`.

    Its `failureReason` then lists every problem: `missing field: sku; field weight is not number`.
    """
    payload = message.payload
    is_object = isinstance(payload, dict)
    problems = _problems(payload, options) if is_object else ["payload is not an object"]
    if not problems:
        return KEEP
    return Output(port="invalid", failure=Failure("VALIDATE", "; ".join(problems)))


def _problems(payload: JsonObject, options: ValidateOptions) -> list[str]:
    missing = [f"missing field: {name}" for name in options.required if payload.get(name) is None]
    return missing + [
        f"field {name} is not {kind}"
        for name, kind in options.types.items()
        if (value := payload.get(name)) is not None and _KINDS[type(value)] != kind
    ]
