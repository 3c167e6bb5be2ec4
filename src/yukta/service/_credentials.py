"""Credentials written into a definition: masked when it is read, and kept when it is saved back."""

import re
from collections.abc import Iterator
from functools import lru_cache, reduce
from operator import getitem

from msgspec import structs

from yukta.expressions import MASK
from yukta.graph import Registry
from yukta.model import (
    Invalid,
    Json,
    JsonObject,
    Node,
    Problem,
    Session,
    Steps,
    Workflow,
    as_text,
    copy_json,
    extend_path,
)
from yukta.plugin import NodeType, options_schema

_SUSPECT_NAME = re.compile(
    r"authorization|auth$|cookie|token$|secret|passw(or)?d|credential|signature|(api|[-_])key$",
    re.IGNORECASE,
)
_HARMLESS_NAME = re.compile(r"idempotency[-_]key", re.IGNORECASE)
_QUERY_KEYS = {"key", "sig"}  # Too common elsewhere, but in a URL they are Google's and Azure's.
_MAPS_OF_NAMES = {"headers", "query", "queryParams", "env", "environment"}
_REFERENCE = re.compile(
    r"decrypted:\S+|((basic|bearer|token) +)?(\$\{((?!:-)[^{}])*\}\W?)+", re.IGNORECASE
)
_URL = re.compile(r"\w[\w+.:-]{0,30}://")
_URL_PART = re.compile(
    rf"(?P<login>^{_URL.pattern}[^/?#@:\s]*:)[^/?#\s]+(?=@)|(?<=[?&])(?P<name>[\w.-]+=)[^&#\s]+"
)


def masked_session(session: Session, registry: Registry) -> Session:
    workflows = {key: masked_workflow(each, registry) for key, each in session.workflows.items()}
    return structs.replace(session, workflows=workflows)


def masked_workflow(workflow: Workflow, registry: Registry) -> Workflow:
    nodes = []
    for node in workflow.nodes:
        config = copy_json(node.config)
        for steps, shown in _credentials(node, registry):
            _put(config, steps, shown)
        nodes.append(structs.replace(node, config=config))
    return structs.replace(workflow, nodes=nodes)


def unmasked(document: Json, stored: Session | None, registry: Registry) -> Json:
    """The session document with each mask replaced by the value stored in the same place."""
    document, problems = copy_json(document), []
    workflows = stored.workflows if stored else {}
    earlier = {(key, node.node_id): node for key in workflows for node in workflows[key].nodes}
    for key, index, node in _nodes_in(document):
        old = earlier.get((key, node.node_id))
        kept = dict(_credentials(old, registry)) if old else {}
        for steps, shown in list(_credentials(node, registry)):
            if _at(node.config, steps) != shown:
                continue
            if old and kept.get(steps) == shown:
                _put(node.config, steps, _at(old.config, steps))
            else:
                path = extend_path("workflows", key, "nodes", index, "config", *steps)
                problems.append(
                    Problem(path, f"{MASK} stands for a stored value, and none is stored here")
                )
    if problems:
        raise Invalid("The session is invalid", problems)
    return document


def _nodes_in(document: Json) -> Iterator[tuple[str, int, Node]]:
    """What is not shaped like a node is left for validation to report."""
    workflows = document.get("workflows") if isinstance(document, dict) else None
    for key, workflow in workflows.items() if isinstance(workflows, dict) else ():
        nodes = workflow.get("nodes") if isinstance(workflow, dict) else None
        for index, node in enumerate(nodes if isinstance(nodes, list) else ()):
            match node:
                case {"nodeId": str(node_id), "type": str(name), "config": dict(config)}:
                    yield key, index, Node(node_id, name, config)


def _credentials(node: Node, registry: Registry) -> Iterator[tuple[Steps, str]]:
    """The place of each literal credential in a node's config, and what is shown there."""
    node_type = registry.get(node.type)

    def search(value: Json, schemas: list[JsonObject], steps: Steps) -> Iterator[tuple[Steps, str]]:
        schemas = [option for schema in schemas for option in (schema, *schema.get("anyOf", ()))]
        if isinstance(value, dict):
            # A node that runs another processor names its type beside its options.
            inner = [registry.get(text) for text in value.values() if isinstance(text, str)]
            beside = [_schema_of(found) for found in inner if found]
            for key, item in value.items():
                yield from search(item, [*_below(schemas, key), *beside], (*steps, key))
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from search(item, _below(schemas, index), (*steps, index))
        elif value not in (None, "") and not _REFERENCE.fullmatch(text := as_text(value)):
            is_secret = any(schema.get("writeOnly") for schema in schemas)
            if is_secret or _has_suspect_name(steps, anywhere=node_type is None):
                yield steps, MASK
            elif shown := _masked_url(text):
                yield steps, shown

    return search(node.config, [_schema_of(node_type)] if node_type else [], ())


def _masked_url(text: str) -> str | None:
    """`None` unless it is a URL with a literal password, or a credential in its query."""
    found = []

    def mask(part: re.Match[str]) -> str:
        lead, name = part["login"] or part["name"], part["name"] and part["name"][:-1]
        is_suspect = name is None or name.lower() in _QUERY_KEYS or names_a_credential(name)
        if not is_suspect or _REFERENCE.fullmatch(part[0].removeprefix(lead)):
            return part[0]
        found.append(part)
        return lead + MASK

    shown = _URL_PART.sub(mask, text) if _URL.match(text) else text
    return shown if found else None


def _below(schemas: list[JsonObject], step: str | int) -> list[JsonObject]:
    """The schemas of one field or item. All that is inside a secret is secret."""
    below = [schema for schema in schemas if schema.get("writeOnly")]
    for schema in schemas:
        others = schema.get("items") or schema.get("additionalProperties")
        if found := schema.get("properties", {}).get(step, others):
            below.append(found)
    return below


def _has_suspect_name(steps: Steps, anywhere: bool) -> bool:
    is_in_a_map = anywhere or not _MAPS_OF_NAMES.isdisjoint(steps[-2:-1])
    return is_in_a_map and names_a_credential(str(steps[-1]))


def names_a_credential(name: str) -> bool:
    return bool(_SUSPECT_NAME.search(name)) and not _HARMLESS_NAME.fullmatch(name)


@lru_cache(maxsize=1024)
def _schema_of(node_type: NodeType) -> JsonObject:
    return options_schema(node_type.options)


def _at(value: Json, steps: Steps) -> Json:
    return reduce(getitem, steps, value)


def _put(config: JsonObject, steps: Steps, value: Json) -> None:
    _at(config, steps[:-1])[steps[-1]] = value
