"""Nodes and edges as a graph, before anything is known of the nodes' types."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import attrs

from yukta.model import ERROR_PORT, EVERY_PORT, Edge, Node, did_you_mean, quoted

from ._graph import Link
from ._report import Report

# Finding the nearest id compares with every node, so only this many unknown ids get a hint.
_MAX_HINTS = 20


@attrs.define(eq=False)
class Junction:
    """A node, the edges that meet at it, and where each of them was written."""

    node: Node
    report: Report
    inbound: list[Link] = attrs.Factory(list)
    outbound: list[Link] = attrs.Factory(list)
    # These two count an edge whose other end is missing, so that one mistake is one problem.
    edges_in: list[tuple[Edge, Report]] = attrs.Factory(list)
    edges_out: list[tuple[Edge, Report]] = attrs.Factory(list)

    @cached_property
    def _wiring(self) -> Link:
        ports = frozenset(edge.source_port for edge, _ in self.edges_out)
        return Link(self.node.node_id, "", ports)

    def is_wired(self, port: str) -> bool:
        return self._wiring.carries(port)


class Topology:
    """Reports repeated nodes, repeated edges, missing ends and cycles as it is built."""

    def __init__(
        self, nodes: Sequence[tuple[Node, Report]], edges: Sequence[tuple[Edge, Report]]
    ) -> None:
        self.junctions: dict[str, Junction] = {}
        self._hints_left = _MAX_HINTS
        self._ports: dict[tuple[str, str], dict[str, Report]] = {}
        for node, report in nodes:
            first = self.junctions.setdefault(node.node_id, Junction(node, report))
            if first.node is not node:
                report.at("nodeId").refuse(f"this id is taken by {first.report.path}")
        for edge, report in edges:
            self._add(edge, report)
        for (source, target), ports in self._ports.items():
            link = Link(source, target, frozenset(ports))
            self.junctions[source].outbound.append(link)
            self.junctions[target].inbound.append(link)
        self.order = self._sort()

    def later_nodes(self, node_id: str) -> list[Node]:
        found: dict[str, Node] = {}
        frontier = [node_id]
        while frontier:
            for link in self.junctions[frontier.pop()].outbound:
                if link.target not in found:
                    found[link.target] = self.junctions[link.target].node
                    frontier.append(link.target)
        return list(found.values())

    def _add(self, edge: Edge, report: Report) -> None:
        if source := self._find(edge.source, report.at("source")):
            source.edges_out.append((edge, report))
        if target := self._find(edge.target, report.at("target")):
            target.edges_in.append((edge, report))
        if source and target:
            ports = self._ports.setdefault((edge.source, edge.target), {})
            if earlier := next(_overlaps(edge.source_port, ports), None):
                ends = f"from {quoted(edge.source)} to {quoted(edge.target)}"
                report.refuse(f"the edge {ends} repeats what {earlier.path} carries")
            else:
                ports[edge.source_port] = report

    def _find(self, node_id: str, report: Report) -> Junction | None:
        if node_id not in self.junctions:
            self._hints_left -= 1
            hint = did_you_mean(node_id, self.junctions) if self._hints_left >= 0 else ""
            report.refuse(f"there is no node {quoted(node_id)}{hint}")
        return self.junctions.get(node_id)

    def _sort(self) -> list[str]:
        """Parents first. The nodes of each cycle are reported, then left out to find the next."""
        left = dict(self.junctions)
        while True:
            sorter = TopologicalSorter[str](dict.fromkeys(left, ()))
            for source, target in self._ports:
                if source in left and target in left:
                    sorter.add(target, source)
            try:
                return list(sorter.static_order())
            except CycleError as error:
                cycle = error.args[1]
            closing = next(iter(self._ports[cycle[-2], cycle[-1]].values()))
            closing.refuse(f"this edge closes a cycle: {' -> '.join(map(quoted, cycle))}")
            for node_id in cycle[1:]:
                del left[node_id]


def _overlaps(port: str, ports: dict[str, Report]) -> Iterator[Report]:
    """The earlier edges between the same two nodes that carry something which `port` does."""
    if port == EVERY_PORT:
        rivals = [name for name in ports if name != ERROR_PORT]
    else:
        rivals = [port] if port == ERROR_PORT else [port, EVERY_PORT]
    return (ports[name] for name in rivals if name in ports)
