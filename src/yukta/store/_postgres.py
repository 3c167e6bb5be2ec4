"""PostgreSQL.

An advisory lock on the writer's connection keeps a second server out. That lock is lost with the
connection, which the database closes if the owner freezes. So the owner also holds an epoch, which
every commit checks: once another server has taken over, this one can commit nothing. The same row
counts commits, which tells a commit whose answer was lost from one that never happened, and shows
if the database has gone back in time.
"""

import logging
import time
from collections.abc import Callable

from psycopg import ProgrammingError, pq
from psycopg.conninfo import make_conninfo
from sqlalchemy import (
    Connection,
    bindparam,
    create_engine,
    delete,
    func,
    insert,
    make_url,
    select,
    text,
    update,
)
from sqlalchemy.exc import ArgumentError, DBAPIError

from yukta.model import Unavailable

from ._backend import Backend, Owned, Unreachable, this_process
from ._identity import record_location
from ._schema import owner, runs
from ._upgrade import stored_revision, upgrade

_LOCK = 0x79756B7461  # "yukta"
_LOCK_NOT_AVAILABLE = "55P03"
_INSUFFICIENT_PRIVILEGE = "42501"
_LEASE = 10
_LONGEST_SENDING = 3 * _LEASE  # Of one statement, which may be large and on a slow link.
_OWNERS_HEAD_START = 5.0  # After an outage, for the owner to retake the lock before a standby can.
# Both ends notice a vanished peer within about 15 s, which also frees a dead owner's lock.
_CLIENT_OPTIONS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
_SERVER_OPTIONS = f"""
    SET tcp_keepalives_idle = 5;
    SET tcp_keepalives_interval = 3;
    SET tcp_keepalives_count = 3;
    SET idle_session_timeout = '{_LEASE}s';
    SET idle_in_transaction_session_timeout = '{_LEASE}s';
    SET synchronous_commit = on;
    SET LOCAL lock_timeout = '1s';
"""
# The idle timeouts do not run while the database waits for the rest of a statement.
_EVICT_STALLED_OWNER = text(f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND datname = current_database()
    AND (classid, objid, objsubid) = ({_LOCK >> 32}, {_LOCK % 2**32}, 1)
    AND wait_event = 'ClientRead' AND state_change < now() - make_interval(secs => :seconds)
""")
_MAY_ASK_CLUSTER = text("SELECT has_function_privilege('pg_control_system()', 'EXECUTE')")
_CLUSTER = text("SELECT system_identifier FROM pg_control_system()")
_DATABASE_AND_TABLE = text(
    "SELECT oid, 'owner'::regclass::oid FROM pg_database WHERE datname = current_database()"
)
_COUNT_COMMIT = update(owner).where(
    owner.c.epoch == bindparam("own_epoch"), owner.c.last_commit == bindparam("previous")
)

log = logging.getLogger("yukta.store")


class Postgres(Backend):
    """A store in a database that may be on another machine."""

    lease = _LEASE

    def __init__(self, url: str) -> None:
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
        self._writer: Connection | None = None
        self._epoch = 0
        self._no_takeover_before = 0.0
        self._may_evict = True

    def open(self) -> None:
        was_down = self._is_down()  # Asked first, since it may be up just after a failure.
        try:
            connection = self._writer = self.engine.connect()
            self._lock_or_refuse(connection)
            self._claim(connection)
        except DBAPIError as error:
            self._disconnect()
            kind = Unreachable if was_down or error.connection_invalidated else Unavailable
            raise kind(f"Cannot open the database: {error.orig}") from error

    def take_over(self) -> bool:
        try:
            connection = self._writer = self._writer or self.engine.connect()
            with connection.begin():
                is_free = time.monotonic() > self._no_takeover_before and connection.scalar(
                    select(func.pg_try_advisory_lock(_LOCK))
                )
            if is_free:
                _lock(connection)
                self._claim(connection)
            elif self._may_evict:
                self._evict_stalled_owner(connection)
        except DBAPIError:
            self._disconnect()
            self._no_takeover_before = time.monotonic() + _OWNERS_HEAD_START
            raise
        return bool(is_free)

    def close(self) -> None:
        self._disconnect()
        self.engine.dispose()

    def commit(self, number: int, write: Callable[[Connection], None]) -> None:
        try:
            connection = self._writer or self._reconnect()
            with connection.begin():
                claim = {"own_epoch": self._epoch, "previous": number - 1, "last_commit": number}
                if connection.execute(_COUNT_COMMIT, claim).rowcount:
                    write(connection)
                elif self._last_commit(connection) < number:
                    raise Unavailable(
                        "The database has lost commits, as after a restore or a failover, so this "
                        "server must stop. Start it again to go on from what is stored."
                    )
        except DBAPIError:
            self._disconnect()
            raise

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

    def _evict_stalled_owner(self, connection: Connection) -> None:
        try:
            with connection.begin():
                connection.execute(_EVICT_STALLED_OWNER, {"seconds": _LONGEST_SENDING})
        except DBAPIError as error:
            if _sqlstate(error) != _INSUFFICIENT_PRIVILEGE:
                raise
            self._may_evict = False
            log.warning("A leader that froze amid a statement cannot be ousted: %s", error.orig)

    def _claim(self, connection: Connection) -> None:
        with connection.begin():
            upgrade(connection)
            record_location(connection, _location(connection))
            self._epoch = (connection.scalar(delete(owner).returning(owner.c.epoch)) or 0) + 1
            claim = insert(owner).values(name=this_process(), epoch=self._epoch, last_commit=0)
            connection.execute(claim)

    def _lock_or_refuse(self, connection: Connection) -> None:
        try:
            _lock(connection)
        except DBAPIError as error:
            if _sqlstate(error) != _LOCK_NOT_AVAILABLE:
                raise
            with connection.begin():
                has_tables = stored_revision(connection) is not None
                holder = connection.scalar(select(owner.c.name)) if has_tables else "another server"
            raise Owned(f"The database is in use by {holder}") from None

    def _reconnect(self) -> Connection:
        connection = self._writer = self.engine.connect()
        with connection.begin():
            self._last_commit(connection)  # Fails now if another server has taken over.
        _lock(connection)
        return connection

    def _last_commit(self, connection: Connection) -> int:
        """The number of our last stored commit. Raises `Unavailable` after a takeover."""
        name, epoch, last_commit = connection.execute(select(owner)).one()
        if epoch != self._epoch:
            raise Unavailable(f"The database was taken over by {name}, so this server must stop.")
        return int(last_commit)

    def _disconnect(self) -> None:
        if self._writer is not None:
            self._writer.invalidate()  # Back in the pool, it would keep the lock.
            self._writer.close()
            self._writer = None


def _sqlstate(error: DBAPIError) -> str | None:
    return getattr(error.orig, "sqlstate", None)


def _location(connection: Connection) -> str:
    """The cluster, database and table: the same on a physical replica, and new after a restore."""
    cluster = connection.scalar(_CLUSTER) if connection.scalar(_MAY_ASK_CLUSTER) else None
    database, table = connection.execute(_DATABASE_AND_TABLE).one()
    return f"{cluster}/{database}/{table}"


def _lock(connection: Connection) -> None:
    with connection.begin():
        connection.execute(text(_SERVER_OPTIONS))
        connection.execute(select(func.pg_advisory_lock(_LOCK)))
