"""Node types that show where they ran, and leave marks in the folder `payload.folder`."""

import os
import time
from pathlib import Path

import trio

import yukta
from yukta.model import CallFailed
from yukta.plugin import DROP, KEEP, Entry, Many, Output, Question

GO = Question("go")


def mark(message, name, text=None):
    with Path(message.payload["folder"], name).open("a") as file:
        file.write(f"{os.getpid() if text is None else text}\n")


def is_open(message, gate="gate"):
    return Path(message.payload["folder"], gate).exists()


async def pass_gate(message):
    mark(message, "waiting")
    while not is_open(message):  # noqa: ASYNC110
        await trio.sleep(0.01)


@yukta.processor("PID", effect="none")
def pid(message, options, context):
    return {"n": message.payload, "pid": os.getpid()}


@yukta.processor("RUNNING_TOTAL", effect="none")
def running_total(message, options, context):
    context.state["total"] = context.state.get("total", 0) + message.payload
    return context.state["total"]


@yukta.processor("SPIN", effect="none")
def spin(message, options, context):
    mark(message, "waiting")
    try:
        while not is_open(message):
            time.sleep(0.01)
            context.heartbeat()
    finally:
        mark(message, "stopped")


@yukta.processor("HANG", effect="repeatable")
async def hang(message, options, context):
    try:
        await pass_gate(message)
    finally:
        with context.cleanup():
            await trio.sleep(0.05)
            mark(message, "stopped")
    return os.getpid()


@yukta.processor("PAY", effect="once", concurrency=4)
async def pay(message, options, context):
    mark(message, "paid", context.call_key)
    await trio.sleep(0.01)
    if message.payload.get("gated"):
        await pass_gate(message)
    return KEEP


@yukta.processor("FETCH", effect="repeatable", concurrency=4)
def fetch(message, options, context):
    time.sleep(0.01)
    return KEEP


class Flaky(CallFailed):
    pass


@yukta.processor("FLAKY", effect="once")
async def flaky(message, options, context):
    mark(message, "keys", context.call_key)
    if context.attempt < 3:
        raise Flaky("Not yet") from KeyError("cause")
    return context.attempt


@yukta.processor("SHAPES", effect="none", ports=None)
def shapes(message, options, context):
    yield "KEEP"
    yield DROP
    yield KEEP
    yield Output(None, metadata={"a": 1})
    yield Output(port="elsewhere")
    yield Many([1, 2**70])
    raise LookupError("After all that")


@yukta.processor("TOUR", effect="none", question=GO)
async def tour(message, options, context):
    async def inner(step):
        return [step.call_key != context.call_key, await step.step("deeper", refuse_once, "none")]

    async def refuse_once(step):
        try:
            await step.step("refusal", refuse, "repeatable")
        except Flaky as error:
            return str(error)

    async def refuse(step):
        raise Flaky("No")

    context.log(f"The key is {context.secret('key')}", "WARN")
    context.report({"seen": True})
    context.count("tours", 1)
    context.tally("spent", cost=2)
    await context.sleep(0.01)
    child = await context.run_child("child", {"n": 1}, 30)
    entry = Entry("tour", context.execution_id)
    await context.update(entry, lambda old: [old])
    return {
        "step": await context.step("outer", inner),
        "child": child.results[0]["n"],
        "entry": await context.update(entry, lambda old: None),
        "tally": context.tally("spent", cost=1),
        "start": context.start,
        "secret": context.secret("key"),
    }


@yukta.processor("SECRET_ENDING", effect="none")
def secret_ending(message, options, context):
    return context.secret("key")[-1]


@yukta.processor("ASK_THEN_PAY", effect="none", question=GO)
async def ask_then_pay(message, options, context):
    """Pays, waits for a person, and pays again."""

    async def charge(step):
        mark(message, "paid", step.call_key)
        if message.payload.get("gated"):
            await pass_gate(message)

    await context.step("charge", charge)
    mark(message, "waiting")
    signal = await context.wait_for_signal(GO, 600)
    await context.step("charge", charge)
    return signal.decision


@yukta.processor("PAGES", effect="repeatable")
async def pages(message, options, context):
    """Two pages with a cursor each, and then messages without, with a gate among them."""
    mark(message, "cursors", str(context.cursor))
    for page in range(context.cursor or 0, 2):
        yield Many([2 * page, 2 * page + 1], cursor=page + 1)
    yield 4
    await context.sleep(0)
    await pass_gate(message)
    yield 5


@yukta.trigger("ENDLESS", effect="repeatable")
async def endless(options, context):
    for page in range(10**9):
        context.report({"page": page})
        yield Many(list(range(256)))


@yukta.processor("MISBEHAVE", effect="repeatable")
async def misbehave(message, options, context):
    match message.payload["how"]:
        case "huge":
            return "x" * 2**25
        case "nan":
            return {"mean": float("nan")}
        case "object":
            return object()
        case "port":
            return Output(port=5)
        case "exit":
            raise SystemExit(3)
