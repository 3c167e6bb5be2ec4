"""Saving, listing and deleting sessions."""

from contextlib import suppress
from functools import partial
from typing import Generic, TypeVar

import trio
from msgspec import Struct

from yukta.engine import Applied
from yukta.model import Invalid, JsonObject, NotFound, Session, Stale, encode_json
from yukta.store import Contents

from ._access import Role
from ._masking import masked_session
from ._operation import Reach, View, operation
from ._paging import PAGE_SIZE, Paged, page_of
from ._service import Invocation
from ._unmasking import unmasked

Value = TypeVar("Value")


class Tagged(Struct, Generic[Value], frozen=True):
    """A value, and the entity tag that a later save can be made to depend on."""

    value: Value
    etag: str


class _SessionHead(View, frozen=True, kw_only=True):
    session_id: str
    name: str | None
    description: str | None
    initiator: str | None
    tags: list[str]
    project_path: str | None


class SessionSummary(_SessionHead, frozen=True, kw_only=True):
    """A session in a list. `tags` has the keys of its tags."""

    workflow_count: int


class SessionDetails(_SessionHead, frozen=True, kw_only=True):
    """A session without its workflows' definitions."""

    workflow_ids: list[str]


@operation(Role.ADMIN, Reach.SERVER)
async def apply_session(
    call: Invocation, *, document: JsonObject, if_match: str | None = None
) -> Applied:
    """Replace a whole session. An invalid one changes nothing."""
    engine, session_id = call.engine, document.get("sessionId")
    async with call.engine.catalogue.editing(str(session_id)):
        stored = None
        with suppress(NotFound, Invalid):
            stored = await engine.catalogue.session(str(session_id))
        registry = engine.catalogue.registry
        if if_match is not None and not (stored and _matches(if_match, await _etag(call, stored))):
            raise Stale(f"The session {session_id} has changed since it was read; read it again")
        return await engine.apply(
            await trio.to_thread.run_sync(unmasked, document, stored, registry)
        )


@operation(Role.ADMIN, Reach.SESSION)
async def delete_session(call: Invocation, *, session_id: str) -> None:
    """Delete a session with its versions, runs and entries. Refused while a run is unfinished."""
    async with call.engine.catalogue.editing(session_id):
        await call.engine.delete_session(session_id)


@operation(Role.VIEWER, Reach.SESSION)
async def count_session_contents(call: Invocation, *, session_id: str) -> Contents:
    """Count what deleting a session would remove with it."""
    return await call.engine.store.definitions.contents(session_id)


@operation(Role.VIEWER, Reach.SERVER)
async def list_sessions(
    call: Invocation, *, limit: int = PAGE_SIZE, cursor: str | None = None
) -> Paged[str]:
    """List the ids of the sessions, in alphabetical order."""
    return await page_of(
        partial(call.engine.store.definitions.session_ids, after=cursor or ""), limit, str
    )


@operation(Role.VIEWER, Reach.SERVER)
async def list_session_summaries(
    call: Invocation, *, limit: int = PAGE_SIZE, cursor: str | None = None
) -> Paged[SessionSummary]:
    """List the sessions, in the order of their ids."""
    ids, summaries = await list_sessions(call, limit=limit, cursor=cursor), []
    for session_id in ids.items:
        with suppress(NotFound):  # Deleted meanwhile.
            session = await call.engine.catalogue.session(session_id)
            summaries.append(
                SessionSummary(**_head(session), workflow_count=len(session.workflows))
            )
    return Paged(summaries, ids.next_cursor)


@operation(Role.VIEWER, Reach.SESSION)
async def get_session(call: Invocation, *, session_id: str) -> SessionDetails:
    """Describe a session."""
    session = await call.engine.catalogue.session(session_id)
    return SessionDetails(**_head(session), workflow_ids=list(session.workflows))


@operation(Role.VIEWER, Reach.SESSION)
async def get_session_config(call: Invocation, *, session_id: str) -> Tagged[Session]:
    """Read a session as it was saved, with literal credentials masked."""
    catalogue = call.engine.catalogue
    session = await catalogue.session(session_id)
    shown = await trio.to_thread.run_sync(masked_session, session, catalogue.registry)
    return Tagged(shown, await _etag(call, session))


def _head(session: Session) -> JsonObject:
    fields = {name: getattr(session, name) for name in _SessionHead.__struct_fields__}
    return {**fields, "tags": list(session.tags)}


async def _etag(call: Invocation, session: Session) -> str:
    """It changes with a credential too, and is keyed so that it confirms no guess at one."""
    store = call.engine.store
    return f'"{await trio.to_thread.run_sync(lambda: store.keyed_hash(encode_json(session)))}"'


def _matches(if_match: str, etag: str) -> bool:
    # A proxy that compresses the answer turns its tag into a weak one.
    tags = {tag.strip().removeprefix("W/").strip('"') for tag in if_match.split(",")}
    return not tags.isdisjoint({"*", etag.strip('"')})
