"""What stands in for a placed node on the server. To the engine it is a node like any other."""

import math
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

import attrs
import trio

from yukta.graph import Vertex
from yukta.model import BadInput, Json, Message, Node, digest, encode_json, quoted
from yukta.plugin import Category, Configured, Context, NodeType

from ._attempt import Attempt
from ._frames import Definition
from ._pools import Pools, open_pools
from ._seats import SLOT, Seat

_BATCH_TIME = 0.02  # The pure calls that share a slot take about this long in all.
_BRIEF = 0.001
_UNREMARKABLE_WAIT = 1.0
_SECRET = re.compile(r'decrypted:([^\s:{}"\\]+)')


def place(vertex: Vertex, node_types: Iterable[NodeType]) -> Configured:
    """The stand-in for a node that has `engine.placement`."""
    placed = Placed(vertex, node_types)
    is_trigger = vertex.plugin.type.category is Category.TRIGGER
    return attrs.evolve(
        vertex.plugin,
        handler=placed.call_trigger if is_trigger else placed.call,
        room=placed.room,
        bulk=None,
        concurrency=placed.concurrency,
    )


class Placed:
    """One node of one workflow, shared by all its runs."""

    def __init__(self, vertex: Vertex, node_types: Iterable[NodeType]) -> None:
        plugin, placement = vertex.plugin, vertex.policy.placement
        assert placement is not None
        self.plugin = plugin
        self.policy = vertex.policy
        self.pool = placement.pool
        is_pure = plugin.effect == "none" and not plugin.is_async
        in_batches = is_pure and placement.batch and plugin.type.category is Category.PROCESSOR
        self.concurrency = SLOT if in_batches else plugin.concurrency

        node = Node(vertex.id, plugin.type.name, vertex.config)
        written = encode_json(node).decode()
        modules = {
            node_type.handler.__module__
            for node_type in node_types
            if any(f'"{name}"' in written for name in (node_type.name, *node_type.aliases))
        }
        wired = {port for link in vertex.outbound for port in link.ports}
        self.definition = Definition(node, sorted(wired), sorted(modules))
        self.digest = digest(encode_json(self.definition).decode())
        self._secrets = set(_SECRET.findall(written))
        self._is_built_in = all(module.startswith("yukta.") for module in modules)

        self._seconds = _BATCH_TIME  # What its pure calls have lately taken.
        self._attempts: dict[Context, Attempt] = {}
        self._waiting = Counter[str]()  # Attempts that have waited long, by run.

    @asynccontextmanager
    async def room(self, context: Context) -> AsyncIterator[None]:
        pools = await context.shared(open_pools)
        pools.require(self.pool)
        seat = Seat(pools.seating, self.pool, self.plugin.type.name, self._weight)
        attempt = self._attempts[context] = Attempt(self, pools, seat, context)
        try:
            await self.find_seat(pools, seat, context)
            yield
        finally:
            del self._attempts[context]
            await attempt.close()

    async def call(self, message: Message, options: Any, context: Context) -> Json:
        return await self._attempts[context].make(message)

    async def call_trigger(self, options: Any, context: Context) -> Json:
        return await self._attempts[context].make(None)

    async def find_seat(self, pools: Pools, seat: Seat, context: Context) -> None:
        if seat.ask():
            return None
        with trio.move_on_after(_UNREMARKABLE_WAIT):
            return await seat.granted.wait()
        run = context.execution_id
        self._waiting[run] += 1
        try:
            if self._waiting[run] == 1:
                context.report({"waitingForPool": self.pool})
                context.log(f"Waiting for the pool {quoted(self.pool)}: {self._lack(pools)}")
            await seat.granted.wait()
        finally:
            self._waiting[run] -= 1
            if not self._waiting[run]:
                del self._waiting[run]
                context.report({"waitingForPool": None})

    def require_may_read(self, secret: str) -> None:
        """A plugin's code may name any secret. A built-in type has only its config to go by."""
        if self._is_built_in and secret not in self._secrets:
            raise BadInput(f"The node's config does not name the secret {quoted(secret)}")

    def note_duration(self, seconds: float) -> None:
        self._seconds += (min(seconds, 2 * _BATCH_TIME) - self._seconds) / 4

    @property
    def is_brief(self) -> bool:
        return self._seconds < _BRIEF

    def _weight(self) -> int:
        return max(1, min(SLOT, math.ceil(SLOT * self._seconds / _BATCH_TIME)))

    def _lack(self, pools: Pools) -> str:
        name = self.plugin.type.name
        if any(host.takes(self.pool, name) for host in pools.seating.hosts):
            return "its workers are busy"
        return pools.troubles.get(self.pool, f"no worker there runs {name} yet")
