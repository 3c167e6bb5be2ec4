"""Node types that the command line is tested with."""

import itertools
import os
from pathlib import Path

import trio

import yukta


@yukta.processor("SHOUT", effect="none")
def shout(message, options, context):
    context.log(str(message.payload), level="WARN")
    return message.payload


@yukta.processor("LISTEN", effect="repeatable", on_command=lambda body, *_: {"heard": body})
async def listen(message, options, context):
    context.heartbeat()
    await trio.sleep_forever()


@yukta.processor("CRASH_ONCE")
def crash_once(message, options, context):
    if not Path("crashed").exists():
        Path("crashed").touch()
        os._exit(9)
    return message.payload


@yukta.processor("ENDLESS", effect="none")
async def endless(message, options, context):
    for n in itertools.count():
        yield {"n": n, "filler": "x" * 100}


@yukta.processor("HANG", effect="repeatable")
async def hang(message, options, context):
    try:
        os.write(2, b"hanging\n")
        await trio.sleep_forever()
    finally:
        os.write(2, b"cleaned up\n")


@yukta.processor("CHARGE")
def charge(message, options, context):
    with Path("charges").open("a") as charges:
        charges.write("once ")
    return message.payload
