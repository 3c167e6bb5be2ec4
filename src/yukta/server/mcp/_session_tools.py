"""Tools for sessions, their workflows, and the versions of those."""

from typing import Annotated

from msgspec import Meta

from yukta import service
from yukta.model import JsonObject, Session, Workflow
from yukta.service import Difference, Invocation, Noted, RolledBack, SavedVersion, Validation, View

from ._tool import Cursor, SessionId, WorkflowId, tool

Version = Annotated[str, Meta(description="A version's id, as in list_workflow_versions")]


class ListedSession(View, frozen=True, kw_only=True):
    session_id: str
    workflow_count: int


class SessionList(View, frozen=True, kw_only=True):
    sessions: list[ListedSession]
    next_cursor: str | None = None


class SessionDetails(View, frozen=True, kw_only=True):
    session_id: str
    workflow_ids: list[str]
    config: Session | None = None


class Created(View, frozen=True, kw_only=True):
    session_id: str
    created_workflows: list[str]
    removed_workflows: list[str] | None = None
    warnings: list[str]
    success: bool


class VersionList(View, frozen=True, kw_only=True):
    versions: list[SavedVersion]


@tool(service.list_session_summaries)
async def list_sessions(call: Invocation, *, cursor: Cursor | None = None) -> SessionList:
    """List the sessions. A session is a named set of workflows."""
    page = await service.list_session_summaries(call, cursor=cursor)
    sessions = [
        ListedSession(session_id=each.session_id, workflow_count=each.workflow_count)
        for each in page.items
    ]
    return SessionList(sessions=sessions, next_cursor=page.next_cursor)


@tool(service.get_session)
async def get_session_details(
    call: Invocation,
    *,
    session_id: SessionId,
    include_config: Annotated[bool, Meta(description="Also return the whole session")] = False,
) -> SessionDetails:
    """List a session's workflows. To edit it, read its `config` and give that to create_session."""
    session = await service.get_session(call, session_id=session_id)
    config = (
        await service.get_session_config(call, session_id=session_id) if include_config else None
    )
    return SessionDetails(
        session_id=session_id,
        workflow_ids=session.workflow_ids,
        config=config.value if config else None,
    )


@tool(service.get_workflow)
async def get_workflow_details(
    call: Invocation, *, session_id: SessionId, workflow_id: WorkflowId
) -> Workflow:
    """Read a workflow's nodes and edges. A credential shows as ******, and saving that keeps it."""
    return await service.get_workflow(call, session_id=session_id, workflow_id=workflow_id)


@tool(service.validate_workflow)
async def validate_workflow(
    call: Invocation,
    *,
    workflow: Annotated[JsonObject, Meta(description="One workflow: its `nodes` and `edges`")],
) -> Validation:
    """Check a workflow as create_session would, and save nothing. Each problem has a path."""
    return await service.validate_workflow(call, document=workflow)


@tool(service.apply_session, "destroys")
async def create_session(
    call: Invocation,
    *,
    config: Annotated[
        JsonObject,
        Meta(
            description="The session: `sessionId`, `workflows` (by id) and optionally `name`, "
            "`description`, `initiator`, `projectPath` and `tags`"
        ),
    ],
) -> Created:
    """Save a whole session, in the format that get_session_creation_instructions describes.

    This replaces any session with the same id, and removes the workflows that `config` leaves out,
    so confirm with the user first. An invalid session changes nothing.
    """
    applied = await service.apply_session(call, document=config)
    return Created(
        session_id=applied.session_id,
        created_workflows=applied.created_workflows,
        removed_workflows=applied.removed_workflows or None,
        warnings=applied.warnings,
        success=True,
    )


@tool(service.list_versions)
async def list_workflow_versions(
    call: Invocation, *, session_id: SessionId, workflow_id: WorkflowId
) -> VersionList:
    """List the last 20 saved versions of a workflow, newest first."""
    versions = await service.list_versions(call, session_id=session_id, workflow_id=workflow_id)
    return VersionList(versions=versions)


@tool(service.diff_versions)
async def diff_workflow_versions(
    call: Invocation,
    *,
    session_id: SessionId,
    workflow_id: WorkflowId,
    older_version: Version,
    newer_version: Version | None = None,
) -> Difference:
    """Compare a version of a workflow with a newer one, by default the current definition."""
    return await service.diff_versions(
        call,
        session_id=session_id,
        workflow_id=workflow_id,
        from_=older_version,
        to=newer_version or None,
    )


@tool(service.roll_back, "destroys")
async def rollback_workflow(
    call: Invocation, *, session_id: SessionId, workflow_id: WorkflowId, version: Version
) -> RolledBack:
    """Make an earlier version the current definition. Runs that have started keep theirs."""
    return await service.roll_back(
        call, session_id=session_id, workflow_id=workflow_id, version=version
    )


@tool(service.note_version, "adds")
async def note_workflow_version(
    call: Invocation,
    *,
    session_id: SessionId,
    workflow_id: WorkflowId,
    version: Version,
    note: Annotated[str, Meta(max_length=4096, description="A blank one clears the note")] = "",
) -> Noted:
    """Write a note on a version of a workflow."""
    return await service.note_version(
        call, session_id=session_id, workflow_id=workflow_id, version=version, note=note
    )
