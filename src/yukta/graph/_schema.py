"""The JSON Schema of a session document, from the same declarations that check one."""

from collections.abc import Iterable

from yukta.model import JsonObject
from yukta.plugin import NodeType, options_schema

from ._policy import Policy
from ._shape import EdgeShape, NodeShape, SessionShape, WorkflowShape


def document_schemas(prefix: str, node_types: Iterable[NodeType] = ()) -> dict[str, JsonObject]:
    """The schemas by name. They refer to each other as `prefix` and a name."""
    session, workflow, node, edge = map(
        options_schema, (SessionShape, WorkflowShape, NodeShape, EdgeShape)
    )
    session["properties"]["workflows"]["additionalProperties"] = {"$ref": f"{prefix}WorkflowBody"}
    workflow["properties"]["nodes"]["items"] = {"$ref": f"{prefix}NodeBody"}
    workflow["properties"]["edges"]["items"] = {"$ref": f"{prefix}EdgeBody"}
    schemas = {"SessionBody": session, "WorkflowBody": workflow, "NodeBody": node, "EdgeBody": edge}
    if node_types := list(node_types):
        schemas["EngineBlock"] = options_schema(Policy)
        node["properties"]["type"]["examples"] = [node_type.name for node_type in node_types]
        node["allOf"] = [_options_of(node_type, prefix) for node_type in node_types]
    return schemas


def session_schema(node_types: Iterable[NodeType]) -> JsonObject:
    """For editors. It knows the options of these node types, and lets other types pass."""
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Yukta session",
        "$ref": "#/$defs/SessionBody",
        "$defs": document_schemas("#/$defs/", node_types),
    }


def _options_of(node_type: NodeType, prefix: str) -> JsonObject:
    config = options_schema(node_type.options)
    options, engine = config["properties"], {"$ref": f"{prefix}EngineBlock"}
    options.setdefault("timeoutSeconds", {"type": "number", "exclusiveMinimum": 0})
    options["engine"] = {"anyOf": [options["engine"], engine]} if "engine" in options else engine
    names = [node_type.name, *node_type.aliases]
    return {
        "if": {"properties": {"type": {"enum": names}}, "required": ["type"]},
        "then": {
            "description": node_type.description,
            "properties": {"config": config},
            "required": ["config"] if config["required"] else [],
        },
    }
