"""Reads session and workflow documents, checks them, and compiles them into graphs."""

from ._compile import Inspection, check_session, check_workflow, compile_workflow, inspect_workflow
from ._configure import configure_alone
from ._credentials import CONTENT, PAIRS, URL, Credential, Field, at, fields_of, names_a_credential
from ._documents import (
    MAX_DOCUMENT_BYTES,
    Document,
    Position,
    as_session_document,
    parse_document,
)
from ._error_names import error_names
from ._graph import Graph, Link, Vertex
from ._policy import Concurrency, FailureBudget, JoinRule, OnDoubt, OnError, OnLimit, Policy, Retry
from ._registry import Registry, StandIn
from ._schema import document_schemas, session_schema
from ._wiring import usual_ports

__all__ = [
    "CONTENT",
    "MAX_DOCUMENT_BYTES",
    "PAIRS",
    "URL",
    "Concurrency",
    "Credential",
    "Document",
    "FailureBudget",
    "Field",
    "Graph",
    "Inspection",
    "JoinRule",
    "Link",
    "OnDoubt",
    "OnError",
    "OnLimit",
    "Policy",
    "Position",
    "Registry",
    "Retry",
    "StandIn",
    "Vertex",
    "as_session_document",
    "at",
    "check_session",
    "check_workflow",
    "compile_workflow",
    "configure_alone",
    "document_schemas",
    "error_names",
    "fields_of",
    "inspect_workflow",
    "names_a_credential",
    "parse_document",
    "session_schema",
    "usual_ports",
]
