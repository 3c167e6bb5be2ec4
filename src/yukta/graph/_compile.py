"""From a document to graphs. The checks go on past a problem, with whatever is still usable."""

import attrs
import msgspec

from yukta.model import (
    ERROR_PORT,
    Edge,
    Json,
    JsonObject,
    Node,
    Problem,
    Session,
    Workflow,
    quoted,
    to_builtins,
)
from yukta.plugin import Category, NodeType, structure_options
from yukta.settings import Settings

from ._concealment import texts_to_conceal
from ._configure import NodeSite
from ._fallback import covered_by
from ._graph import Graph, Vertex
from ._policy import Concurrency
from ._registry import Registry
from ._report import Report
from ._shape import (
    MAX_EDGES,
    MAX_NODES,
    EdgeShape,
    NodeShape,
    SessionShape,
    WorkflowShape,
    check_shape,
    field_of,
    name_fault,
    outer_id_fault,
    plain_copy,
)
from ._topology import Topology
from ._wiring import check_connected, check_direction, check_ports, offered_ports, usual_ports

_DEFAULT_WORKFLOW_ID = "workflow"
_UNREADABLE = ""  # The type of a node of which only the id could be read.


@attrs.frozen
class Inspection:
    """What could be made out of a workflow, be it valid or not."""

    problems: list[Problem]
    warnings: list[Problem]
    ports: dict[str, list[str]]  # Of the nodes whose type is known.
    order: list[str]  # Parents before children.


def check_session(
    document: Json, registry: Registry, settings: Settings
) -> tuple[Session, dict[str, Graph]]:
    """The session and the graph of each workflow. Raises `Invalid` with every problem."""
    report = Report()
    document = plain_copy(document, report)
    report.raise_problems("session")
    fields = check_shape(document, SessionShape, report, settings)
    graphs = {}
    for key, workflow in (field_of(fields, "workflows", dict) or {}).items():
        place = attrs.evolve(report.at("workflows", key), warnings=[])
        stated_id = field_of(workflow, "workflowId", str)
        if stated_id is None and (fault := outer_id_fault(key)):
            place.refuse(f"the id {fault}")
        elif stated_id not in (None, key):
            place.at("workflowId").refuse(f"must be the same as its key, {quoted(key)}")
        if graph := _Compiler(registry, settings, place).compile(workflow, key):
            graphs[key] = graph
    report.raise_problems("session")
    session = msgspec.convert({**fields, "workflows": {}}, Session)
    session.workflows.update({key: graph.workflow for key, graph in graphs.items()})
    return session, graphs


def check_workflow(document: Json, registry: Registry, settings: Settings) -> Graph:
    """The graph of one workflow, whose id is optional. Raises `Invalid` with every problem."""
    report = Report()
    document = plain_copy(document, report)
    report.raise_problems("workflow")
    graph = _Compiler(registry, settings, report).compile(document, _DEFAULT_WORKFLOW_ID)
    report.raise_problems("workflow")
    assert graph is not None
    return graph


def inspect_workflow(document: Json, registry: Registry, settings: Settings) -> Inspection:
    """The checks of `check_workflow`, for an editor: it tells its findings instead of raising."""
    report = Report()
    document = plain_copy(document, report)
    compiler = _Compiler(registry, settings, report)
    if not report.problems:
        compiler.compile(document, _DEFAULT_WORKFLOW_ID)
    return Inspection(report.problems, report.warnings, compiler.ports, compiler.order)


def compile_workflow(workflow: Workflow, registry: Registry, settings: Settings) -> Graph:
    """The graph of a stored workflow, checked again as types and settings may have changed."""
    return check_workflow(to_builtins(workflow), registry, settings)


