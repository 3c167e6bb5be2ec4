"""A processor turns each message into the next."""

import attrs

import yukta


@attrs.frozen
class ScaleOptions:
    factor: float = yukta.option(doc="What to multiply by")


@yukta.processor("SCALE", options=ScaleOptions, effect="none")
def scale(
    message: yukta.Message, options: ScaleOptions, context: yukta.Context
) -> dict[str, float]:
    """Multiplies the payload's `n`."""
    match message.payload:
        case {"n": int() | float() as n}:
            return {"n": n * options.factor}
    raise yukta.BadInput("The payload needs a number `n`")
