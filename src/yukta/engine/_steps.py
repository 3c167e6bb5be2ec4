"""Recorded steps within a call."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

import msgspec
import trio

from yukta.model import BadInput, InDoubt, Json, Message, copy_json, encode_json, now
from yukta.plugin import DROP, KEEP, Configured, Context, Effect, Entry, Fallback, Many, Output

from ._clocks import Clock, ran_out
from ._effects import Activity, perform, prepare
from ._failures import Abandoned, CutOffEarlier, holds, is_interruption, replayed, sole
from ._invoke import SEVERAL, invoke, unroll
from ._notes import Cleared, Done, Intent, Threw

if TYPE_CHECKING:
    from ._context import CallContext


async def step(
    context: "CallContext", work: Callable[[Context], Awaitable[Json]], effect: Effect
) -> Json:
    """Make the step that `context` names, unless the ledger says what came of it."""
    node, call, name = context.node, context.call, context.name
    effect = node.vertex.policy.effect_of(effect)
    write = partial(node.ledger.write, call.ticket, name)
    match node.ledger.find(call.ticket, name):
        case Done(value):
            call.has_acted |= effect == "once"
            return copy_json(value)
        case Threw() as note if note.attempt == call.attempt:
            raise replayed(note)
        case Intent(attempt) if attempt == call.attempt:
            context.list_as_doubtful()
            doubt = CutOffEarlier()
            write(call.describe(doubt))
            raise doubt

    with context.waiting():
        await call.wait_while_paused()
        if effect != "none":
            await call.keep_pace(for_step=True)
            await prepare(context, name, effect)
    try:
        value = node.stamper.clean(await perform(context, effect, work, context))
    except BaseException as error:
        if not (is_interruption(error) or holds(error, Abandoned)):
            write(call.describe(sole(error)))
        elif effect == "once" and not node.run.runtime.is_halting:
            cut_off = call.describe(InDoubt("The call was cut off"))
            write(cut_off if is_interruption(error) else Cleared(call.attempt))
        raise
    context.keep(value)
    return value


async def sleep(context: "CallContext", seconds: float) -> None:
    node = context.node
    note = node.ledger.find(context.call.ticket, context.name)
    until = note.value if isinstance(note, Done) else now() + seconds
    if note is None:
        context.keep(until)
    if until > now():
        with context.waiting(), node.interruptible():
            await trio.sleep(max(0, until - now()))


async def update(context: "CallContext", entry: Entry, change: Callable[[Json], Json]) -> Json:
    node, store = context.node, context.node.run.store
    note = node.ledger.find(context.call.ticket, context.name)
    if isinstance(note, Done):
        return copy_json(note.value)
    # Counting a space's keys is only sound while nothing else adds one.
    owner = None if entry.shared else context.session_id
    turn = (owner, entry.space, entry.key if entry.most is None else None)
    entries = store.entries if owner is None else store.entries.of(owner)
    with context.waiting():
        async with node.run.runtime.entry_turns.take(turn):
            await trio.lowlevel.checkpoint()
            await store.make_room()
            old = await entries.get(entry.space, entry.key)
            new = node.stamper.clean(change(copy_json(old)))
            most = entry.most if old is None and new is not None else None
            if most is not None and not await entries.has_room(entry.space, most):
                raise BadInput(
                    f"There is no room for the key {entry.key!r}: {entry.most} are kept already"
                )
            if encode_json(new) != encode_json(old):
                entries.put(entry.space, entry.key, new, ttl=entry.ttl)
            context.keep(old)
    return old


async def run_processor(
    context: "CallContext", processor: Configured, message: Message
) -> list[Output]:
    node, threads = context.node, context.node.run.runtime.threads
    clock = Clock(processor.idle_timeout, node.clocks, reasons=0)
    outer, context.activity = context.activity, Activity(node, clock)
    outputs: list[Output] = []

    async def collect(results: list[Json]) -> None:
        for result in results:
            if isinstance(result, Many):
                outputs.extend(
                    Output(item, result.port, result.metadata) for item in result.payloads
                )
            elif result is not DROP:
                outputs.append(result if isinstance(result, Output) else Output(result))
        await trio.lowlevel.checkpoint()

    async def work(_: Context) -> Json:
        lent = Message(copy_json(message.payload), message.envelope, message.index)
        try:
            result = await invoke(processor, (lent, processor.options, context), threads)
        except Fallback as fallback:
            if isinstance(fallback.__cause__, InDoubt):
                context.report_doubt(str(fallback.__cause__))
            result = fallback.output
        if isinstance(result, SEVERAL):
            await unroll(processor, result, collect, threads)
        else:
            await collect([result])
        return copy_json([_with_payload(output, message.payload) for output in outputs])

    with outer.waiting(), clock, context.activity:
        return msgspec.convert(await step(context, work, processor.effect), list[Output])
    timeout = TimeoutError(ran_out("idle timeout", clock.limit, f"{processor.type.name}'s timeout"))
    if processor.effect == "once":
        raise InDoubt(f"{timeout}. The call may or may not have happened") from timeout
    raise timeout


def _with_payload(output: Output, kept: Json) -> Output:
    return msgspec.structs.replace(output, payload=kept) if output.payload is KEEP else output
