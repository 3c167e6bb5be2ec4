"""The hot path: a plugin that neither waits nor acts, called on a whole batch in one go."""

from time import perf_counter
from typing import NamedTuple

from yukta.model import Message
from yukta.plugin import DROP, KEEP, Bulk, Many

from ._batches import BATCH_SIZE, Batch, Columns
from ._call import Begun
from ._context import CallContext
from ._failures import is_interruption
from ._invoke import SEVERAL, TIME_SLICE
from ._node import Node


class Stall(NamedTuple):
    """How far into a batch a sprint got."""

    batch: Batch
    done: int
    begun: Begun | None


async def sprint(node: Node) -> Stall | None:
    """Work until the input ends, or until something other than input has to be waited for.

    Until then a node has no cancel scope and no `Line`, and most nodes of short runs never do.
    """
    while not node.inbox.is_spent and (batch := await node.receive()):
        if not node.is_inline or node.may_hold or node.verdict:
            return Stall(batch, 0, None)
        size = len(batch.offsets)
        done, begun = compute(node, batch, 0, size)
        if done < size or not node.flush_nowait():
            return Stall(batch, done, begun)
        del batch  # Now, so that the child reuses its memory while that is in the CPU's cache.
    return None


def compute(node: Node, batch: Batch, start: int, end: int) -> tuple[int, Begun | None]:
    """Settle as much of that part of a batch as fits a time slice, and say how far that got.

    It stops early at a message that fails or streams. That one needs a `Call` of its own, which
    goes on from what the plugin already gave.
    """
    columns = batch.columns if end - start == len(batch.offsets) else batch.columns[start:end]
    context, bulk, begun = CallContext.without_call(node), node.vertex.bulk, None
    done = _in_bulk(node, context, bulk, columns) if bulk else 0
    if not done:
        done, begun = _one_by_one(node, context, columns.messages())
    if done:
        node.valve.admitted += done
        node.settle((batch.source, batch.offsets[start + done - 1]), done)
        node.remember()
        node.save()
    return start + done, begun


def _in_bulk(node: Node, context: CallContext, bulk: Bulk, columns: Columns) -> int:
    payloads = bulk(columns.payloads, context)
    done = len(payloads)
    if done:
        if done < len(columns.payloads):
            columns = columns[:done]
        if not node.is_terminal:
            columns = Columns(payloads, node.stamper.forward_all(columns), columns.indexes)
        node.record(columns)
    return done


def _one_by_one(
    node: Node, context: CallContext, messages: list[Message]
) -> tuple[int, Begun | None]:
    stamper, options, handler = node.stamper, node.plugin.options, node.plugin.handler_of_messages
    transparent, may_fail_alone = stamper.is_transparent, node.vertex.policy.guards_messages
    outputs: list[Message] = []
    done = dropped = 0
    begun = None
    deadline = perf_counter() + TIME_SLICE
    try:
        for message in messages:
            context.message = message
            result = handler(message if transparent else stamper.lend(message), options, context)
            if node.is_terminal:
                outputs.append(message)
            elif result is KEEP:
                outputs.append(
                    Message(message.payload, stamper.forward(message.envelope), message.index)
                )
            elif result is DROP:
                dropped += 1
            elif not isinstance(result, SEVERAL):
                outputs.append(stamper.transformed(message, result))
            elif type(result) is Many and len(outputs) + len(result.payloads) <= BATCH_SIZE:
                outputs += stamper.born(message, result).messages()
                dropped += not result.payloads
            else:
                begun = Begun(result)
                break
            done += 1
            if node.memory and may_fail_alone:
                node.remember()
            if perf_counter() > deadline:
                break
    except BaseException as error:
        if is_interruption(error):
            node.run.runtime.halt_if_interrupted(error)
            raise
        begun = Begun(error=error)
        had_state = bool(node.memory)
        node.rewind_memory()
        if had_state and done and not may_fail_alone:
            # The state of the messages before this one went with it, so they are computed again.
            redone, earlier = _one_by_one(node, context, messages[:done])
            return redone, begun if redone == done else earlier
    node.record(Columns.of(outputs))
    node.state.dropped += 0 if node.is_trigger else dropped
    return done, begun
