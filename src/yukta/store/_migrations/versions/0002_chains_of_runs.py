"""Link runs into chains and trees, and let several servers share the unfinished ones."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_ROWS_AT_ONCE = 2000
_TEXT_COLUMNS = (
    *("id", "session_id", "workflow_id", "content_hash"),
    *("root_id", "status", "idempotency_key", "continued_by"),
)
_NEW_COLUMNS = ("parent_id", "chain_id", "unresolved", "abort_reason")
_FOR_SLOT, _ACTIVE, _FOR_KEY = 1, 2, 4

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
    op.add_column("runs", sa.Column("owner", sa.BigInteger))
    op.add_column("runs", sa.Column("wake_at", sa.Double))
    successors = _read_details()
    op.execute("UPDATE runs SET owner = 0, wake_at = 0 WHERE ended_at IS NULL")
    for condition, name, *columns in [
        ("parent_id IS NOT NULL", "runs_by_parent", "parent_id", "started_at"),
        ("unresolved IS NOT NULL", "runs_unresolved", "started_at"),
        ("ended_at IS NULL AND parent_id IS NULL", "runs_by_owner", "owner", "wake_at"),
        ("ended_at IS NULL AND parent_id IS NOT NULL", "runs_by_root", "root_id"),
    ]:
        _index_where(condition, name, "runs", columns)
    _link_chains(successors)
    _mark_parents()
    _create_servers()
    _create_waits()
    _issue_tickets(_create_tickets())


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


def _create_servers() -> None:
    op.drop_table("owner")
    op.create_table(
        "servers",
        sa.Column("epoch", Serial, primary_key=True),
        sa.Column("instance", Id, nullable=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("pid", sa.Integer, nullable=False),
        sa.Column("address", sa.Text),
        sa.Column("url", sa.Text),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("renewed_at", sa.Double, nullable=False),
        sa.Column("last_commit", sa.BigInteger, nullable=False),
        sa.Column("last_notice", sa.BigInteger, nullable=False),
        sa.Column("is_ready", sa.Boolean, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "notices",
        sa.Column("id", Serial, primary_key=True),
        sa.Column("sender", sa.BigInteger, nullable=False),
        sa.Column("topic", Id, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "locks",
        sa.Column("id", Serial, primary_key=True),
        sa.Column("name", Id, nullable=False, index=True),
        sa.Column("owner", sa.BigInteger, nullable=False),
    )


def _create_waits() -> None:
    """Every unfinished run is due, and lists its waits as it is loaded."""
    op.create_table(
        "waits",
        sa.Column("place", Id, primary_key=True),
        sa.Column("session_id", Id, nullable=False),
        sa.Column("since", sa.Double, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Index("waits_by_time", "since", "place"),
        sa.Index("waits_by_session", "session_id", "since", "place"),
    )


def _create_tickets() -> sa.Table:
    op.create_table(
        "ticket_counts",
        sa.Column("session_id", Id, primary_key=True),
        sa.Column("workflow_id", Id, primary_key=True),
        sa.Column("stage", sa.Integer, primary_key=True),
        sa.Column("count", sa.BigInteger, nullable=False),
    )
    tickets = op.create_table(
        "tickets",
        sa.Column("run_id", Id, nullable=False),
        sa.Column("session_id", Id, nullable=False),
        sa.Column("workflow_id", Id, nullable=False),
        sa.Column("lane", Id),
        sa.Column("lane_limit", sa.BigInteger, nullable=False),
        sa.Column("rank", sa.Double, nullable=False),
        sa.Column("stage", sa.Integer, nullable=False),
        sa.Column("displaced_by", Id),
        sa.Column("arrival", Serial, primary_key=True),
        sa.Index("tickets_by_run", "run_id", unique=True),
    )
    by_lane = ["lane", "stage", "rank", "arrival"]
    _index_where("lane IS NOT NULL", "tickets_by_lane", "tickets", by_lane)
    for_slot = ["session_id", "workflow_id", "rank", "stage", "arrival"]
    _index_where("stage < 2", "tickets_for_slot", "tickets", for_slot)
    return tickets


def _issue_tickets(tickets: sa.Table) -> None:
    """A running run keeps its slot and its key, and a queued one its place."""
    limits, holders = _concurrency_limits(), Counter[str]()
    for status in ("RUNNING", "QUEUED"):
        for rows in _in_pieces((runs.c.status == status) & (runs.c.id == runs.c.root_id)):
            issued = []
            for row in rows:
                detail, limit = _decoded(row.detail), limits.get(row.content_hash, 0)
                lane = f"{row.session_id}/{row.workflow_id}/{detail.get('concurrency_key', '')}"
                is_behind = status == "QUEUED" and 0 < limit <= holders[lane]
                holders[lane] += not is_behind
                stage = _ACTIVE if status == "RUNNING" else _FOR_KEY if is_behind else _FOR_SLOT
                issued.append(
                    {
                        "run_id": row.id,
                        "session_id": row.session_id,
                        "workflow_id": row.workflow_id,
                        "lane": lane if limit else None,
                        "lane_limit": limit,
                        "rank": -detail.get("priority", 0),
                        "stage": stage,
                    }
                )
            op.get_bind().execute(tickets.insert(), issued)
    op.execute(
        "INSERT INTO ticket_counts SELECT session_id, workflow_id, stage, count(*) FROM tickets "
        "GROUP BY session_id, workflow_id, stage"
    )


def _concurrency_limits() -> dict[str, int]:
    """By content hash. One that is not a plain number is taken for 1, which breaks no limit."""
    used = "SELECT content_hash FROM runs WHERE ended_at IS NULL"
    query = sa.text(f"SELECT content_hash, body FROM definitions WHERE content_hash IN ({used})")
    caps = {row.content_hash: _decoded(row.body).get("concurrency") for row in _execute(query)}
    written = {key: str(cap.get("limit")) for key, cap in caps.items() if cap}
    return {key: int(limit) if limit.isdecimal() else 1 for key, limit in written.items()}


def _index_where(condition: str, name: str, table: str, columns: list[str]) -> None:
    where = sa.text(condition)
    op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)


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
