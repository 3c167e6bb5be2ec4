"""What the servers under test load."""

import attrs
import trio

import yukta
from yukta.supervisors import reviewer


@attrs.frozen
class CountOptions:
    to: int


@yukta.trigger("COUNT", options=CountOptions, effect="none")
async def count(options, context):
    for number in range(options.to):
        yield {"n": number, "filler": "x" * 100}


@yukta.processor("BEAT", effect="repeatable", on_command=lambda body, *_: {"heard": body})
async def beat(message, options, context):
    context.log("first line\nsecond line")
    while True:
        context.heartbeat()
        await trio.sleep(1)


@yukta.processor("HOLD", effect="once")
async def hold(message, options, context):
    """Lasts until the file that the payload names exists."""
    file = trio.Path(message.payload["file"])
    await file.with_suffix(".began").touch()
    while not await file.exists():  # noqa: ASYNC110
        await trio.sleep(0.01)
    return message.payload


@reviewer("no-vetoed-stops")
def veto(review):
    return "not today" if getattr(review.command, "reason", None) == "veto" else None
