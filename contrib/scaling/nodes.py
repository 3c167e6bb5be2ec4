"""The work that is placed."""

import yukta
from yukta.model import Json, Message
from yukta.plugin import Context, NoOptions

IN_HAND = 16


@yukta.processor("CRUNCH", effect="none")
def crunch(message: Message, options: NoOptions, context: Context) -> int:
    """About a tenth of a second of Python."""
    return sum(number * number % 7 for number in range(1_500_000))


@yukta.processor("PURE", effect="none")
def pure(message: Message, options: NoOptions, context: Context) -> Json:
    return message.payload


@yukta.processor("ONCE", effect="once", concurrency=IN_HAND)
async def once(message: Message, options: NoOptions, context: Context) -> Json:
    return message.payload
