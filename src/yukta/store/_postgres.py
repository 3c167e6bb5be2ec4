"""PostgreSQL, which any number of servers share.

Nothing here outlasts a transaction, neither a lock nor a setting, so a pooler may hand each one
another connection. A frozen server's transaction is rolled back soon, as it may hold up the others.
"""

import logging
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg import ProgrammingError, pq
from psycopg.conninfo import make_conninfo
from sqlalchemy import (
    Connection,
    create_engine,
    event,
    func,
    literal_column,
    make_url,
    select,
    text,
)
from sqlalchemy.exc import ArgumentError, DBAPIError

from yukta.model import Unavailable

from ._backend import Backend, Unreachable
from ._identity import record_location
from ._schema import REVISION, runs
from ._upgrade import stored_revision, upgrade

_SOLE_OWNERS_LOCK = 0x79756B7461  # "yukta". A server of format 0001 holds it for all its life.
_DECISIONS_LOCK = _SOLE_OWNERS_LOCK + 1
_INSUFFICIENT_PRIVILEGE = "42501"
# A vanished database is noticed within about 15 s.
_CLIENT_OPTIONS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
# The idle timeout does not run while the database waits for the rest of a statement.
_END_STALLED = text("""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE relation = 'servers'::regclass AND mode = 'RowExclusiveLock'
    AND datname = current_database() AND wait_event IN ('ClientRead', 'ClientWrite')
    AND state_change < now() - make_interval(secs => :seconds)
""")
_MAY_ASK_CLUSTER = text("SELECT has_function_privilege('pg_control_system()', 'EXECUTE')")
_CLUSTER = text("SELECT system_identifier FROM pg_control_system()")
_DATABASE_AND_TABLE = text(
    "SELECT oid, 'runs'::regclass::oid FROM pg_database WHERE datname = current_database()"
)

log = logging.getLogger("yukta.store")


class Postgres(Backend):
    """A store in a database that may be on another machine."""

    is_shared = True

    def __init__(self, url: str, lease: float) -> None:
        try:
            address = make_url(url.removeprefix("jdbc:"))
        except (ArgumentError, ValueError):
            address = None
        if address is None or address.get_backend_name() not in ("postgres", "postgresql"):
            raise Unavailable("yukta.database-url must look like postgresql://user@host:5432/name")
        self._options = {k: v for k, v in _CLIENT_OPTIONS.items() if k not in address.query}
        self.engine = create_engine(
            address.set(drivername="postgresql+psycopg"),
            connect_args=self._options,
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", _prepare_only_if_direct)
        patience = round(250 * lease)
        self.commit_options = (
            literal_column(
                f"set_config('idle_in_transaction_session_timeout', '{patience}', true)"
            ),
            literal_column("set_config('synchronous_commit', 'on', true)"),
        )
        self._lock = select(*self.commit_options, func.pg_advisory_xact_lock(_DECISIONS_LOCK))
        self._lease = lease
        self._writer: Connection | None = None
        self._may_end_others = True

    def open(self) -> None:
        was_down = self._is_down()  # Asked first, since it may be up just after a failure.
        try:
            self.commit(0, _upgrade)
        except DBAPIError as error:
            kind = Unreachable if was_down or error.connection_invalidated else Unavailable
            raise kind(f"Cannot open the database: {error.orig}") from error

    def close(self) -> None:
        self._disconnect()
        self.engine.dispose()

    def commit(self, number: int, write: Callable[[Connection], None]) -> None:
        try:
            connection = self._writer = self._writer or self.engine.connect()
            with connection.begin():
                write(connection)
        except DBAPIError:
            self._disconnect()
            raise

    def exclude_others(self, connection: Connection) -> None:
        connection.execute(self._lock)

    def end_stalled_commits(self) -> None:
        try:
            if self._may_end_others:
                with self.engine.begin() as connection:
                    connection.execute(_END_STALLED, {"seconds": self._lease})
        except DBAPIError as error:
            if getattr(error.orig, "sqlstate", None) != _INSUFFICIENT_PRIVILEGE:
                raise
            self._may_end_others = False
            log.warning("A server that froze amid a statement cannot be removed: %s", error.orig)

    def used_bytes(self) -> int:
        # The files' size would not do: it does not fall when rows are deleted.
        with self.engine.connect() as connection:
            return int(connection.scalar(select(func.sum(runs.c.size))) or 0)

    def reclaim(self) -> bool:
        """Autovacuum does it, without holding up the writer."""
        return False

    def _is_down(self) -> bool:
        """A failed connection has no error code to tell this from a wrong password or name."""
        _, given = self.engine.dialect.create_connect_args(self.engine.url)
        given.pop("context", None)  # The driver's own, which is no part of an address.
        try:
            address = make_conninfo("", **given, **self._options)
        except ProgrammingError:
            return False  # Connecting will name the fault.
        return pq.PGconn.ping(address.encode()) in (pq.Ping.NO_RESPONSE, pq.Ping.REJECT)

    def _disconnect(self) -> None:
        if self._writer is not None:
            self._writer.invalidate()
            self._writer.close()
            self._writer = None


def _prepare_only_if_direct(connection: psycopg.Connection[Any], _: object) -> None:
    """A prepared statement is lost with its session, and a pooler makes up its process ids."""
    [(pid,)] = connection.execute("SELECT pg_backend_pid()", prepare=False)
    if pid != connection.info.backend_pid:
        connection.prepare_threshold = None
    connection.rollback()


def _upgrade(connection: Connection) -> None:
    connection.execute(select(func.pg_advisory_xact_lock(_DECISIONS_LOCK)))
    if (revision := stored_revision(connection)) != REVISION and not connection.scalar(
        select(func.pg_try_advisory_xact_lock(_SOLE_OWNERS_LOCK))
    ):
        holder = revision and connection.scalar(text("SELECT name FROM owner"))
        raise Unavailable(
            f"The database is in use by {holder or 'a server'}, which runs an older Yukta. Stop "
            "that one and its standby, and then start this one."
        )
    upgrade(connection)
    record_location(connection, _location(connection))


def _location(connection: Connection) -> str:
    """The cluster, database and table: the same on a physical replica, and new after a restore."""
    cluster = connection.scalar(_CLUSTER) if connection.scalar(_MAY_ASK_CLUSTER) else None
    database, table = connection.execute(_DATABASE_AND_TABLE).one()
    return f"{cluster}/{database}/{table}"
