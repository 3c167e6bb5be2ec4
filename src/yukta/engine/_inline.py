"""The hot path: a plugin that neither waits nor acts, called on a whole batch in one go."""

from time import perf_counter
from typing import NamedTuple

import trio

from yukta.model import Message
from yukta.plugin import DROP, KEEP, Many

from ._call import Begun
from ._context import CallContext
from ._inbox import Batch
from ._invoke import SEVERAL, TIME_SLICE
from ._node import Node
from ._stamps import BATCH_SIZE


class Stall(NamedTuple):
    """How far into a batch a sprint got."""

    batch: Batch
    done: int
    begun: Begun | None


async def sprint(node: Node) -> Stall | None:
    """Work until the input ends, or until something other than input has to be waited for.

    Most nodes of short runs never get that far, and so never pay for a cancel scope or a `Line`.
    """
    context = CallContext(node)
    if node.is_trigger:
        await trio.lowlevel.checkpoint()  # After it, the children are waiting for input.
    while batch := await node.receive():
        if node.is_steered or node.verdict:
            return Stall(batch, 0, None)
        done, begun = compute(node, context, batch, 0, batch.messages)
        if done < len(batch.messages) or not node.outlet.send_nowait() or node.run.store.is_full:
            return Stall(batch, done, begun)
    return None


def compute(
    node: Node, context: CallContext, batch: Batch, start: int, messages: list[Message]
) -> tuple[int, Begun | None]:
    """Settle as many of these messages, from `start` in the batch, as fit a time slice.

    It stops early at a message that fails or streams. That one needs a `Call` of its own, which
    goes on from what the plugin already gave.
    """
    stamper, options, handler = node.stamper, node.plugin.options, node.handler
    transparent, as_is = stamper.is_transparent, stamper.passes_objects_as_they_are
    is_terminal = node.is_terminal
    outputs: list[Message] = []
    done = dropped = 0
    begun = envelope = onward = None
    deadline = perf_counter() + TIME_SLICE

    try:
        for message in messages:
            context.message = message
            result = handler(message if transparent else stamper.lend(message), options, context)
            if is_terminal:
                outputs.append(message)
            elif (type(result) is dict and as_is and stamper.secrets is None) or result is KEEP:
                if message.envelope is not envelope or onward is None:
                    envelope = message.envelope
                    onward = stamper.forward(envelope)
                payload = message.payload if result is KEEP else result
                outputs.append(Message(payload, onward, message.index))
            elif result is DROP:
                dropped += 1
            elif type(result) is Many and len(outputs) + len(result.payloads) <= BATCH_SIZE:
                outputs += stamper.born(message, result, list(result.payloads), 0)
                dropped += not result.payloads
            elif isinstance(result, SEVERAL):
                begun = Begun(result)
                break
            else:
                outputs.append(stamper.transformed(message, result))
            done += 1
            if perf_counter() > deadline:
                break
    except (Exception, SystemExit) as error:
        begun = Begun(error=error)

    if done:
        node.record(outputs)
        node.state.dropped += 0 if node.is_trigger else dropped
        node.valve.admitted += done
        node.settle((batch.source, batch.offsets[start + done - 1]), done)
        node.remember()
        node.save()
    return done, begun
