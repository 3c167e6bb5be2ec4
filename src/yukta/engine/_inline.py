"""The hot loop: a plugin that neither waits nor acts, called on a whole batch in one go."""

from time import perf_counter

from yukta.model import Message
from yukta.plugin import DROP, KEEP, Many

from ._call import Begun
from ._context import CallContext
from ._invoke import SEVERAL, TIME_SLICE
from ._node import Node
from ._stamps import BATCH_SIZE


def compute(node: Node, context: CallContext, messages: list[Message]) -> tuple[int, Begun | None]:
    """Record the output of as many messages as fit a time slice, and say how many that was.

    It stops early at a message that fails or streams. That one needs a `Call` of its own, which
    goes on from what the plugin already gave.
    """
    stamper, plugin = node.stamper, node.plugin
    handler, options, as_is = (
        plugin.type.handler,
        plugin.options,
        stamper.passes_objects_as_they_are,
    )
    transparent, is_terminal = stamper.is_transparent, node.is_terminal
    outputs: list[Message] = []
    emit = outputs.append
    done = dropped = 0
    begun = None
    envelope = messages[0].envelope
    onward = stamper.forward(envelope)
    deadline = perf_counter() + TIME_SLICE

    try:
        for context.message in messages:
            message = context.message
            result = handler(message if transparent else stamper.lend(message), options, context)
            if is_terminal:
                emit(message)
            elif result is KEEP or (as_is and type(result) is dict and stamper.secrets is None):
                if message.envelope is not envelope:
                    envelope = message.envelope
                    onward = stamper.forward(envelope)
                emit(Message(message.payload if result is KEEP else result, onward, message.index))
            elif result is DROP:
                dropped += 1
            elif type(result) is Many and len(outputs) + len(result.payloads) <= BATCH_SIZE:
                outputs += stamper.born(message, result, list(result.payloads), 0)
                dropped += not result.payloads
            elif isinstance(result, SEVERAL):
                begun = Begun(result)
                break
            else:
                emit(stamper.transformed(message, result))
            done += 1
            if perf_counter() > deadline:
                break
    except (Exception, SystemExit) as error:
        begun = Begun(error=error)

    node.record(outputs)
    node.state.dropped += dropped
    return done, begun
