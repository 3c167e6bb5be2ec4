"""Who sent which command, and what came of it."""

import msgspec
from sqlalchemy import insert, select

from yukta.model import encode_json

from ._database import Database
from ._schema import audit


class AuditEntry(msgspec.Struct, frozen=True, kw_only=True):
    """One command. `reason` says why it was refused."""

    time: float
    execution_id: str
    command: str
    actor: str | None
    applied: bool
    reason: str | None = None


class Audit:
    """Commands in the order they were dealt with."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, entry: AuditEntry) -> None:
        row = {"time": entry.time, "execution_id": entry.execution_id, "body": encode_json(entry)}
        self._database.submit(insert(audit).values(row))

    async def newest(self, limit: int, execution_id: str | None = None) -> list[AuditEntry]:
        query = select(audit.c.body).order_by(audit.c.id.desc()).limit(limit)
        if execution_id is not None:
            query = query.where(audit.c.execution_id == execution_id)
        rows = await self._database.fetch(query)
        return [msgspec.json.decode(row.body, type=AuditEntry) for row in rows]
