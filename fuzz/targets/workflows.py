"""A workflow file is refused with a place for each problem, or compiles, also once stored.

Nothing here runs a workflow.
"""

from yukta._plugins import load_plugins
from yukta.graph import (
    Document,
    as_session_document,
    check_session,
    compile_workflow,
    inspect_workflow,
)
from yukta.model import Invalid, encode_json

from ._samples import SETTINGS

PAGES = ["workflows.md", "nodes.md"]
_REGISTRY = load_plugins().registry()


def check(data: bytes) -> None:
    source = "flow.json" if data.startswith(b"{") else "flow.yaml"
    try:
        file = Document(data, source)
    except Invalid as refusal:
        encode_json(refusal.problems)
        return
    try:
        session, _ = check_session(as_session_document(file.value, "fuzz"), _REGISTRY, SETTINGS)
    except Invalid as refusal:
        encode_json([refusal.problems, inspect_workflow(file.value, _REGISTRY, SETTINGS).problems])
        for problem in refusal.problems:
            file.position(problem.path)
        return
    encode_json(session)
    for workflow in session.workflows.values():
        compile_workflow(workflow, _REGISTRY, SETTINGS)