class _Compiler:
    """Compiles one workflow."""

    def __init__(self, registry: Registry, settings: Settings, report: Report) -> None:
        self.ports: dict[str, list[str]] = {}
        self.order: list[str] = []
        self._registry = registry
        self._settings = settings
        self._report = report
        # With a node or an edge unreadable, what the graph seems to lack would only mislead.
        self._is_whole = True
        self._covered: list[str] = []  # By the workflow's `onError`.

    def compile(self, document: Json, default_id: str) -> Graph | None:
        """`None` once the report has a problem."""
        fields = check_shape(document, WorkflowShape, self._report, self._settings)
        node_items = field_of(fields, "nodes", list) or []
        edge_items = field_of(fields, "edges", list) or []
        if not 0 < len(node_items) <= MAX_NODES or len(edge_items) > MAX_EDGES:
            return None
        self._is_whole = isinstance(fields.get("edges"), list)
        nodes = [node for item in enumerate(node_items) if (node := self._node(*item))]
        edges = [edge for item in enumerate(edge_items) if (edge := self._edge(*item))]
        error_edges = self._error_edges(field_of(fields, "onError", str), nodes, edges)
        topology = Topology(nodes, edges + error_edges)
        vertices, self.order = self._vertices(topology), list(topology.order)
        if self._report.problems:
            return None
        header: JsonObject = {"workflowId": default_id, **fields, "nodes": [], "edges": []}
        workflow = msgspec.structs.replace(
            msgspec.convert(header, Workflow),
            nodes=[node for node, _ in nodes],
            edges=[edge for edge, _ in edges],
        )
        ordered = {node_id: vertices[node_id] for node_id in topology.order}
        if stand_in := self._registry.stand_in:
            for node_id, vertex in ordered.items():
                ordered[node_id] = attrs.evolve(
                    vertex, plugin=stand_in(workflow.workflow_id, vertex)
                )
        concurrency = None
        if workflow.concurrency is not None:
            concurrency = structure_options(Concurrency, workflow.concurrency, self._settings)
        warnings = tuple(self._report.warnings)
        return Graph(workflow, workflow.content_hash(), ordered, warnings, concurrency, self.ports)

    def _error_edges(
        self,
        handler: str | None,
        nodes: list[tuple[Node, Report]],
        edges: list[tuple[Edge, Report]],
    ) -> list[tuple[Edge, Report]]:
        if handler is None:
            return []
        report, written = self._report.at("onError"), [edge for edge, _ in edges]
        self._covered = covered_by(
            handler, [node for node, _ in nodes], written, self._registry, report
        )
        implied = (Edge(source, handler, ERROR_PORT) for source in self._covered)
        return [(edge, report) for edge in implied if edge not in written]

    def _node(self, index: int, item: Json) -> tuple[Node, Report] | None:
        node_id, report = field_of(item, "nodeId", str), self._report.at("nodes", index)
        report = report if node_id is None else report.about(node_id)
        fields = check_shape(item, NodeShape, report, self._settings)
        if node_id is None:
            self._is_whole = False
            return None
        config, type_name = fields.get("config", {}), field_of(fields, "type", str)
        if not isinstance(config, dict) or type_name is None or name_fault(type_name):
            return Node(node_id, _UNREADABLE), report
        return Node(node_id, type_name, config), report

    def _edge(self, index: int, item: Json) -> tuple[Edge, Report] | None:
        report = self._report.at("edges", index)
        fields = check_shape(item, EdgeShape, report, self._settings)
        try:
            return msgspec.convert(fields, Edge), report
        except msgspec.ValidationError:
            self._is_whole = False
            return None

    def _vertices(self, topology: Topology) -> dict[str, Vertex]:
        vertices, categories = {}, set[Category | None]()
        for node_id, junction in topology.junctions.items():
            node_type = self._type_of(junction.node, junction.report)
            categories.add(node_type.category if node_type else None)
            site = NodeSite(junction, topology, self._registry, self._settings)
            plugin, policy = site.resolve(node_type, falls_back=node_id in self._covered)
            if node_type:
                check_direction(junction, node_type.category)
                check_ports(junction, node_type, plugin, policy)
                self.ports[node_id] = (
                    offered_ports(junction, plugin, policy)
                    if plugin
                    else usual_ports(node_type, self._settings, junction.node.config)
                )
            if node_type and self._is_whole:
                check_connected(junction, node_type.category)
            if plugin and policy:
                links = tuple(junction.inbound), tuple(junction.outbound)
                node = junction.node
                credentials = texts_to_conceal(node, plugin.effect, self._registry)
                vertices[node_id] = Vertex(
                    node_id, plugin, policy, *links, node.config, credentials
                )
        for needed in (Category.TRIGGER, Category.TERMINAL):
            if self._is_whole and categories.isdisjoint({needed, None}):
                self._report.at("nodes").refuse(f"the workflow needs a {needed.lower()} node")
        return vertices

    def _type_of(self, node: Node, report: Report) -> NodeType | None:
        if node.type != _UNREADABLE:
            with report.at("type").catching():
                return self._registry.require(node.type)
        return None
