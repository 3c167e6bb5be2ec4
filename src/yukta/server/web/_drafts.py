"""The text in the editor: what it says, where its problems are, and what of it can be drawn."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from yukta.graph import Document
from yukta.model import DEFAULT_PORT, Edge, Invalid, Json, JsonObject, Node, Problem, Workflow

from ._text import Format

_MOST_NODES, _MOST_EDGES = 1000, 4000  # Twice what is valid. More is not drawn.


class Finding(NamedTuple):
    """A problem or a warning, and its place in the text."""

    line: int
    column: int
    path: str
    message: str
    is_warning: bool = False


class Draft:
    """Reading it is slow for a large text, so use it in a thread."""

    def __init__(self, text: str, text_format: Format) -> None:
        self._data, self._source = text.encode(), f"text.{text_format}"

    def read(self) -> JsonObject:
        """Raises `Invalid`."""
        document = self._document.value
        if not isinstance(document, dict):
            raise Invalid("Cannot read the text", [Problem("", "expected an object with fields")])
        return document

    def locate(self, problems: Iterable[Problem], is_warning: bool = False) -> list[Finding]:
        findings = []
        for problem in problems:
            if problem.path.startswith(f"{self._source}:"):
                _, line, column = problem.path.split(":")
                findings.append(Finding(int(line), int(column), "", problem.message))
            else:
                position = self._document.position(problem.path)
                findings.append(Finding(*position, problem.path, problem.message, is_warning))
        return sorted(findings)

    @cached_property
    def _document(self) -> Document:
        return Document(self._data, self._source)


def sketch(document: JsonObject) -> Workflow | None:
    """The nodes and edges that are whole enough to draw."""
    nodes, edges = {}, []
    for item in _items(document, "nodes")[:_MOST_NODES]:
        match item:
            case {"nodeId": str(node_id)}:
                nodes[node_id] = Node(node_id, str(item.get("type") or "?"))
    for item in _items(document, "edges")[:_MOST_EDGES]:
        match item:
            case {"source": str(source), "target": str(target)} if {source, target} <= nodes.keys():
                edges.append(Edge(source, target, str(item.get("sourcePort") or DEFAULT_PORT)))
    handler = str(document.get("onError"))
    workflow = Workflow(workflow_id="", on_error=handler, nodes=[*nodes.values()], edges=edges)
    return workflow if nodes else None


def faulty_nodes(document: JsonObject, problems: Iterable[Problem]) -> list[Json]:
    """The ids of the nodes that these problems lie in."""
    places = {problem.path.partition(".")[0] for problem in problems}
    nodes = enumerate(_items(document, "nodes"))
    return [n.get("nodeId") for at, n in nodes if f"nodes[{at}]" in places and isinstance(n, dict)]


def _items(document: JsonObject, key: str) -> list[Json]:
    return items if isinstance(items := document.get(key), list) else []
