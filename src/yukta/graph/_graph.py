"""A workflow that has passed validation, in the form that runs share."""

from collections.abc import Mapping
from functools import cached_property

import attrs

from yukta.model import ERROR_PORT, EVERY_PORT, JsonObject, Problem, Workflow
from yukta.plugin import Bulk, Configured

from ._policy import Concurrency, Policy


@attrs.frozen
class Link:
    """All the edges from one node to another."""

    source: str
    target: str
    ports: frozenset[str]

    def carries(self, port: str) -> bool:
        return port in self.ports or (port != ERROR_PORT and EVERY_PORT in self.ports)


@attrs.frozen(eq=False)
class Vertex:
    """One node, ready to run."""

    id: str
    plugin: Configured  # With `engine.idempotent` and `timeoutSeconds` already applied.
    policy: Policy
    inbound: tuple[Link, ...]
    outbound: tuple[Link, ...]
    config: JsonObject  # As it was written.
    credentials: frozenset[str] = attrs.field(repr=False)  # From its config, for a run to mask.
    bulk: Bulk | None = attrs.field(init=False)
    is_inline: bool = attrs.field(init=False)

    @bulk.default
    def _bulk_if_usable(self) -> Bulk | None:
        return self.plugin.bulk if self.plugin.type.careful and self.policy.into is None else None

    @is_inline.default
    def _never_waits(self) -> bool:
        """If so, its calls can be made on the loop, a batch at a time."""
        return self.plugin.effect == "none" and not (self.plugin.is_async or self.policy.rate_limit)


@attrs.frozen(eq=False, slots=False)
class Graph:
    """A compiled workflow."""

    workflow: Workflow
    content_hash: str
    vertices: Mapping[str, Vertex]  # Parents before children.
    warnings: tuple[Problem, ...]
    concurrency: Concurrency | None
    ports: Mapping[str, list[str]]  # The output ports that each node offers.

    @cached_property
    def terminal_count(self) -> int:
        return sum(not vertex.outbound for vertex in self.vertices.values())

    @cached_property
    def inline_depth(self) -> int:
        """The most nodes that a first message can pass before it comes to one that may wait."""
        depths: dict[str, int] = {}
        for vertex in self.vertices.values():
            before = [depths[link.source] for link in vertex.inbound if link.source in depths]
            if vertex.is_inline and (before or not vertex.inbound):
                depths[vertex.id] = max(before, default=0) + 1
        return max(depths.values(), default=0)
