"""SQLite for SQL_QUERY. A connection costs so little that each job has its own."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import unquote

from yukta.model import BadInput, CallFailed, Json, as_text

from ..files import confine
from ._job import Connection, Result, Values
from ._statement import Statement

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
            connection.set_authorizer(_authorize)
            yield _Connection(connection)
    except (sqlite3.IntegrityError, sqlite3.DataError, OverflowError) as error:
        raise BadInput(f"SQLite refused the data: {error}") from error
    except sqlite3.Error as error:
        raise CallFailed(f"SQLite ({path}): {error}") from error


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
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._is_interrupted = False
        # Unlike `sqlite3.Connection.interrupt`, this also ends a statement that is about to begin.
        connection.set_progress_handler(lambda: self._is_interrupted, 1_000_000)

    def begin(self) -> None:
        self._connection.execute("BEGIN")

    def execute(self, statement: Statement, values: Values, most_rows: int) -> Result:
        with closing(self._connection.execute(statement.text, _bound(values))) as cursor:
            if cursor.description is not None:
                columns = [column[0] for column in cursor.description]
                return Result(columns, cursor.fetchmany(min(most_rows, 2**31 - 1)), 0)
            # `rowcount` misses a change that begins with WITH.
            return Result(None, (), cursor.execute("SELECT changes()").fetchone()[0])

    def execute_many(self, statement: Statement, batch: Iterable[Values]) -> int:
        return self._connection.executemany(statement.text, map(_bound, batch)).rowcount

    def commit(self) -> None:
        self._connection.commit()

    def interrupt(self) -> None:
        self._is_interrupted = True


def _bound(values: Values) -> list[Json]:
    return [as_text(value) if isinstance(value, list | dict) else value for value in values]
