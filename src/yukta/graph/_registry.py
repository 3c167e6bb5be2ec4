"""The node types that a workflow may name."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from yukta.model import Invalid, did_you_mean
from yukta.plugin import Configured, NodeType

from ._graph import Vertex

# Given a workflow's id and one of its nodes, what is to run in that node's place. Test stubs and
# remote pools come in here, so that policy, clocks and the journal treat them like any node.
StandIn: TypeAlias = Callable[[str, Vertex], Configured]


class Registry:
    """Node types by name and by alias. Iterating gives each once, in the order of their names."""

    def __init__(self, node_types: Iterable[NodeType], stand_in: StandIn | None = None) -> None:
        self.stand_in = stand_in
        self._by_name: dict[str, NodeType] = {}
        for node_type in node_types:
            for name in (node_type.name, *node_type.aliases):
                first = self._by_name.setdefault(name, node_type)
                if first is not node_type:
                    raise Invalid(
                        f"The node type {name} is declared twice, by {_origin(first)} "
                        f"and by {_origin(node_type)}; rename one of them"
                    )

    def __iter__(self) -> Iterator[NodeType]:
        return iter(sorted(set(self._by_name.values()), key=lambda node_type: node_type.name))

    def get(self, name: str) -> NodeType | None:
        return self._by_name.get(name)

    def require(self, name: str) -> NodeType:
        """Raises `Invalid`, with the nearest name, where `get` gives `None`."""
        if node_type := self.get(name):
            return node_type
        hint = did_you_mean(name, (node_type.name for node_type in self))
        raise Invalid(f"Plugin not found for type: {name}{hint}")


def _origin(node_type: NodeType) -> str:
    handler = node_type.handler
    return f"{handler.__module__}.{getattr(handler, '__qualname__', type(handler).__name__)}"
