"""The tables, the same on SQLite and PostgreSQL.

What users wrote is kept as encoded JSON in binary columns, where key order, large integers and
NUL all survive. Times are seconds since 1970. Every change here needs a migration.
"""

from sqlalchemy import (
    BigInteger,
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

owner = Table(
    "owner",
    metadata,
    Column("name", Text, nullable=False),
    Column("epoch", BigInteger, nullable=False),
    Column("last_commit", BigInteger, nullable=False),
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


def _index_where_set(name: str, column: str, *others: str) -> Index:
    is_set = text(f"{column} IS NOT NULL")
    return Index(name, column, *others, sqlite_where=is_set, postgresql_where=is_set)


_UNRESOLVED = text("unresolved IS NOT NULL")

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
    Column("size", BigInteger, nullable=False),
    Column("detail", LargeBinary, nullable=False),
    Index("runs_by_time", "started_at"),
    Index("runs_by_session", "session_id", "started_at"),
    Index("runs_by_workflow", "session_id", "workflow_id", "started_at"),
    Index("runs_by_status", "status", "started_at"),
    _index_where_set("runs_by_key", "idempotency_key"),
    _index_where_set("runs_by_parent", "parent_id", "started_at"),
    Index("runs_unresolved", "started_at", sqlite_where=_UNRESOLVED, postgresql_where=_UNRESOLVED),
    info={
        "fixed": {
            "session_id",
            "workflow_id",
            "content_hash",
            "root_id",
            "started_at",
            "parent_id",
            "chain_id",
        }
    },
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
