"""The shape of a document: plain JSON, with the right fields, sizes and ids."""

import math
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import attrs

from yukta.model import BadInput, Json, JsonObject, Steps, copy_json, quoted
from yukta.plugin import option, structure_options
from yukta.settings import Settings

from ._events import MAX_DEPTH, TOO_DEEP
from ._policy import Concurrency
from ._report import Report

MAX_NODES = 500
MAX_EDGES = 2000

_MAX_LABEL = 256
_MAX_PATH = 1024
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


@attrs.frozen(kw_only=True)
class SessionShape:
    session_id: str
    name: str | None = None
    description: str | None = None
    initiator: str | None = None
    project_path: str | None = None
    tags: dict[str, str] | None = None
    workflows: JsonObject = option(at_least=1)


@attrs.frozen(kw_only=True)
class WorkflowShape:
    workflow_id: str | None = None
    description: str | None = None
    timeout_seconds: float | None = option(None, above=0)
    on_error: str | None = option(None, doc="The node that gets every other's failed messages")
    concurrency: Concurrency | None = option(None, doc="A cap on runs at once")
    nodes: list[Json] = option(at_least=1, at_most=MAX_NODES)
    edges: list[Json] = option(at_most=MAX_EDGES)


@attrs.frozen(kw_only=True)
class NodeShape:
    node_id: str
    type: str
    config: JsonObject | None = None


@attrs.frozen(kw_only=True)
class EdgeShape:
    source: str
    target: str
    source_port: str | None = None


def label_fault(text: str, longest: int = _MAX_LABEL) -> str | None:
    if not text.strip():
        return "must not be blank"
    return f"must be at most {longest} characters, not {len(text)}" if len(text) > longest else None


def name_fault(text: str) -> str | None:
    return "must not contain control characters" if _CONTROL.search(text) else label_fault(text)


def id_fault(text: str) -> str | None:
    if text in (".", ".."):  # A client would resolve `/nodes/../stop` to stopping the whole run.
        return "must not be . or .."
    return "must not contain / or \\" if "/" in text or "\\" in text else name_fault(text)


def outer_id_fault(text: str) -> str | None:
    """Sessions and workflows are named in URLs, where a segment of dots is resolved away."""
    return "must not be . or contain .." if text == "." or ".." in text else id_fault(text)


def _folder_fault(text: str) -> str | None:
    if not Path(text).is_absolute() or _CONTROL.search(text):
        return f"must be an absolute path, not {quoted(text)}"
    return label_fault(text, _MAX_PATH)


_TEXT_RULES = {
    "sessionId": outer_id_fault,
    "workflowId": outer_id_fault,
    "nodeId": id_fault,
    "type": name_fault,
    "sourcePort": name_fault,
    "name": label_fault,
    "description": label_fault,
    "initiator": label_fault,
    "projectPath": _folder_fault,
}


def check_shape(value: Json, shape: type, report: Report, settings: Settings) -> JsonObject:
    """Report what is amiss, and give the fields that are set for further checks."""
    if not isinstance(value, dict):
        report.refuse(f"expected an object, not {quoted(value)}")
        return {}
    with report.catching():
        structure_options(shape, value, settings)
    for key, text in value.items():
        if isinstance(text, str) and key in _TEXT_RULES and (fault := _TEXT_RULES[key](text)):
            report.at(key).refuse(fault)
    return {key: field for key, field in value.items() if field is not None}


def field_of(value: Json, key: str, expected: type) -> Any:
    """A field if it is there and of the right type, else `None`."""
    field = value.get(key) if isinstance(value, dict) else None
    return field if isinstance(field, expected) else None


def plain_copy(value: object, report: Report, steps: Steps = ()) -> Json:
    """A copy that the caller cannot change. Reports all that could not be stored as JSON."""
    if isinstance(value, dict | list | tuple) and len(steps) >= MAX_DEPTH:
        report.at(*steps).refuse(TOO_DEEP)
        report.raise_problems("document")  # At once, as it may contain itself.
    if isinstance(value, list | tuple):
        return [plain_copy(item, report, (*steps, index)) for index, item in enumerate(value)]
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str) or _SURROGATE.search(key):
                report.at(*steps).refuse(f"the key {quoted(key)} is not well-formed text")
        return {key: plain_copy(item, report, (*steps, key)) for key, item in value.items()}
    if isinstance(value, Decimal):
        try:
            return copy_json(value)
        except BadInput as error:
            report.at(*steps).refuse(str(error))
    elif fault := _scalar_fault(value):
        report.at(*steps).refuse(fault)
    return value


def _scalar_fault(value: object) -> str | None:
    if isinstance(value, str):
        return "contains half of a surrogate pair" if _SURROGATE.search(value) else None
    if isinstance(value, float):
        return None if math.isfinite(value) else f"{value} is not a finite number"
    if isinstance(value, int) or value is None:
        return None
    return f"a {type(value).__name__} is not a JSON value"
