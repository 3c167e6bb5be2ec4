"""A workflow's `onError`: the nodes that it covers."""

from collections.abc import Sequence

from yukta.model import Edge, Node, did_you_mean, quoted
from yukta.plugin import Category

from ._registry import Registry
from ._report import Report
from ._shape import field_of
from ._topology import Topology


def covered_by(
    handler: str, nodes: Sequence[Node], edges: Sequence[Edge], registry: Registry, report: Report
) -> list[str]:
    """The processors that have no `onError` of their own and do not follow the handler."""
    discarded = Report()  # Their faults are reported when the error edges are in.
    written = Topology([(node, discarded) for node in nodes], [(edge, discarded) for edge in edges])
    if handler not in written.junctions:
        hint = did_you_mean(handler, written.junctions)
        report.refuse(f"there is no node {quoted(handler)}{hint}")
        return []
    own_path = {handler, *(node.node_id for node in written.later_nodes(handler))}
    return [
        node_id
        for node_id, junction in written.junctions.items()
        if node_id not in own_path
        and junction.edges_out
        and _can_fall_back(junction.node, registry)
    ]


def _can_fall_back(node: Node, registry: Registry) -> bool:
    node_type = registry.get(node.type)
    if node_type is None or node_type.category is not Category.PROCESSOR or node_type.takes_stream:
        return False
    return field_of(node.config.get("engine"), "onError", str) is None
