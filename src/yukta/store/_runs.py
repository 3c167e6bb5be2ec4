"""The table of runs: one row each, rewritten whenever the run as a whole changes."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from msgspec import Struct, structs
from sqlalchemy import (
    ColumnElement,
    Executable,
    FunctionElement,
    bindparam,
    func,
    select,
    text,
    tuple_,
    update,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from yukta.model import UNFINISHED, Status, new_id, read_cursor

from ._database import Database
from ._schema import OPEN_CHILD, OPEN_ROOT, runs

# Why a run is unresolved. Retention keeps one that is in doubt, or aborted.
FAILED = "FAILED"
IN_DOUBT = "IN_DOUBT"

_ID_LENGTH = len(new_id())
_LIKE_SPECIAL = re.compile("[/%_]")

# Building a query costs more than running it, so each is built once.
_CONDITIONS: dict[str, ColumnElement[bool]] = {
    **{
        name: runs.c[name] == bindparam(name)
        for name in ("id", "session_id", "workflow_id", "status", "parent_id")
    },
    "unresolved": runs.c.unresolved.is_not(None),
    "resolved": runs.c.unresolved.is_(None),
    "text": runs.c.id.contains(bindparam("text"), escape="/"),
    "since": runs.c.started_at >= bindparam("since"),
    "until": runs.c.started_at <= bindparam("until"),
    "last_start": runs.c.started_at <= bindparam("last_start"),
    "last_id": tuple_(runs.c.started_at, runs.c.id)
    < tuple_(bindparam("last_start"), bindparam("last_id")),
}
_IS_SHOWN = runs.c.status.is_not(None)
_NEWEST = select(runs).where(_IS_SHOWN).order_by(runs.c.started_at.desc(), runs.c.id.desc())
_ONE = _NEWEST.where(_CONDITIONS["id"])
IS_UNFINISHED = runs.c.status.in_([status.value for status in UNFINISHED])
_NAMED = select(runs).where(runs.c.id.in_(bindparam("ids", expanding=True)))
_BELOW = select(runs).where(
    text(OPEN_CHILD), runs.c.root_id.in_(bindparam("ids", expanding=True)), _IS_SHOWN
)
_KEYED = (
    select(runs)
    .where(runs.c.idempotency_key > bindparam("first"), runs.c.idempotency_key < bindparam("end"))
    .where(_IS_SHOWN)
    .order_by(runs.c.idempotency_key)
)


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
    continued_by: str | None = None
    parent_id: str | None = None
    chain_id: str | None = None
    unresolved: str | None = None
    owner: int | None = None
    wake_at: float | None = None
    abort_reason: str | None = None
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
    parent_id: str | None = None
    unresolved: bool | None = None


class Runs:
    """Saves and finds runs. One that is still PENDING is stored, but hidden."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def save(self, row: RunRow) -> None:
        status = None if row.status is Status.PENDING else row.status.value
        values = structs.astuple(row)
        self._database.change(len(row.detail)).runs[row.id] = (*values[:6], status, *values[7:])

    def resolve_tree(self, root_id: str) -> None:
        """Mark a run and those below it as dealt with."""
        tree = update(runs).where(_CONDITIONS["unresolved"], runs.c.root_id == root_id)
        self._database.submit(tree.values(unresolved=None))

    def discard(self, run_id: str, time: float) -> None:
        """Leave a run that was never shown to retention."""
        self._database.submit(update(runs).where(runs.c.id == run_id).values(ended_at=time))

    def forget_keys(self, run_ids: Collection[str]) -> None:
        keyed = update(runs).where(runs.c.id.in_(run_ids))
        self._database.submit(keyed.values(idempotency_key=None))

    async def count_unresolved(self) -> int:
        query = select(func.count()).where(_CONDITIONS["unresolved"], _IS_SHOWN)
        return int((await self._database.fetch(query))[0][0])

    async def get(self, run_id: str) -> RunRow | None:
        return next(iter(await self._fetch(_ONE, {"id": run_id})), None)

    async def started_with(self, key: str) -> list[RunRow]:
        """The runs whose idempotency key is `key/<place>`, in the order of their places."""
        return await self._fetch(_KEYED, {"first": f"{key}/", "end": f"{key}0"})

    async def trees(self, root_ids: Collection[str]) -> list[RunRow]:
        """These roots, hidden or not, and the unfinished runs below them."""
        given = {"ids": [*root_ids]}
        return await self._fetch(_NAMED, given) + await self._fetch(_BELOW, given)

    async def unfinished(self, wanted: RunFilter, limit: int | None = None) -> list[RunRow]:
        """Newest first."""
        given = _values_of(wanted)
        conditions = (_Likely(_CONDITIONS[name]) for name in given)
        return await self._fetch(_NEWEST.where(IS_UNFINISHED, *conditions).limit(limit), given)

    async def count_unfinished(self, session_id: str | None = None) -> dict[str, int]:
        """By session, for those that have any."""
        query = select(runs.c.session_id, func.count()).where(IS_UNFINISHED)
        if session_id is not None:
            query = query.where(_Likely(runs.c.session_id == session_id))
        query = query.group_by(runs.c.session_id)
        return {row[0]: row[1] for row in await self._database.fetch(query)}

    async def count_parked(self) -> int:
        query = select(func.count()).where(text(OPEN_ROOT), runs.c.owner == 0)
        return int((await self._database.fetch(query))[0][0])

    async def page(self, wanted: RunFilter, limit: int, after: str | None = None) -> list[RunRow]:
        """Newest first, from the one that follows the run whose `cursor` is `after`."""
        given = _values_of(wanted)
        if after is not None:
            started_at, last_id = read_cursor(after)
            given |= {"last_start": started_at, "last_id": last_id}
        query = _page_query(tuple(given), _unselective(wanted))
        return await self._fetch(query, {**given, "limit": limit})

    async def _fetch(self, query: Executable, given: Mapping[str, object]) -> list[RunRow]:
        return as_rows(await self._database.fetch(query, given))


def as_rows(found: Iterable[Sequence[Any]]) -> list[RunRow]:
    rows = [RunRow(**dict(zip(RunRow.__struct_fields__, each, strict=True))) for each in found]
    for row in rows:
        row.status = Status(row.status or Status.PENDING)
    return rows


def _values_of(wanted: RunFilter) -> dict[str, object]:
    """By the names of `_CONDITIONS`."""
    given = {name: value for name, value in structs.asdict(wanted).items() if value is not None}
    if wanted.status is not None:
        given["status"] = str(wanted.status)
    if given.pop("unresolved", None) is not None:
        given["unresolved" if wanted.unresolved else "resolved"] = True
    part = given.pop("text", "").lower()
    if len(part) >= _ID_LENGTH:
        given["id"] = part
    elif part:
        given["text"] = _LIKE_SPECIAL.sub(r"/\g<0>", part)
    return given


def _unselective(wanted: RunFilter) -> tuple[str, ...]:
    """The conditions whose index is the worse choice, given that most runs succeed."""
    if wanted.unresolved or wanted.parent_id:
        return ("status", "session_id", "workflow_id")
    if wanted.status is None:
        return ()
    return ("status",) if wanted.status == Status.SUCCESS else ("session_id", "workflow_id")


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
