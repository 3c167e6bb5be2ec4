"""PostgreSQL for SQL_QUERY. psycopg is slow to import, so this module waits for its first use."""

import math
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict, make_conninfo

from yukta.model import BadInput, CallFailed

from .._hosts import require_allowed, require_safe
from ._idle_connections import IdleConnections
from ._postgres_binding import Binding, UntypedMarker
from ._postgres_types import register_types
from ._statement import Statement
from ._transaction import Connection, Disconnected, Result, Values

_SECONDS_TO_CANCEL = 2.0
_LONGEST_TIMEOUT_MS = 2**31 - 1
_ROWS_PER_FETCH = 256 if psycopg.capabilities.has_stream_chunked() else 1
_SYNTAX_OR_ACCESS = "42"  # A class of SQLSTATE.
_LOCAL_SOCKET = ("/", "@")
_UNCHECKED_ROUTES = ("hostaddr", "service")  # Each leads elsewhere than the url's host says.
# Asked of the database itself, since many urls lead to the same one.
_IS_A_STORE = """
    SELECT 1 FROM pg_catalog.pg_class c JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid
    WHERE c.relname IN ('servers', 'owner') AND a.attname = 'last_commit'
"""


@contextmanager
def connect(
    url: str,
    credentials: dict[str, str],
    allowed: Collection[str],
    idle: IdleConnections,
    timeout: float,
) -> Iterator[Connection]:
    address = _address(url, credentials, allowed)
    with _translating(None):
        connection = _reused(idle, address) or _opened(address, timeout)
    try:
        yield _Connection(connection, timeout)
    except BaseException:
        connection.close()
        raise
    idle.put(address, connection)


def _address(url: str, credentials: dict[str, str], allowed: Collection[str]) -> str:
    try:
        given = conninfo_to_dict(url)
    except psycopg.Error:  # Its text quotes the URL, password and all.
        raise BadInput("The url is not of the form postgresql://host:5432/name") from None
    for key in given.keys() & _UNCHECKED_ROUTES:
        raise BadInput(f"The url may not set {key}; name the host instead")
    for host in str(given.get("host", "")).split(","):
        if not host:
            raise BadInput("The url names no host; a local socket is ?host=/its/folder")
        require_allowed(host, allowed)
    # Left open, a password would be looked for in the server's own environment and files.
    fields: dict[str, Any] = {"password": "", **given, **credentials}
    return make_conninfo(**fields | {"passfile": os.path.join(os.devnull, "none")})  # noqa: PTH118


def _opened(address: str, timeout: float) -> psycopg.Connection[Any]:
    connection = _dialled(address, timeout)
    with ExitStack() as on_failure:
        on_failure.callback(connection.close)
        if connection.execute(_IS_A_STORE).fetchone():
            raise CallFailed("The url leads to a Yukta store, which is refused", retryable=False)
        on_failure.pop_all()
    register_types(connection)
    return connection


def _dialled(address: str, timeout: float) -> psycopg.Connection[Any]:
    """Each attempt has its name resolved, so the address that is checked is the one dialled."""
    attempts: list[dict[str, Any]] = conninfo_attempts(conninfo_to_dict(address))
    for attempt in attempts:
        if not (host := attempt["host"]).startswith(_LOCAL_SOCKET):
            require_safe(host, [attempt.get("hostaddr", host)])
    dial = partial(
        psycopg.connect,
        autocommit=True,
        prepare_threshold=None,
        cursor_factory=psycopg.RawCursor,
        connect_timeout=math.ceil(timeout) + 1,
        client_encoding="UTF8",
        fallback_application_name="yukta",
    )
    for attempt in attempts[:-1]:
        with suppress(psycopg.OperationalError):
            return dial(make_conninfo(**attempt))
    return dial(make_conninfo(**attempts[-1]))


def _reused(idle: IdleConnections, address: str) -> psycopg.Connection[Any] | None:
    while connection := idle.take(address):
        with suppress(psycopg.Error):
            connection.execute("DISCARD ALL")  # Which also shows that it is still alive.
            return connection  # type: ignore[no-any-return]
        connection.close()
    return None


@contextmanager
def _translating(connection: psycopg.Connection[Any] | None) -> Iterator[None]:
    try:
        yield
    except (psycopg.IntegrityError, psycopg.DataError) as error:
        raise BadInput(f"PostgreSQL refused the data: {error}") from error
    except psycopg.Error as error:
        if connection is not None and connection.broken:
            raise Disconnected(f"The connection to PostgreSQL was lost: {error}") from error
        is_permanent = (error.sqlstate or "").startswith(_SYNTAX_OR_ACCESS)
        raise CallFailed(f"PostgreSQL: {error}", retryable=not is_permanent) from error


class _Connection:
    _statement: Statement
    _binding: Binding

    def __init__(self, connection: psycopg.Connection[Any], timeout: float) -> None:
        self._connection = connection
        # Later than the node's own limit: it is for a statement whose server has been killed.
        self._limit_ms = min(math.ceil(timeout + 1) * 1000, _LONGEST_TIMEOUT_MS)

    def begin(self, statement: Statement, batch: Sequence[Values]) -> None:
        self._statement, self._binding = statement, Binding(statement, batch)
        with _translating(self._connection):
            while statement.fits_transaction:
                self._connection.execute(
                    f"BEGIN; SET LOCAL statement_timeout = {self._limit_ms}; "
                    "SET LOCAL intervalstyle = iso_8601"
                )
                try:
                    self._binding.learn_types(self._connection)
                    return
                except UntypedMarker as untyped:
                    self._binding.declare_text(untyped.place)
                    self._connection.rollback()

    def execute(self, values: Values, most_rows: int) -> Result:
        sql, parameters = self._binding.sql, self._binding.bind(values)
        with _translating(self._connection), self._connection.cursor() as cursor:
            if self._statement.is_query:
                return _stream(cursor, sql, parameters, most_rows)
            cursor.execute(sql, parameters)
            if cursor.description is None:
                return Result(None, (), max(0, cursor.rowcount))
            return Result(_columns(cursor), list(islice(cursor, most_rows)), 0)

    def execute_many(self, batch: Iterable[Values]) -> int:
        with _translating(self._connection), self._connection.cursor() as cursor:
            cursor.executemany(self._binding.sql, map(self._binding.bind, batch))
            return cursor.rowcount

    def commit(self) -> None:
        with _translating(self._connection):
            self._connection.commit()

    def interrupt(self) -> None:
        with suppress(psycopg.Error):
            self._connection.cancel_safe(timeout=_SECONDS_TO_CANCEL)


def _stream(
    cursor: psycopg.Cursor[Any], sql: str, parameters: list[object], most_rows: int
) -> Result:
    """A plain `execute` would hold the whole of a huge result in memory before counting it."""
    stream: Any = cursor.stream(sql, parameters, size=_ROWS_PER_FETCH)
    with closing(stream):
        first = list(islice(stream, 1))
        return Result(_columns(cursor), [*first, *islice(stream, most_rows - 1)], 0)


def _columns(cursor: psycopg.Cursor[Any]) -> list[str]:
    return [column.name for column in cursor.description or ()]
