"""Link each run to the one that continues it and to its parent, and mark the unresolved ones."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_ROWS_AT_ONCE = 2000
_TEXT_COLUMNS = ("id", "root_id", "status", "idempotency_key", "continued_by")
_NEW_COLUMNS = ("parent_id", "chain_id", "unresolved")

runs = sa.table(
    "runs",
    *(sa.column(name, Id) for name in (*_TEXT_COLUMNS, *_NEW_COLUMNS)),
    sa.column("started_at", sa.Double),
    sa.column("detail", sa.LargeBinary),
)


class _Successor(NamedTuple):
    started_at: float
    id: str


def upgrade() -> None:
    op.alter_column("runs", "recovered_by", new_column_name="continued_by")
    for name in _NEW_COLUMNS:
        op.add_column("runs", sa.Column(name, Id))
    successors = _read_details()
    for name, column, columns in [
        ("runs_by_parent", "parent_id", ["parent_id", "started_at"]),
        ("runs_unresolved", "unresolved", ["started_at"]),
    ]:
        is_set = sa.text(f"{column} IS NOT NULL")
        op.create_index(name, "runs", columns, sqlite_where=is_set, postgresql_where=is_set)
    _link_chains(successors)
    _mark_parents()


def _read_details() -> dict[str, list[_Successor]]:
    """Fill the new columns from each run's detail, and find the runs that continue another."""
    successors = defaultdict(list)
    for rows in _in_pieces(runs.c.status.is_not(None)):
        changes = []
        for row in rows:
            detail = _decoded(row.detail)
            if earlier := detail.get("continued_from"):
                successors[earlier].append(_Successor(row.started_at, row.id))
            unresolved = None
            if detail.get("in_doubt") or row.status == "ABORTED":
                unresolved = "IN_DOUBT"
            elif row.status in ("FAILURE", "ERROR", "TIMED_OUT"):
                unresolved = "FAILED"
            if unresolved or "parent_id" in detail:
                changes.append(
                    {"run": row.id, "parent_id": detail.get("parent_id"), "unresolved": unresolved}
                )
        _update(changes)
    return successors


def _link_chains(successors: dict[str, list[_Successor]]) -> None:
    """A run could be continued more than once. All that came of it now form one line, by time."""
    # An aborted child named its root's successor, which did not continue the child itself.
    _execute(runs.update().where(runs.c.id != runs.c.root_id).values(continued_by=None))
    continuing = {each.id for later in successors.values() for each in later}
    for first in successors.keys() - continuing:
        found = list(successors[first])
        for each in found:
            found += successors.get(each.id, [])
        line = [first, *(each.id for each in sorted(found))]
        _update([{"run": a, "continued_by": b} for a, b in pairwise(line)])
        of_first = sa.select(runs.c.root_id, runs.c.idempotency_key).where(runs.c.id == first)
        root_id, key = next(map(tuple, _execute(of_first).all()), (first, None))
        _update(
            [{"run": first, "idempotency_key": None}, {"run": line[-1], "idempotency_key": key}]
        )
        if root_id == first:
            _update([{"run": later, "chain_id": first} for later in line[1:]])
    root = runs.alias("root")
    of_root = root.c.id == runs.c.root_id
    chain = sa.select(root.c.chain_id).where(of_root).scalar_subquery()
    _execute(runs.update().where(runs.c.parent_id.is_not(None)).values(chain_id=chain))
    is_continued = runs.c.continued_by.is_not(None) | sa.exists().where(
        of_root, root.c.continued_by.is_not(None)
    )
    _execute(
        runs.update().where(runs.c.unresolved.is_not(None), is_continued).values(unresolved=None)
    )


def _mark_parents() -> None:
    child = runs.alias("child")
    for rows in _in_pieces(sa.exists().where(child.c.parent_id == runs.c.id)):
        _update(
            [
                {"run": row.id, "detail": row.detail[:-1] + b',"has_children":true}'}
                for row in rows
                if _decoded(row.detail)
            ]
        )


def _decoded(detail: bytes) -> dict[str, Any]:
    """A run that is damaged is left as it is, and must not keep the store from opening."""
    try:
        return dict(json.loads(detail))
    except (ValueError, TypeError):
        return {}


def _in_pieces(condition: sa.ColumnElement[bool]) -> Iterator[Any]:
    query = sa.select(runs).where(condition).order_by(runs.c.id).limit(_ROWS_AT_ONCE)
    last = ""
    while rows := _execute(query.where(runs.c.id > last)).all():
        yield rows
        last = rows[-1].id


def _update(changes: list[dict[str, Any]]) -> None:
    if changes:
        op.get_bind().execute(runs.update().where(runs.c.id == sa.bindparam("run")), changes)


def _execute(statement: sa.Executable) -> sa.CursorResult[Any]:
    return op.get_bind().execute(statement)
