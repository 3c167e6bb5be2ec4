"""The table of runs: one row each, rewritten whenever the run as a whole changes."""

from msgspec import Struct, structs
from sqlalchemy import ColumnElement, select, tuple_, update

from yukta.model import UNFINISHED, Invalid, Status

from ._database import Database
from ._schema import runs


class RunRow(Struct, kw_only=True):
    """The columns of `runs`, in order. `detail` is the engine's own."""

    id: str
    session_id: str
    workflow_id: str
    content_hash: str
    root_id: str
    started_at: float
    status: Status = Status.PENDING
    ended_at: float | None = None
    idempotency_key: str | None = None
    recovered_by: str | None = None
    size: int = 0
    detail: bytes = b""


class RunFilter(Struct, frozen=True, kw_only=True):
    """Conditions that must all hold."""

    session_id: str | None = None
    workflow_id: str | None = None
    status: Status | None = None
    text: str | None = None  # Part of the id.
    since: float | None = None
    until: float | None = None


class Runs:
    """Saves and finds runs. One that is still PENDING is stored, but hidden."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def save(self, row: RunRow) -> None:
        status = None if row.status is Status.PENDING else row.status.value
        values = structs.astuple(row)
        self._database.change(len(row.detail)).runs[row.id] = (*values[:6], status, *values[7:])

    def release_tree(self, root_id: str, recovered_by: str) -> None:
        """Mark an aborted run and its children as dealt with, so that retention may take them."""
        aborted = update(runs).where(
            runs.c.status == Status.ABORTED.value,
            runs.c.root_id == root_id,
            runs.c.recovered_by.is_(None),
        )
        self._database.submit(aborted.values(recovered_by=recovered_by))

    async def get(self, run_id: str) -> RunRow | None:
        return next(iter(await self._newest(runs.c.id == run_id)), None)

    async def started_with(self, key: str, since: float) -> list[str]:
        """The runs whose idempotency key is `key/<place>`, in the order of their places."""
        query = (
            select(runs.c.id, runs.c.started_at)
            .where(runs.c.idempotency_key > f"{key}/", runs.c.idempotency_key < f"{key}0")
            .order_by(runs.c.idempotency_key)
        )
        return [run_id for run_id, started in await self._database.fetch(query) if started >= since]

    async def unfinished(self) -> list[RunRow]:
        """Oldest first."""
        return (await self._newest(runs.c.status.in_([status.value for status in UNFINISHED])))[
            ::-1
        ]

    async def page(self, wanted: RunFilter, limit: int, after: str | None = None) -> list[RunRow]:
        """Newest first, from the one that follows the run `after`."""
        conditions = _conditions(wanted)
        if after is not None:
            last = await self.get(after)
            if last is None or wanted.session_id not in (None, last.session_id):
                raise Invalid(f"The cursor names no run: {after}")
            conditions.append(runs.c.started_at <= last.started_at)
            conditions.append(tuple_(runs.c.started_at, runs.c.id) < (last.started_at, last.id))
        return await self._newest(*conditions, limit=limit)

    async def _newest(
        self, *conditions: ColumnElement[bool], limit: int | None = None
    ) -> list[RunRow]:
        query = (
            select(runs)
            .where(runs.c.status.is_not(None), *conditions)
            .order_by(runs.c.started_at.desc(), runs.c.id.desc())
            .limit(limit)
        )
        found = await self._database.fetch(query)
        return [RunRow(**{**row._mapping, "status": Status(row.status)}) for row in found]


def _conditions(wanted: RunFilter) -> list[ColumnElement[bool]]:
    conditions = []
    for name in ("session_id", "workflow_id", "status"):
        if (value := getattr(wanted, name)) is not None:
            conditions.append(runs.c[name] == str(value))
    if wanted.text:
        conditions.append(runs.c.id.contains(wanted.text.lower(), autoescape=True))
    if wanted.since is not None:
        conditions.append(runs.c.started_at >= wanted.since)
    if wanted.until is not None:
        conditions.append(runs.c.started_at <= wanted.until)
    return conditions
