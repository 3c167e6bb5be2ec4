"""The editor, for the text of one workflow, of a whole session, or of a session to be made.

A save names what it was based on, in the field `ifMatch`. For a session that is its entity tag.
For a workflow it is the newest version, so that saving another workflow is no conflict.
"""

from typing import Any, NamedTuple

import trio

from yukta import service as ops
from yukta.expressions import MASK
from yukta.graph import as_session_document
from yukta.model import (
    Invalid,
    Json,
    JsonObject,
    Problem,
    Session,
    Stale,
    encode_json,
    extend_path,
    to_builtins,
)

from ._drafts import Draft, faulty_nodes, sketch
from ._links import session_url, workflow_url
from ._text import Format, as_written, diff, write
from ._visit import Page, Redirect, Visit

_UNSAVED = "none"
_NEW_SESSION_ID = "my-project"
_STARTER = {
    "description": "Greet whoever is named in the payload",
    "nodes": [
        {"nodeId": "start", "type": "API_TRIGGER"},
        {
            "nodeId": "greet",
            "type": "MAPPER",
            "config": {
                "mode": "PROJECTION",
                "mapping": {"greeting": "'Hello, ' + (payload['name'] ?: 'world')"},
            },
        },
        {"nodeId": "done", "type": "CONSOLE_TERMINAL"},
    ],
    "edges": [{"source": "start", "target": "greet"}, {"source": "greet", "target": "done"}],
}


class _Stored(NamedTuple):
    session: JsonObject
    etag: str
    edited: Json  # The session, or the one workflow of it.
    tag: str


async def add_workflow(visit: Visit, session_id: str, workflow_id: str) -> Redirect:
    return Redirect(workflow_url(session_id, workflow_id, "edit"))


async def edit(
    visit: Visit,
    session_id: str | None = None,
    workflow_id: str | None = None,
    format: Format = "yaml",
    exec: str | None = None,
    node: str | None = None,
) -> Page:
    """`exec` and `node` say where the caller came from, and goes back to after saving."""
    ops.apply_session.admit(visit.call.caller)
    document: Json = {"sessionId": _NEW_SESSION_ID, "workflows": {"hello": _STARTER}}
    tag = _UNSAVED
    if session_id is not None:
        _, _, document, tag = await _stored(visit, session_id, workflow_id)
    text = await trio.to_thread.run_sync(write, document or _STARTER, format)
    where = {"session_id": session_id, "workflow_id": workflow_id, "exec": exec, "node": node}
    context = {"text": text, "format": format, "tag": tag, "is_saved": tag != _UNSAVED}
    return Page("editor.html", {**where, **context})


async def preview(
    visit: Visit,
    format: Format,
    text: str = "",
    workflow_id: str | None = None,
    line: int = 1,
    rewrite_as: Format | None = None,
) -> Page:
    """The text's problems, and the graph of the workflow that the caret's `line` is in."""
    ops.validate_workflow.admit(visit.call.caller)
    draft = Draft(text, format)
    try:
        document = await trio.to_thread.run_sync(draft.read)
    except Invalid as error:
        return await _refused(draft, error)
    problems, warnings, shown = [], [], None
    for path, workflow in _workflows_in(document, workflow_id).items():
        found = await ops.validate_workflow(visit.call, document=workflow)
        problems += [_within(path, each.path, each.message) for each in found.problems]
        warnings += [_within(path, *each.split(": ", 1)) for each in found.warnings]
        if shown is None or await _line_of(draft, path) <= line:
            shown = workflow, found
    context: dict[str, Any] = {}
    if shown and (outline := sketch(shown[0])):
        context["drawing"] = await visit.drawings.draft(visit.call, outline, shown[1].output_ports)
        context["faulty"] = faulty_nodes(shown[0], shown[1].problems)
    if rewrite_as is not None:
        context["rewritten"] = await trio.to_thread.run_sync(write, document, rewrite_as)
    findings = await trio.to_thread.run_sync(
        lambda: draft.locate(problems) + draft.locate(warnings, is_warning=True)
    )
    return Page("preview.html", {**context, "findings": findings})


