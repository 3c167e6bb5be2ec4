"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Id = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "owner",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sa.Column("last_commit", sa.BigInteger, nullable=False),
    )
    _create_definitions()
    _create_runs()
    op.create_table(
        "audit",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("time", sa.Double, nullable=False, index=True),
        sa.Column("execution_id", Id, nullable=False, index=True),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "entries",
        sa.Column("session_id", Id, primary_key=True),
        sa.Column("space", Id, primary_key=True),
        sa.Column("key", Id, primary_key=True),
        sa.Column("value", sa.LargeBinary, nullable=False),
        sa.Column("expires_at", sa.Double, index=True),
    )


def _create_definitions() -> None:
    for table, key in [("sessions", "id"), ("definitions", "content_hash")]:
        op.create_table(
            table,
            sa.Column(key, Id, primary_key=True),
            sa.Column("body", sa.LargeBinary, nullable=False),
        )
    op.create_table(
        "versions",
        sa.Column("session_id", Id, primary_key=True),
        sa.Column("workflow_id", Id, primary_key=True),
        sa.Column("id", Id, primary_key=True),
        sa.Column("saved_at", sa.Double, nullable=False),
        sa.Column("content_hash", Id, nullable=False),
        sa.Column("note", sa.LargeBinary),
    )


def _create_runs() -> None:
    keyed = sa.text("idempotency_key IS NOT NULL")
    op.create_table(
        "runs",
        sa.Column("id", Id, primary_key=True),
        sa.Column("session_id", Id, nullable=False),
        sa.Column("workflow_id", Id, nullable=False),
        sa.Column("content_hash", Id, nullable=False),
        sa.Column("root_id", Id, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("status", Id),
        sa.Column("ended_at", sa.Double),
        sa.Column("idempotency_key", Id),
        sa.Column("recovered_by", Id),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("detail", sa.LargeBinary, nullable=False),
        sa.Index("runs_by_time", "started_at"),
        sa.Index("runs_by_session", "session_id", "started_at"),
        sa.Index("runs_by_workflow", "session_id", "workflow_id", "started_at"),
        sa.Index("runs_by_status", "status", "started_at"),
        sa.Index("runs_by_key", "idempotency_key", sqlite_where=keyed, postgresql_where=keyed),
    )
    op.create_table(
        "journal",
        sa.Column("run_id", Id, primary_key=True),
        sa.Column("feed", Id, primary_key=True),
        sa.Column("position", sa.BigInteger, primary_key=True),
        sa.Column("count", sa.Integer, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Column("state", sa.LargeBinary, nullable=False),
    )
