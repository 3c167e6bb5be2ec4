"""What the server knows of a node that has `engine.placement`."""

import math
import re
from collections import Counter
from collections.abc import Iterable

import trio

from yukta.graph import Vertex
from yukta.model import BadInput, Node, digest, encode_json, quoted
from yukta.plugin import Category, Context, NodeType

from ._frames import Definition
from ._pools import Pools
from ._slots import UNITS_PER_SLOT, Slot

_BATCH_TIME = 0.02  # The pure calls that share a slot take about this long in all.
_SHORT_CALL = 0.001
_SECONDS_BEFORE_REPORTING = 1.0
_SECRET = re.compile(r'decrypted:([^\s:{}"\\]+)')


class PlacedNode:
    """One node of one workflow, shared by all its runs."""

    def __init__(self, vertex: Vertex, node_types: Iterable[NodeType]) -> None:
        plugin, placement = vertex.plugin, vertex.policy.placement
        assert placement is not None
        self.plugin = plugin
        self.policy = vertex.policy
        self.pool = placement.pool
        is_pure = plugin.effect == "none" and not plugin.is_async
        in_batches = is_pure and placement.batch and plugin.type.category is Category.PROCESSOR
        self.concurrency = UNITS_PER_SLOT if in_batches else plugin.concurrency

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

        self._seconds = _BATCH_TIME  # A moving average of how long its pure calls take.
        self._waiting = Counter[str]()  # Attempts that have waited long, by run.

    async def acquire_slot(self, pools: Pools, slot: Slot, context: Context) -> None:
        """Wait for a slot. A long wait is reported in the node's status, once for each run."""
        if slot.acquire_nowait():
            return None
        with trio.move_on_after(_SECONDS_BEFORE_REPORTING):
            return await slot.granted.wait()
        run = context.execution_id
        self._waiting[run] += 1
        try:
            if self._waiting[run] == 1:
                context.report({"waitingForPool": self.pool})
                context.log(
                    f"Waiting for the pool {quoted(self.pool)}: {self._reason_for_wait(pools)}"
                )
            await slot.granted.wait()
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
    def is_short(self) -> bool:
        return self._seconds < _SHORT_CALL

    def units_needed(self) -> int:
        """How much of a slot one call takes: all of it, unless the calls are short and pure."""
        return max(1, min(UNITS_PER_SLOT, math.ceil(UNITS_PER_SLOT * self._seconds / _BATCH_TIME)))

    def _reason_for_wait(self, pools: Pools) -> str:
        name = self.plugin.type.name
        is_here = any(worker.can_run(self.pool, name) for worker in pools.workers)
        if is_here or any(lender.can_run(self.pool, name) for lender in pools.borrowing.lenders):
            return "its workers are busy"
        return pools.registry.outages.get(self.pool, f"no worker there runs {name} yet")
