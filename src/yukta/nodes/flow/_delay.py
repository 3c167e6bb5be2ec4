"""DELAY."""

import attrs

from yukta.model import Message
from yukta.plugin import KEEP, Context, Marker, option, processor


@attrs.frozen(kw_only=True)
class DelayOptions:
    delay_ms: float = option(above=0, doc="How long each message is held, in milliseconds")


@processor("DELAY", options=DelayOptions, effect="none", careful=True)
async def delay(message: Message, options: DelayOptions, context: Context) -> Marker:
    """Holds each message for a while, one after another, so the delays add up.

    A delay ends at the same time even if the server restarts meanwhile.
    """
    await context.sleep(options.delay_ms / 1000)
    return KEEP
