"""The node types that a workflow may name."""

from collections.abc import Iterable, Iterator

from yukta.model import Invalid, did_you_mean
from yukta.plugin import NodeType


class Registry:
    """Node types by name and by alias. Iterating gives each once, in the order of their names."""

    def __init__(self, node_types: Iterable[NodeType]) -> None:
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