async def save(
    visit: Visit,
    format: Format,
    if_match: str,
    text: str = "",
    session_id: str | None = None,
    workflow_id: str | None = None,
    exec: str | None = None,
    node: str | None = None,
) -> Page:
    ops.apply_session.admit(visit.call.caller)
    draft = Draft(text, format)
    try:
        document = await trio.to_thread.run_sync(draft.read)
        if session_id is None:
            whole = as_session_document(document, _NEW_SESSION_ID)
            session_id = (await ops.create_session(visit.call, document=whole)).session_id
        elif not await _replace(visit, session_id, workflow_id, document, if_match):
            theirs = await _stored(visit, session_id, workflow_id)
            lines = await trio.to_thread.run_sync(diff, theirs.edited, document, format)
            has_masks = MASK.encode() in encode_json(theirs.edited)
            context = {"lines": lines, "tag": theirs.tag, "has_masks": has_masks}
            return Page("conflict.html", context, Stale.status)
    except Invalid as error:
        return await _refused(draft, error)
    destination = session_url(session_id)
    if workflow_id is not None:
        destination = workflow_url(session_id, workflow_id, exec=exec, node=node)
    return Page("saved.html", {"destination": destination})


async def _replace(
    visit: Visit, session_id: str, workflow_id: str | None, document: JsonObject, tag: str
) -> bool:
    """False if someone else has saved since `tag`."""
    stored = await _stored(visit, session_id, workflow_id)
    if stored.tag != tag:
        return False
    if workflow_id is not None:
        workflows = {**stored.session["workflows"], workflow_id: document}
        document = {**stored.session, "workflows": workflows}
    elif document.get("sessionId") != session_id:
        raise Invalid("The session is invalid", [Problem("sessionId", f"must stay {session_id}")])
    try:
        await ops.apply_session(visit.call, document=document, if_match=stored.etag)
    except Stale:
        return False
    return True


async def _stored(visit: Visit, session_id: str, workflow_id: str | None) -> _Stored:
    """No save can come between reading the text and reading its tag."""
    call = visit.call
    async with call.engine.catalogue.editing(session_id):
        config = await ops.get_session_config(call, session_id=session_id)
        session = await trio.to_thread.run_sync(_as_written, config.value)
        if workflow_id is None:
            return _Stored(session, config.etag, session, config.etag)
        if workflow_id not in session["workflows"]:
            return _Stored(session, config.etag, None, _UNSAVED)
        newest, *_ = await ops.list_versions(call, session_id=session_id, workflow_id=workflow_id)
        return _Stored(session, config.etag, session["workflows"][workflow_id], newest.id)


def _as_written(session: Session) -> JsonObject:
    workflows = {key: as_written(each) for key, each in session.workflows.items()}
    return {**to_builtins(session), "workflows": workflows}


def _workflows_in(document: JsonObject, workflow_id: str | None) -> dict[str, JsonObject]:
    """By their paths in the document."""
    if workflow_id is not None or not isinstance(workflows := document.get("workflows"), dict):
        return {"": document}
    return {
        extend_path("workflows", key): each
        for key, each in workflows.items()
        if isinstance(each, dict)
    }


def _within(outer: str, *path_and_message: str) -> Problem:
    *path, message = path_and_message
    return Problem(".".join(filter(None, [outer, *path])), message)


async def _line_of(draft: Draft, path: str) -> int:
    [finding] = await trio.to_thread.run_sync(draft.locate, [Problem(path, "")])
    return finding.line


async def _refused(draft: Draft, error: Invalid) -> Page:
    problems = error.problems or [Problem("", error.summary)]
    return Page("preview.html", {"findings": await trio.to_thread.run_sync(draft.locate, problems)})
