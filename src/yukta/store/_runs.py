"""The table of runs: one row each, rewritten whenever the run as a whole changes."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from msgspec import Struct, structs
from sqlalchemy import ColumnElement, Executable, FunctionElement, bindparam, select, tuple_, update
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from yukta.model import UNFINISHED, Invalid, Status, new_id

from ._database import Database
from ._schema import runs

_ID_LENGTH = len(new_id())
_LIKE_SPECIAL = re.compile("[/%_]")

# Building a query costs more than running it, so each is built once.
_CONDITIONS: dict[str, ColumnElement[bool]] = {
    **{
        name: runs.c[name] == bindparam(name)
        for name in ("id", "session_id", "workflow_id", "status")
    },
    "text": runs.c.id.contains(bindparam("text"), escape="/"),
    "since": runs.c.started_at >= bindparam("since"),
    "until": runs.c.started_at <= bindparam("until"),
    "last_start": runs.c.started_at <= bindparam("last_start"),
    "last_id": tuple_(runs.c.started_at, runs.c.id)
    < tuple_(bindparam("last_start"), bindparam("last_id")),
}
_NEWEST = (
    select(runs)
    .where(runs.c.status.is_not(None))
    .order_by(runs.c.started_at.desc(), runs.c.id.desc())
)
_ONE = _NEWEST.where(_CONDITIONS["id"])
IS_UNFINISHED = runs.c.status.in_([status.value for status in UNFINISHED])
_UNFINISHED = _NEWEST.where(IS_UNFINISHED)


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

    def withdraw_successor(self, run_id: str, successor: str) -> None:
        continued = update(runs).where(runs.c.id == run_id, runs.c.recovered_by == successor)
        self._database.submit(continued.values(recovered_by=None))

    async def get(self, run_id: str) -> RunRow | None:
        return next(iter(await self._fetch(_ONE, {"id": run_id})), None)

    async def started_with(self, key: str, since: float) -> list[str]:
        """The runs whose idempotency key is `key/<place>`, in the order of their places."""
        query = (
            select(runs.c.id, runs.c.started_at)
            .where(runs.c.idempotency_key > f"{key}/", runs.c.idempotency_key < f"{key}0")
            .where(runs.c.status.is_not(None))
            .order_by(runs.c.idempotency_key)
        )
        return [run_id for run_id, started in await self._database.fetch(query) if started >= since]

    async def unfinished(self) -> list[RunRow]:
        """Oldest first."""
        return (await self._fetch(_UNFINISHED, {}))[::-1]

    async def page(self, wanted: RunFilter, limit: int, after: str | None = None) -> list[RunRow]:
        """Newest first, from the one that follows the run `after`."""
        given = _values_of(wanted)
        if after is not None:
            last = await self.get(after)
            if last is None or wanted.session_id not in (None, last.session_id):
                raise Invalid(f"The cursor names no run: {after}")
            given |= {"last_start": last.started_at, "last_id": last.id}
        query = _page_query(tuple(given), _unselective(wanted.status))
        return await self._fetch(query, {**given, "limit": limit})

    async def _fetch(self, query: Executable, given: Mapping[str, object]) -> list[RunRow]:
        rows = [
            RunRow(**dict(zip(RunRow.__struct_fields__, values, strict=True)))
            for values in await self._database.fetch(query, given)
        ]
        for row in rows:
            row.status = Status(row.status)
        return rows


def _values_of(wanted: RunFilter) -> dict[str, object]:
    """By the names of `_CONDITIONS`."""
    given = {name: value for name, value in structs.asdict(wanted).items() if value is not None}
    if wanted.status is not None:
        given["status"] = str(wanted.status)
    text = given.pop("text", "").lower()
    if len(text) >= _ID_LENGTH:
        given["id"] = text
    elif text:
        given["text"] = _LIKE_SPECIAL.sub(r"/\g<0>", text)
    return given


def _unselective(status: Status | None) -> tuple[str, ...]:
    """The conditions whose index is the worse choice, given that most runs succeed."""
    if status is None:
        return ()
    return ("status",) if status == Status.SUCCESS else ("session_id", "workflow_id")


@cache
def _page_query(names: tuple[str, ...], unselective: tuple[str, ...]) -> Executable:
    conditions = (
        _Likely(_CONDITIONS[name]) if name in unselective else _CONDITIONS[name] for name in names
    )
    return _NEWEST.where(*conditions).limit(bindparam("limit"))


class _Likely(FunctionElement[bool]):
    """A hint for SQLite, which unlike PostgreSQL keeps no statistics to choose an index by."""

    inherit_cache = True


@compiles(_Likely)
def _compile_likely(element: _Likely, compiler: SQLCompiler, **options: Any) -> str:
    condition = compiler.process(element.clauses, **options)
    return f"likely({condition})" if compiler.dialect.name == "sqlite" else condition
