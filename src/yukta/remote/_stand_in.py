"""The stand-in for a placed node on the server. To the engine it is a node like any other."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

import attrs

from yukta.graph import Vertex
from yukta.model import Json, Message
from yukta.plugin import Category, Configured, Context, NodeType

from ._borrowing import AttemptSlot
from ._placed_node import PlacedNode
from ._pools import open_pools
from ._server_attempt import ServerAttempt


def place(vertex: Vertex, node_types: Iterable[NodeType]) -> Configured:
    """The node's plugin, with a handler that makes each attempt on a worker."""
    placed = PlacedNode(vertex, node_types)
    stand_in = _StandIn(placed)
    is_trigger = vertex.plugin.type.category is Category.TRIGGER
    return attrs.evolve(
        vertex.plugin,
        handler=stand_in.call_trigger if is_trigger else stand_in.call,
        room=stand_in.room,
        bulk=None,
        concurrency=placed.concurrency,
    )


class _StandIn:
    """The engine enters `room` before it stores an attempt's intent, and then the handler."""

    def __init__(self, placed: PlacedNode) -> None:
        self._placed = placed
        self._attempts: dict[Context, ServerAttempt] = {}

    @asynccontextmanager
    async def room(self, context: Context) -> AsyncIterator[None]:
        placed, pools = self._placed, await context.shared(open_pools)
        pools.require(placed.pool)
        slot = AttemptSlot(
            pools.borrowing, placed.pool, placed.plugin.type.name, placed.units_needed
        )
        attempt = self._attempts[context] = ServerAttempt(placed, pools, slot, context)
        try:
            await placed.acquire_slot(pools, slot, context)
            yield
        finally:
            del self._attempts[context]
            await attempt.close()

    async def call(self, message: Message, options: Any, context: Context) -> Json:
        return await self._attempts[context].run(message)

    async def call_trigger(self, options: Any, context: Context) -> Json:
        return await self._attempts[context].run(None)
