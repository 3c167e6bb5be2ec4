"""SQLite for SQL_QUERY. A connection costs so little that each transaction has its own."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import unquote

from yukta.model import BadInput, CallFailed

from ..files import confine
from ._sqlite_binding import Binding, decode
from ._statement import Statement
from ._transaction import Connection, Result, Values

_IN_MEMORY = ":memory:"
_LONGEST_LOCK_WAIT = 86_400
# These reach every connection of the process, the store's among them.
_GLOBAL_PRAGMAS = ("hard_heap_limit", "soft_heap_limit", "temp_store_directory")


@contextmanager
def connect(url: str, folder: Path, data_dir: Path, timeout: float) -> Iterator[Connection]:
    path = _locate(url, folder, data_dir)
    try:
        wait = min(timeout, _LONGEST_LOCK_WAIT)
        with closing(sqlite3.connect(path, timeout=wait, isolation_level=None)) as connection:
            connection.execute("PRAGMA foreign_keys = ON")
            connection.create_function("decode", 2, decode, deterministic=True)
            connection.set_authorizer(_authorize)
            yield _Connection(connection)
    except (sqlite3.IntegrityError, sqlite3.DataError, OverflowError) as error:
        raise BadInput(f"SQLite refused the data: {error}") from error
    except sqlite3.Error as error:
        advice = "; write `IN (?)` for a list" if str(error).lower().endswith(": any") else ""
        raise CallFailed(f"SQLite ({path}): {error}{advice}") from error


def _locate(url: str, folder: Path, data_dir: Path) -> str:
    written = url.removeprefix("sqlite:")
    # Message data is percent-encoded, and may name a file but not a way to one.
    if written.startswith("//") != written.startswith("///") or "?" in url or "%2F" in url:
        raise BadInput("A SQLite url is sqlite:///relative/file or sqlite:////absolute/file")
    path = unquote(written.removeprefix("///"))
    if path == _IN_MEMORY:
        return path
    return str(confine(Path("/"), str((folder / path).absolute()), data_dir))


def _authorize(action: int, subject: str | None, *_: object) -> int:
    # VACUUM attaches a file with no name. Any other might be in Yukta's own folder.
    opens_file = action == sqlite3.SQLITE_ATTACH and subject != ""
    is_global = action == sqlite3.SQLITE_PRAGMA and str(subject).lower() in _GLOBAL_PRAGMAS
    return sqlite3.SQLITE_DENY if opens_file or is_global else sqlite3.SQLITE_OK


class _Connection:
    _binding: Binding

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._is_interrupted = False
        # Unlike `sqlite3.Connection.interrupt`, this also ends a statement that is about to begin.
        connection.set_progress_handler(lambda: self._is_interrupted, 1_000_000)

    def begin(self, statement: Statement, batch: Sequence[Values]) -> None:
        # Outside the transaction: one that has read cannot wait its turn to write.
        self._binding = Binding(self._connection, statement)
        if statement.fits_transaction:
            self._connection.execute("BEGIN")

    def execute(self, values: Values, most_rows: int) -> Result:
        with closing(self._connection.execute(*self._binding.bind(values))) as cursor:
            if cursor.description is not None:
                columns = [column[0] for column in cursor.description]
                return Result(columns, cursor.fetchmany(min(most_rows, 2**31 - 1)), 0)
            # `rowcount` misses a change that begins with WITH.
            return Result(None, (), cursor.execute("SELECT changes()").fetchone()[0])

    def execute_many(self, batch: Iterable[Values]) -> int:
        execute, bind = self._connection.execute, self._binding.bind
        return sum(execute(*bind(values)).rowcount for values in batch)

    def commit(self) -> None:
        self._connection.commit()

    def interrupt(self) -> None:
        self._is_interrupted = True
