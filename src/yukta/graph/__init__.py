"""Reads session and workflow documents, checks them, and compiles them into graphs."""

from ._compile import check_session, check_workflow, compile_workflow
from ._documents import Locator, Position, as_session_document, parse_document
from ._graph import Graph, Link, Vertex
from ._policy import FailureBudget, JoinRule, OnError, Policy, Retry
from ._registry import Registry

__all__ = [
    "FailureBudget",
    "Graph",
    "JoinRule",
    "Link",
    "Locator",
    "OnError",
    "Policy",
    "Position",
    "Registry",
    "Retry",
    "Vertex",
    "as_session_document",
    "check_session",
    "check_workflow",
    "compile_workflow",
    "parse_document",
]
