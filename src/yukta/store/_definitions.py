"""Sessions, the saved versions of their workflows, and the definitions that runs are pinned to."""

import msgspec
from sqlalchemy import (
    ColumnElement,
    and_,
    delete,
    exists,
    func,
    insert,
    literal,
    or_,
    select,
    update,
)

from yukta.model import Session, Workflow, encode_json, json_decoder, now

from ._database import Database
from ._schema import definitions, entries, runs, sessions, versions

VERSIONS_KEPT = 20

_decode_session = json_decoder(Session).decode
_decode_workflow = json_decoder(Workflow).decode


class Version(msgspec.Struct, frozen=True):
    """One save of a workflow. Ids sort in save order."""

    id: str
    saved_at: float
    content_hash: str
    note: str | None = None


class Contents(msgspec.Struct, frozen=True):
    """How much of each kind a session holds."""

    versions: int
    runs: int
    entries: int


class Definitions:
    """Changes made here are durable after the next barrier."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def session(self, session_id: str) -> Session | None:
        rows = await self._database.fetch(
            select(sessions.c.body).where(sessions.c.id == session_id)
        )
        return _decode_session(rows[0].body) if rows else None

    async def session_ids(self, limit: int | None = None, after: str = "") -> list[str]:
        query = select(sessions.c.id).where(sessions.c.id > after).order_by(sessions.c.id)
        return [row.id for row in await self._database.fetch(query.limit(limit))]

    def save_session(self, session: Session) -> None:
        self._database.submit(
            delete(sessions).where(sessions.c.id == session.session_id),
            insert(sessions).values(id=session.session_id, body=encode_json(session)),
        )

    def delete_session(self, session_id: str) -> None:
        self._database.submit(
            delete(sessions).where(sessions.c.id == session_id),
            delete(versions).where(versions.c.session_id == session_id),
        )

    async def contents(self, session_id: str) -> Contents:
        is_alive = or_(entries.c.expires_at.is_(None), entries.c.expires_at > now())
        counts = [
            select(func.count()).where(*conditions).scalar_subquery()
            for conditions in (
                [versions.c.session_id == session_id],
                [runs.c.session_id == session_id, runs.c.status.is_not(None)],
                [entries.c.session_id == session_id, is_alive],
            )
        ]
        [row] = await self._database.fetch(select(*counts))
        return Contents(*row)

    async def workflow(self, content_hash: str) -> Workflow | None:
        query = select(definitions.c.body).where(definitions.c.content_hash == content_hash)
        rows = await self._database.fetch(query)
        return _decode_workflow(rows[0].body) if rows else None

    async def versions(self, session_id: str, workflow_id: str) -> list[Version]:
        """Newest first."""
        query = select(versions).where(_of(session_id, workflow_id)).order_by(versions.c.id.desc())
        return [
            Version(row.id, row.saved_at, row.content_hash, row.note and row.note.decode())
            for row in await self._database.fetch(query)
        ]

    async def newest_hashes(self, session_id: str) -> dict[str, str]:
        """The content hash of each workflow's newest version."""
        query = select(versions.c.workflow_id, versions.c.content_hash).order_by(versions.c.id)
        rows = await self._database.fetch(query.where(versions.c.session_id == session_id))
        return {row.workflow_id: row.content_hash for row in rows}

    def add_version(
        self, session_id: str, workflow: Workflow, content_hash: str, earlier: list[Version]
    ) -> None:
        """Save a version on top of the `earlier` ones, and forget the oldest."""
        saved_at = now()
        previous = int(earlier[0].id.partition("-")[0]) if earlier else 0
        version_id = f"{max(int(saved_at * 1000), previous + 1):013}-{content_hash[:8]}"
        forgotten = [version.id for version in earlier[VERSIONS_KEPT - 1 :]]
        row = select(literal(content_hash), literal(encode_json(workflow)))
        is_new = ~exists().where(definitions.c.content_hash == content_hash)
        # As a decision, since another server may be adding or removing the same definition.
        add = insert(definitions).from_select(["content_hash", "body"], row.where(is_new))
        self._database.decide(lambda connection: connection.execute(add).close())
        self._database.submit(
            insert(versions).values(
                session_id=session_id,
                workflow_id=workflow.workflow_id,
                id=version_id,
                saved_at=saved_at,
                content_hash=content_hash,
            ),
            delete(versions).where(
                _of(session_id, workflow.workflow_id), versions.c.id.in_(forgotten)
            ),
        )

    def set_note(
        self, session_id: str, workflow_id: str, version_id: str, note: str | None
    ) -> None:
        version = update(versions).where(_of(session_id, workflow_id), versions.c.id == version_id)
        self._database.submit(version.values(note=note.encode() if note else None))


def _of(session_id: str, workflow_id: str) -> ColumnElement[bool]:
    return and_(versions.c.session_id == session_id, versions.c.workflow_id == workflow_id)
