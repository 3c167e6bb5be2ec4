"""Recorded steps within a call."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from typing import TYPE_CHECKING

import msgspec
import trio

from yukta.model import BadInput, InDoubt, Json, Message, copy_json, digest, encode_json, now
from yukta.plugin import (
    DROP,
    KEEP,
    Configured,
    Context,
    Effect,
    Entry,
    Fallback,
    Many,
    Output,
    Room,
)

from ._clocks import Clock, ran_out
from ._effects import Activity, perform
from ._failures import (
    Abandoned,
    CutOffEarlier,
    DidNotHappen,
    cause_of,
    checking_result,
    explain,
    holds,
    is_interruption,
    may_retry,
    sole,
    timed_out,
)
from ._invoke import SEVERAL, invoke, invoke_step, unroll
from ._notes import Cleared, Done, Intent, Settled, Threw, result_of
from ._upgrades import error_of

if TYPE_CHECKING:
    from ._context import CallContext


async def step(context: "CallContext", work: Callable[[Context], Json], effect: Effect) -> Json:
    threads = context.node.run.runtime.threads
    return await _recorded(
        context, partial(invoke_step, work, effect=effect, threads=threads), effect
    )


async def _recorded(
    context: "CallContext",
    work: Callable[[Context], Awaitable[Json]],
    effect: Effect,
    room: Room | None = None,
    if_settled: Callable[[Json], Json] = lambda result: None if result is KEEP else result,
) -> Json:
    """Make the step that `context` names, unless the ledger says what came of it."""
    node, call = context.node, context.call
    effect = node.vertex.policy.effect_of(effect)
    match node.ledger.find(call.ticket, context.name):
        case Done(value):
            return copy_json(value)
        case Threw() as note:
            error = error_of(note).error()
            is_doubt = effect == "once" and isinstance(error, InDoubt)
            may_repeat = not is_doubt or (note.attempt and may_retry(node.vertex.policy, error))
            if note.is_handled or note.attempt == call.attempt or not may_repeat:
                raise error
        case Intent():
            context.list_as_doubtful()
            raise context.note_failure(CutOffEarlier())
        case Settled(_, settlement) if settlement.outcome == "fail":
            raise context.note_failure(DidNotHappen())
        case Settled(_, settlement):
            value = copy_json(if_settled(result_of(settlement)))
            call.calls_made += 1
            context.keep(Done(value, calls=1))
            return value

    async with AsyncExitStack() as held:
        with context.waiting():
            await call.steps.begin(context.name, acts=effect == "once")
            await call.wait_while_paused()
            if room is not None:
                await held.enter_async_context(room(context))
            if effect != "none":
                await call.clear(context, effect)
        return await _perform(context, work, effect)


async def _perform(
    context: "CallContext", work: Callable[[Context], Awaitable[Json]], effect: Effect
) -> Json:
    node = context.node

    async def work_and_check(context: Context) -> Json:
        value = await work(context)
        with checking_result(effect):
            return node.stamper.clean(value)

    try:
        value = await perform(context, effect, work_and_check, context)
    except BaseException as error:
        if not (is_interruption(error) or holds(error, Abandoned)):
            failure = context.note_failure(sole(error))
        else:
            if effect == "once" and not is_interruption(error):
                context.write(Cleared(context.attempt))
            elif effect == "once" and not node.run.runtime.is_halting:
                context.note_failure(InDoubt("The call was cut off"))
            raise
    else:
        context.keep(Done(value, calls=int(effect == "once")))
        return value
    raise failure  # Out of any group, as a replay will raise it.


async def sleep(context: "CallContext", seconds: float) -> None:
    node = context.node
    note = node.ledger.find(context.call.ticket, context.name)
    until = note.value if isinstance(note, Done) else now() + seconds
    if note is None:
        await context.call.steps.begin(context.name, acts=False)
        context.keep(Done(until))
    if until > now():
        with context.waiting(), node.interruptible():
            await trio.sleep(max(0, until - now()))


async def update(context: "CallContext", entry: Entry, change: Callable[[Json], Json]) -> Json:
    node, store = context.node, context.node.run.store
    note = node.ledger.find(context.call.ticket, context.name)
    if isinstance(note, Done):
        return copy_json(note.value)
    owner = None if entry.shared else context.session_id
    entries = store.entries if owner is None else store.entries.of(owner)
    turns, space = node.run.runtime.entry_turns, (owner, entry.space)
    # Counting a space's keys is only sound while nothing else that counts adds one.
    counting = nullcontext() if entry.most is None else turns.take(space)
    with context.waiting():
        await context.call.steps.begin(context.name, acts=True)
        async with counting, turns.take((*space, entry.key)):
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
            context.keep(Done(old, is_update=True))
    return old


async def run_processor(
    context: "CallContext", processor: Configured, message: Message
) -> list[Output]:
    node, threads = context.node, context.node.run.runtime.threads
    clock = Clock(processor.idle_timeout, node.clocks, reasons=0)
    outer, context.activity = context.activity, Activity(node, clock)
    outputs: list[Output] = []
    doubts = context.call.doubts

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
            if isinstance(result, SEVERAL):
                await unroll(processor, result, collect, threads)
            elif result is not DROP:  # With no checkpoint, at which a paid result could be lost.
                outputs.append(result if isinstance(result, Output) else Output(result))
        except Fallback as fallback:
            if processor.effect == "once" and isinstance(fallback.__cause__, InDoubt):
                context.list_as_doubtful()
            node.log("WARN", f"Going on after a failure: {explain(cause_of(fallback))}")
            outputs.append(fallback.output)
        except Exception as error:
            # Its caller would take this for a call that did not happen, and ask under a new key.
            if not isinstance(error, InDoubt) and node.run.record.doubts(context.call_key):
                raise InDoubt(f"{explain(error)}. An earlier try may have happened") from error
            raise
        with checking_result(processor.effect):
            return copy_json([_with_payload(output, message.payload) for output in outputs])

    def if_settled(result: Json) -> Json:
        return [_with_payload(Output(result), message.payload)]

    request = digest(encode_json(message.payload).decode())
    with context.call.steps.scope_for(context.name, request) as context.scope:
        if processor.type.target and processor.effect != "none":
            context.aim(processor.type.target(message, processor.options, context))
        with outer.waiting(), clock, context.activity:
            value = await _recorded(context, work, processor.effect, processor.room, if_settled)
            return msgspec.convert(value, list[Output])
        why = ran_out("idle timeout", clock.limit, f"{processor.type.name}'s timeout")
        raise context.note_failure(timed_out(why, context.call.doubts > doubts))


def _with_payload(output: Output, kept: Json) -> Output:
    return msgspec.structs.replace(output, payload=kept) if output.payload is KEEP else output
