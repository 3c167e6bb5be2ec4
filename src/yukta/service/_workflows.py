"""Reading and checking workflows."""

import trio

from yukta.graph import Graph, Inspection, inspect_workflow
from yukta.model import (
    ERROR_PORT,
    Edge,
    Invalid,
    Json,
    JsonObject,
    Node,
    Problem,
    Status,
    Workflow,
    to_builtins,
)
from yukta.plugin import Category, NodeType
from yukta.store import RunFilter

from ._access import Role
from ._masking import masked_workflow
from ._operation import Reach, View, operation
from ._service import Invocation


class Validation(View, frozen=True, kw_only=True):
    """What is wrong with a workflow. `message` is the first problem."""

    valid: bool
    message: str | None = None
    problems: list[Problem]
    warnings: list[str]
    output_ports: dict[str, list[str]]


class WorkflowSummary(View, frozen=True, kw_only=True):
    """A workflow in a list, with the status of its latest run."""

    workflow_id: str
    description: str | None
    node_count: int
    edge_count: int
    status: Status | None = None


class GraphNode(View, frozen=True, kw_only=True):
    """A node and what its type says of it, if that type is loaded."""

    node_id: str
    type: str
    category: Category | None = None
    description: str | None = None
    output_ports: list[str]


class WorkflowGraph(View, frozen=True, kw_only=True):
    """What it takes to draw a workflow. `errorEdges` are those that its `onError` implies."""

    workflow_id: str
    description: str | None
    nodes: list[GraphNode]
    edges: list[Edge]
    error_edges: list[Edge]
    topological_order: list[str]


@operation(Role.ADMIN, Reach.SERVER)
async def validate_workflow(call: Invocation, *, document: JsonObject) -> Validation:
    """Check one workflow, and store nothing."""
    found = await _inspect(call, document)
    return Validation(
        valid=not found.problems,
        message=str(found.problems[0]) if found.problems else None,
        problems=found.problems,
        warnings=list(map(str, found.warnings)),
        output_ports=found.ports,
    )


@operation(Role.VIEWER, Reach.SESSION)
async def list_workflows(call: Invocation, *, session_id: str) -> list[WorkflowSummary]:
    """List a session's workflows."""
    summaries = []
    for workflow_id, workflow in (
        await call.engine.catalogue.session(session_id)
    ).workflows.items():
        latest = await call.engine.history.runs(
            RunFilter(session_id=session_id, workflow_id=workflow_id), 1
        )
        summary = WorkflowSummary(
            workflow_id=workflow_id,
            description=workflow.description,
            node_count=len(workflow.nodes),
            edge_count=len(workflow.edges),
            status=latest[0].status if latest else None,
        )
        summaries.append(summary)
    return summaries


@operation(Role.VIEWER, Reach.SESSION)
async def get_workflow(call: Invocation, *, session_id: str, workflow_id: str) -> Workflow:
    """Read a workflow as it was saved, with literal credentials masked."""
    catalogue = call.engine.catalogue
    workflow = await catalogue.current(session_id, workflow_id)
    return await trio.to_thread.run_sync(masked_workflow, workflow, catalogue.registry)


@operation(Role.VIEWER, Reach.SESSION)
async def get_graph(call: Invocation, *, session_id: str, workflow_id: str) -> WorkflowGraph:
    """Read a workflow's nodes with their ports, its edges, and the order of the nodes."""
    catalogue = call.engine.catalogue
    try:
        graph, _ = await catalogue.prepare(session_id, workflow_id)
    except Invalid:  # A node type or a setting has changed since it was saved.
        workflow = await catalogue.current(session_id, workflow_id)
        found = await _inspect(call, to_builtins(workflow))
        ports, order, error_edges = found.ports, found.order, []
    else:
        workflow = graph.workflow
        ports, order, error_edges = dict(graph.ports), list(graph.vertices), _error_edges(graph)
    return WorkflowGraph(
        workflow_id=workflow_id,
        description=workflow.description,
        nodes=[
            _graph_node(node, catalogue.registry.get(node.type), ports) for node in workflow.nodes
        ],
        edges=workflow.edges,
        error_edges=error_edges,
        topological_order=order,
    )


def _error_edges(graph: Graph) -> list[Edge]:
    workflow = graph.workflow
    handler = graph.vertices.get(workflow.on_error or "")
    links = [link for link in (handler.inbound if handler else ()) if link.carries(ERROR_PORT)]
    edges = (Edge(link.source, link.target, ERROR_PORT) for link in links)
    return [edge for edge in edges if edge not in workflow.edges]


async def _inspect(call: Invocation, document: Json) -> Inspection:
    engine = call.engine
    return await trio.to_thread.run_sync(
        inspect_workflow, document, engine.catalogue.registry, engine.settings
    )


def _graph_node(node: Node, node_type: NodeType | None, ports: dict[str, list[str]]) -> GraphNode:
    return GraphNode(
        node_id=node.node_id,
        type=node.type,
        category=node_type.category if node_type else None,
        description=node_type.description.partition("\n\n")[0] if node_type else None,
        output_ports=ports.get(node.node_id, []),
    )
