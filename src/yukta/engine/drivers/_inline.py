"""The hot path: a plugin that neither waits nor acts, called on a whole batch in one go."""

from time import perf_counter
from typing import NamedTuple

import trio

from yukta.engine.journal import BATCH_SIZE, Batch, Columns
from yukta.engine.node import LiveNode, is_interruption
from yukta.model import Message
from yukta.plugin import DROP, KEEP, Bulk, Many

from ._attempts import InlineResult
from ._context import NodeContext
from ._invoke import SEVERAL, TIME_SLICE


class ResumePoint(NamedTuple):
    """Where in a batch `run_inline` stopped, for a `CallQueue` to go on from."""

    batch: Batch
    done: int
    inline: InlineResult | None


async def run_inline(node: LiveNode) -> ResumePoint | None:
    """Work until the input ends, or until something other than input has to be waited for.

    Until then a node has no cancel scope and no `CallQueue`, and most nodes of short runs never do.
    Without this, short runs in memory take 40% longer.
    """
    while not node.inbox.is_exhausted and (batch := await node.receive()):
        if not node.vertex.is_inline or node.may_hold or node.verdict:
            return ResumePoint(batch, 0, None)
        size = len(batch.offsets)
        done, inline = compute_inline(node, batch, 0, size)
        if done < size or not node.flush_nowait():
            return ResumePoint(batch, done, inline)
        del batch  # Now, so that the child reuses its memory while that is in the CPU's cache.
    return None


def compute_inline(
    node: LiveNode, batch: Batch, start: int, end: int
) -> tuple[int, InlineResult | None]:
    """Settle as much of that part of a batch as fits a time slice, and say how far that got.

    It stops early at a message that fails or streams. That one needs a `Call` of its own, which
    goes on from what the plugin already gave.
    """
    columns = batch.columns if end - start == len(batch.offsets) else batch.columns[start:end]
    context, bulk, inline = NodeContext.without_call(node), node.vertex.bulk, None
    output = _in_bulk(node, context, bulk, columns) if bulk else None
    if output is None:
        messages, done, inline = _one_by_one(node, context, columns.messages())
        output = Columns.of(messages)
    else:
        done = len(output.payloads)
    if done:
        node.valve.admitted += done
        node.commit(output, [((batch.source, batch.offsets[start + done - 1]), done)])
    return start + done, inline


def _in_bulk(node: LiveNode, context: NodeContext, bulk: Bulk, columns: Columns) -> Columns | None:
    """The output for as many of the first messages as the bulk function took, if it took any."""
    if not (payloads := bulk(columns.payloads, context)):
        return None
    if len(payloads) < len(columns.payloads):
        columns = columns[: len(payloads)]
    if node.is_terminal:
        return columns
    return Columns(payloads, node.factory.forward_all(columns), columns.indexes)


@trio.lowlevel.disable_ki_protection  # So that Ctrl-C reaches a plugin that never returns.
def _one_by_one(
    node: LiveNode, context: NodeContext, messages: list[Message]
) -> tuple[list[Message], int, InlineResult | None]:
    """The outputs, how many messages they are for, and what the next one gave if it stopped."""
    factory, options, handler = node.factory, node.plugin.options, node.plugin.handler_of_messages
    transparent, may_fail_alone = factory.is_transparent, node.vertex.policy.guards_messages
    state = node.plugin_state if may_fail_alone else None  # It is then saved after each message.
    outputs: list[Message] = []
    done = dropped = 0
    inline = None
    deadline = perf_counter() + TIME_SLICE
    try:
        for message in messages:
            context.message = message
            result = handler(
                message if transparent else factory.for_plugin(message), options, context
            )
            if node.is_terminal:
                outputs.append(message)
            elif result is KEEP:
                outputs.append(
                    Message(message.payload, factory.forward(message.envelope), message.index)
                )
            elif result is DROP:
                dropped += 1
            elif not isinstance(result, SEVERAL):
                outputs.append(factory.transformed(message, result))
            elif type(result) is Many and len(outputs) + len(result.payloads) <= BATCH_SIZE:
                outputs += factory.new_messages(message, result).messages()
                dropped += not result.payloads
            else:
                inline = InlineResult(result)
                break
            done += 1
            if state and state.value:
                state.snapshot(factory)
            if perf_counter() > deadline:
                break
    except BaseException as error:
        if is_interruption(error):
            node.services.halt_if_interrupted(error)
            raise
        inline = InlineResult(error=error)
        had_state = bool(node.plugin_state.value)
        node.plugin_state.rewind()
        if had_state and done and not may_fail_alone:
            # The state of the messages before this one went with it, so they are computed again.
            outputs, redone, earlier = _one_by_one(node, context, messages[:done])
            return outputs, redone, inline if redone == done else earlier
    node.state.dropped += 0 if node.is_trigger else dropped
    return outputs, done, inline
