"""Sessions and workflows as people write them, once their shape has been checked."""

from msgspec import Struct

from ._ids import digest
from ._json import JsonObject, encode_json
from ._message import DEFAULT_PORT


class Node(Struct, frozen=True, rename="camel"):
    """One step: a node type and its options."""

    node_id: str
    type: str
    config: JsonObject = {}


class Edge(Struct, frozen=True, rename="camel"):
    """Carries what leaves one port of `source` to `target`."""

    source: str
    target: str
    source_port: str = DEFAULT_PORT


class Workflow(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """A graph of nodes."""

    workflow_id: str
    description: str | None = None
    timeout_seconds: float | None = None
    on_error: str | None = None
    concurrency: JsonObject | None = None
    nodes: list[Node]
    edges: list[Edge]

    def content_hash(self) -> str:
        """Key order counts, since the order of a branch's cases does."""
        return digest(encode_json(self).decode())


class Session(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """The workflows of one team or project."""

    session_id: str
    name: str | None = None
    description: str | None = None
    initiator: str | None = None
    project_path: str | None = None
    tags: dict[str, str] = {}
    workflows: dict[str, Workflow]
