"""`context.run_processor`: another node type's call, made as a step with that type's effect."""

from contextlib import nullcontext
from functools import partial

import msgspec
import trio
from msgspec import structs

from yukta.engine.node import Clock, cause_of, checking_result, explain, timed_out, timeout_text
from yukta.model import InDoubt, Json, Message, copy_json, digest, encode_json
from yukta.plugin import DROP, KEEP, Configured, Context, Fallback, Many, Output

from ._invoke import SEVERAL, invoke, unroll
from ._recorded import run_step
from ._step import Step


async def run_processor(
    step: Step, context: Context, clock: Clock, processor: Configured, message: Message
) -> list[Output]:
    """`context` is that of the step, and `clock` is the idle clock of its activity."""
    call, doubts = step.call, step.call.doubts

    def if_settled(result: Json) -> Json:
        return [_with_payload(Output(result), message.payload)]

    work = partial(_outputs_of, step, context, processor, message)
    room = partial(processor.room, context) if processor.room else nullcontext
    request = digest(encode_json(message.payload).decode())
    with call.steps.scope_for(step.name, request) as step.scope:
        if processor.type.target and processor.effect != "none":
            step.set_target(processor.type.target(message, processor.options, context))
        with clock, step.activity:
            value = await run_step(step, work, processor.effect, room, if_settled)
            return msgspec.convert(value, list[Output])
        why = timeout_text("idle timeout", clock.limit, f"{processor.type.name}'s timeout")
        raise step.write_failure(timed_out(why, call.doubts > doubts))


async def _outputs_of(
    step: Step, context: Context, processor: Configured, message: Message
) -> Json:
    node, outputs = step.call.node, list[Output]()

    def add(result: Json) -> None:
        if isinstance(result, Many):
            outputs.extend(Output(item, result.port, result.metadata) for item in result.payloads)
        elif result is not DROP:
            outputs.append(result if isinstance(result, Output) else Output(result))

    async def add_all(results: list[Json]) -> None:
        for result in results:
            add(result)
        await trio.lowlevel.checkpoint()

    copy = Message(copy_json(message.payload), message.envelope, message.index)
    try:
        result = await invoke(processor, (copy, processor.options, context), node.services.threads)
        if isinstance(result, SEVERAL) and not isinstance(result, Many):
            await unroll(processor, result, add_all, node.services.threads)
        else:
            add(result)  # With no checkpoint, at which a result that was paid for could be lost.
    except Fallback as fallback:
        if processor.effect == "once" and isinstance(fallback.__cause__, InDoubt):
            step.list_in_doubt()
        node.log("WARN", f"Going on after a failure: {explain(cause_of(fallback))}")
        add(fallback.output)
    except Exception as error:
        # Its caller would take this for a call that did not happen, and ask under a new key.
        if not isinstance(error, InDoubt) and node.run.record.is_in_doubt(step.key):
            raise InDoubt(f"{explain(error)}. An earlier try may have happened") from error
        raise
    with checking_result(processor.effect):
        return copy_json([_with_payload(output, message.payload) for output in outputs])


def _with_payload(output: Output, kept: Json) -> Output:
    return structs.replace(output, payload=kept) if output.payload is KEEP else output
