"""What the control room needs besides: pinned definitions, and lists that span sessions."""

from contextlib import suppress
from operator import attrgetter

import trio

from yukta.engine import Applied, Approval
from yukta.graph import inspect_workflow
from yukta.model import Conflict, Invalid, JsonObject, NotFound, Workflow, to_builtins

from ._access import Role
from ._masking import masked_workflow
from ._operation import Reach, operation
from ._service import Invocation
from ._unmasking import unmasked


@operation(Role.ADMIN, Reach.SERVER)
async def create_session(call: Invocation, *, document: JsonObject) -> Applied:
    """Save a session, unless there is one with its id."""
    engine, session_id = call.engine, str(document.get("sessionId"))
    async with call.engine.catalogue.editing(session_id):
        with suppress(NotFound, Invalid):
            await engine.catalogue.session(session_id)
            raise Conflict(f"The session {session_id} exists already; choose another sessionId")
        registry = engine.catalogue.registry
        return await engine.apply(await trio.to_thread.run_sync(unmasked, document, None, registry))


@operation(Role.VIEWER, Reach.RUN)
async def get_run_definition(call: Invocation, *, execution_id: str) -> Workflow:
    """Read the workflow as it was when the run started, with literal credentials masked."""
    return await _pinned(call, (await call.engine.history.row(execution_id)).content_hash)


@operation(Role.VIEWER, Reach.SESSION)
async def get_version(
    call: Invocation, *, session_id: str, workflow_id: str, version: str
) -> Workflow:
    """Read a saved version, with literal credentials masked."""
    saved = await call.engine.catalogue.version(session_id, workflow_id, version)
    return await _pinned(call, saved.content_hash)


@operation(Role.VIEWER, Reach.CATALOGUE)
async def list_ports(call: Invocation, *, workflow: Workflow) -> dict[str, list[str]]:
    """List the output ports of the nodes of a workflow that the caller has read."""
    document, engine = to_builtins(workflow), call.engine
    found = await trio.to_thread.run_sync(
        inspect_workflow, document, engine.catalogue.registry, engine.settings
    )
    return found.ports


@operation(Role.VIEWER, Reach.RUN)
async def list_run_approvals(call: Invocation, *, execution_id: str) -> list[Approval]:
    """List a run's open waits, oldest first."""
    return await call.engine.history.approvals_of(execution_id)


@operation(Role.VIEWER, Reach.CATALOGUE)
async def list_inbox(call: Invocation, *, limit: int) -> list[tuple[str, Approval]]:
    """List the oldest open waits of the sessions that the caller reaches, each with its session."""
    history, sessions = call.engine.history, call.caller.sessions
    waits = [wait for each in sessions or [None] for wait in await history.approvals(each, limit)]
    oldest = sorted(waits, key=attrgetter("since"))[:limit]
    found = [((await history.row(wait.execution_id)).session_id, wait) for wait in oldest]
    return [(session_id, wait) for session_id, wait in found if call.caller.reaches(session_id)]


async def _pinned(call: Invocation, content_hash: str) -> Workflow:
    catalogue = call.engine.catalogue
    workflow = await catalogue.workflow(content_hash)
    return await trio.to_thread.run_sync(masked_workflow, workflow, catalogue.registry)
