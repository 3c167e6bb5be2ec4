"""Applies an edited mapper to the messages that it has sent and that were not yet dealt with.

Each keeps its place in the mapper's output, so what its children have noted about it still holds.
"""

import math
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from typing import TypeAlias

import trio

from yukta.engine.drivers import SEVERAL, NodeContext, invoke
from yukta.engine.journal import OUTPUT, NodeState, decode_columns
from yukta.engine.node import LiveNode, explain, primary_error
from yukta.engine.runs import Run
from yukta.graph import Link
from yukta.model import Conflict, Message
from yukta.plugin import DROP

Replacements: TypeAlias = dict[str, dict[int, Message]]  # By node, and offset in its output.

_MOST_MESSAGES = 100_000


async def recompute(
    run: Run, wanted: Collection[str], kept: Mapping[str, NodeState]
) -> Replacements:
    """`run` is the ended run with the new graph. The nodes are one-for-one."""
    node_ids = [name for name in run.graph.vertices if name in wanted]
    counts = _counts_to_redo(run, node_ids, kept)
    replaced: Replacements = {}
    for node_id in node_ids:
        node, count = LiveNode(run, run.graph.vertices[node_id], None), counts[node_id]
        [link] = node.vertex.inbound
        inputs = await _last_inputs(node, link, count, replaced.get(link.source, {}))
        offsets = range(node.state.emitted - count, node.state.emitted)
        replaced[node_id] = {
            offset: await _output_for(node, message)
            for offset, message in zip(offsets, inputs, strict=True)
        }
    return replaced


def _counts_to_redo(
    run: Run, node_ids: Sequence[str], kept: Mapping[str, NodeState]
) -> dict[str, int]:
    """How many of each node's last outputs some node behind it has yet to deal with."""
    counts: dict[str, int] = {}
    for node_id in reversed(node_ids):
        firsts = (
            kept[link.target].first_unsettled(node_id) - counts.get(link.target, 0)
            if link.target in kept
            else 0
            for link in run.graph.vertices[node_id].outbound
            if _is_fed_by(link, kept[node_id])
        )
        emitted = kept[node_id].emitted
        counts[node_id] = emitted - min(firsts, default=emitted)
    return counts


def _is_fed_by(link: Link, parent: NodeState) -> bool:
    return any(map(link.carries, parent.by_port))


async def _last_inputs(
    node: LiveNode, link: Link, count: int, replaced: Mapping[int, Message]
) -> deque[Message]:
    inputs = deque[Message](maxlen=min(count, _MOST_MESSAGES))
    end = node.state.watermarks.get(link.source, 0)
    async for page in node.run.record.journal[OUTPUT + link.source].pages(0, end if count else 0):
        inputs.extend(
            replaced.get(offset, message)
            for offset, message in enumerate(decode_columns(page).messages(), page.position)
            if offset < end and link.carries(message.source_port)
        )
    if len(inputs) < count:
        raise Conflict(
            f"Node {node.id} changed, and the {count} messages that it would have to work out "
            f"again are no longer kept, or are more than {_MOST_MESSAGES}"
        )
    return inputs


async def _output_for(node: LiveNode, message: Message) -> Message:
    plugin, context = node.plugin, NodeContext.without_call(node)
    context.message = message
    try:
        with trio.fail_after(plugin.idle_timeout or math.inf):
            await trio.lowlevel.checkpoint()
            async with plugin.room(context) if plugin.room else nullcontext():
                arguments = (node.factory.for_plugin(message), plugin.options, context)
                result = await invoke(plugin, arguments, node.services.threads)
        is_one = (
            result is not DROP and not isinstance(result, SEVERAL) and not node.plugin_state.value
        )
        output = node.factory.transformed(message, result) if is_one else None
    except Exception as error:
        why = node.factory.mask(explain(primary_error(error)))
        raise Conflict(
            f"Node {node.id} cannot work message {message.id} out again: {why}"
        ) from error
    if output is None or output.source_port not in node.state.by_port:
        raise Conflict(
            f"Node {node.id} lies ahead of the failure, so it must still give one message for "
            f"each, on the same port. For message {message.id} it does not"
        )
    return output
