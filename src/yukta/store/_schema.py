"""The tables, the same on SQLite and PostgreSQL.

What users wrote is kept as encoded JSON in binary columns, where key order, large integers and
NUL all survive. Times are seconds since 1970. Every change here needs a migration.
"""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

REVISION = "0002"

metadata = MetaData()

# Ids sort by code point on both databases, whatever the server's locale.
Id = Text().with_variant(Text(collation="C"), "postgresql")
Serial = BigInteger().with_variant(Integer(), "sqlite")


def _index_where(condition: str, name: str, *columns: str) -> Index:
    return Index(name, *columns, sqlite_where=text(condition), postgresql_where=text(condition))


servers = Table(
    "servers",
    metadata,
    Column("epoch", Serial, primary_key=True),
    Column("instance", Id, nullable=False),  # A restored database may give an epoch out again.
    Column("host", Text, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("address", Text),
    Column("url", Text),
    Column("started_at", Double, nullable=False),
    Column("renewed_at", Double, nullable=False),
    Column("last_commit", BigInteger, nullable=False),
    Column("last_notice", BigInteger, nullable=False),
    Column("is_ready", Boolean, nullable=False),
    sqlite_autoincrement=True,
)

notices = Table(
    "notices",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("sender", BigInteger, nullable=False),
    Column("topic", Id, nullable=False),
    Column("subject", Text, nullable=False),
    sqlite_autoincrement=True,
)

locks = Table(
    "locks",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("name", Id, nullable=False, index=True),
    Column("owner", BigInteger, nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    Column("id", Id, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

definitions = Table(
    "definitions",
    metadata,
    Column("content_hash", Id, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

versions = Table(
    "versions",
    metadata,
    Column("session_id", Id, primary_key=True),
    Column("workflow_id", Id, primary_key=True),
    Column("id", Id, primary_key=True),
    Column("saved_at", Double, nullable=False),
    Column("content_hash", Id, nullable=False),
    Column("note", LargeBinary),
)

# SQLite uses a partial index only for a query that repeats its condition.
OPEN_ROOT = "ended_at IS NULL AND parent_id IS NULL"
OPEN_CHILD = "ended_at IS NULL AND parent_id IS NOT NULL"
WANTS_A_SLOT = "stage < 2"

runs = Table(
    "runs",
    metadata,
    Column("id", Id, primary_key=True),
    Column("session_id", Id, nullable=False),
    Column("workflow_id", Id, nullable=False),
    Column("content_hash", Id, nullable=False),
    Column("root_id", Id, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("status", Id),  # Null hides a run while its journal is copied in or cleared out.
    Column("ended_at", Double),
    Column("idempotency_key", Id),
    Column("continued_by", Id),
    Column("parent_id", Id),
    Column("chain_id", Id),  # The first of the runs that its root continues, if it continues any.
    Column("unresolved", Id),
    Column("owner", BigInteger),  # These three are explained in `_ownership.py`.
    Column("wake_at", Double),
    Column("abort_reason", Id),
    Column("size", BigInteger, nullable=False),
    Column("detail", LargeBinary, nullable=False),
    Index("runs_by_time", "started_at"),
    Index("runs_by_session", "session_id", "started_at"),
    Index("runs_by_workflow", "session_id", "workflow_id", "started_at"),
    Index("runs_by_status", "status", "started_at"),
    _index_where("idempotency_key IS NOT NULL", "runs_by_key", "idempotency_key"),
    _index_where("parent_id IS NOT NULL", "runs_by_parent", "parent_id", "started_at"),
    _index_where("unresolved IS NOT NULL", "runs_unresolved", "started_at"),
    _index_where(OPEN_ROOT, "runs_by_owner", "owner", "wake_at"),
    _index_where(OPEN_CHILD, "runs_by_root", "root_id"),
    info={
        "fixed": {
            "session_id",
            "workflow_id",
            "content_hash",
            "root_id",
            "started_at",
            "parent_id",
            "chain_id",
            "owner",
            "wake_at",
            "abort_reason",
        }
    },
)

waits = Table(
    "waits",
    metadata,
    Column("place", Id, primary_key=True),  # Its run's id, a dot, and its order within that run.
    Column("session_id", Id, nullable=False),
    Column("since", Double, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("waits_by_time", "since", "place"),
    Index("waits_by_session", "session_id", "since", "place"),
)

tickets = Table(
    "tickets",
    metadata,
    Column("run_id", Id, nullable=False),
    Column("session_id", Id, nullable=False),
    Column("workflow_id", Id, nullable=False),
    Column("lane", Id),
    Column("lane_limit", BigInteger, nullable=False),
    Column("rank", Double, nullable=False),
    Column("stage", Integer, nullable=False),
    Column("displaced_by", Id),
    Column("arrival", Serial, primary_key=True),
    Index("tickets_by_run", "run_id", unique=True),
    _index_where("lane IS NOT NULL", "tickets_by_lane", "lane", "stage", "rank", "arrival"),
    _index_where(
        WANTS_A_SLOT, "tickets_for_slot", "session_id", "workflow_id", "rank", "stage", "arrival"
    ),
)

ticket_counts = Table(
    "ticket_counts",
    metadata,
    Column("session_id", Id, primary_key=True),
    Column("workflow_id", Id, primary_key=True),
    Column("stage", Integer, primary_key=True),
    Column("count", BigInteger, nullable=False),
)

journal = Table(
    "journal",
    metadata,
    Column("run_id", Id, primary_key=True),
    Column("feed", Id, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("count", Integer, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Column("state", LargeBinary, nullable=False),  # Empty if the feed has none.
)

audit = Table(
    "audit",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("time", Double, nullable=False, index=True),
    Column("execution_id", Id, nullable=False, index=True),
    Column("body", LargeBinary, nullable=False),
)

entries = Table(
    "entries",
    metadata,
    Column("session_id", Id, primary_key=True),  # Empty for those of the whole server.
    Column("space", Id, primary_key=True),
    Column("key", Id, primary_key=True),
    Column("value", LargeBinary, nullable=False),
    Column("expires_at", Double, index=True),
)
