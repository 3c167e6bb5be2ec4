"""One message's work in a database. It runs on a thread, and can be aborted from another."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, TypeAlias

from yukta.model import BadInput, CallFailed, InDoubt, Json, JsonObject

from ._statement import Statement
from ._values import as_objects

Values: TypeAlias = Sequence[Json]  # For the markers of a statement, in order.


class Disconnected(CallFailed):
    """The connection was lost, and the database undoes what was not committed."""


class Result(NamedTuple):
    """`columns` is `None` for a statement that gives no rows."""

    columns: Sequence[str] | None
    rows: Sequence[Sequence[object]]
    updated: int


class Connection(Protocol):
    """Its methods block, and raise only Yukta's own errors."""

    def begin(self, statement: Statement, batch: Sequence[Values]) -> None:
        """Learn how to bind these values, and open a transaction if the statement fits in one."""

    def execute(self, values: Values, most_rows: int) -> Result: ...

    def execute_many(self, batch: Iterable[Values]) -> int:
        """How many rows a statement that gives none has changed."""

    def commit(self) -> None: ...

    def interrupt(self) -> None:
        """Called from another thread, to end the statement under way."""


# Lends a connection. Leaving the block by an error undoes its transaction.
Database: TypeAlias = Callable[[], AbstractContextManager[Connection]]


class Transaction:
    """After `abort`, `may_take_effect` is final: it says whether a commit may have begun."""

    def __init__(
        self, database: Database, statement: Statement, batch: Sequence[Values], max_rows: int
    ) -> None:
        self.may_take_effect = False
        self._database, self._statement, self._batch = database, statement, batch
        self._max_rows = max_rows
        self._lock = threading.Lock()
        self._is_aborted = False
        self._connection: Connection | None = None

    def run(self) -> JsonObject:
        with self._database() as connection:
            self._continue_unless_aborted(connection)
            try:
                return self._transact(connection)
            except Disconnected as error:
                if self.may_take_effect:
                    raise InDoubt(f"{error}. The statement may have taken effect") from error
                raise
            finally:
                self._continue_unless_aborted(None)

    def abort(self) -> Connection | None:
        """Start no further statement. Returns the connection to interrupt, which is not reused."""
        with self._lock:
            self._is_aborted = True
            return self._connection

    def _transact(self, connection: Connection) -> JsonObject:
        connection.begin(self._statement, self._batch)
        if not self._statement.fits_transaction:
            self._continue_unless_aborted(connection, to_take_effect=True)
            return self._execute(connection)
        payload = self._execute(connection)
        self._continue_unless_aborted(connection, to_take_effect=True)
        connection.commit()
        return payload

    def _execute(self, connection: Connection) -> JsonObject:
        statement, batch = self._statement, self._until_aborted(connection)
        if statement.only_changes and len(self._batch) > 1:
            return {"updated": connection.execute_many(batch)}
        rows: list[JsonObject] = []
        updated, has_rows = 0, statement.returns_rows and not self._batch
        for values in batch:
            result = connection.execute(values, self._max_rows + 1 - len(rows))
            updated += result.updated
            if result.columns is not None:
                has_rows = True
                rows += as_objects(result.columns, result.rows)
            if len(rows) > self._max_rows:
                raise BadInput(f"The statement gives more than maxRows ({self._max_rows}) rows")
        return {"rows": rows, "count": len(rows)} if has_rows else {"updated": updated}

    def _until_aborted(self, connection: Connection) -> Iterator[Values]:
        for values in self._batch:
            self._continue_unless_aborted(connection)
            yield values

    def _continue_unless_aborted(
        self, connection: Connection | None, to_take_effect: bool = False
    ) -> None:
        with self._lock:
            if self._is_aborted:
                raise CallFailed("The statement was abandoned")
            self._connection = connection
            self.may_take_effect |= to_take_effect
