"""The changes that go to the database in one transaction."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import trio
from sqlalchemy import Connection, Executable, Table, bindparam, delete

from ._schema import entries, journal, runs

_ROWS_PER_STATEMENT = 100
_ENTRY_KEY = [column.name for column in entries.primary_key]
_REMOVE_ENTRY = delete(entries).where(*(entries.c[name] == bindparam(name) for name in _ENTRY_KEY))
Values = tuple[object, ...]


class StoredEntry(NamedTuple):
    """The columns of `entries` that follow its key."""

    value: bytes
    expires_at: float | None


class Commit:
    """Filled on the event loop, sealed, and then written on a thread."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.runs: dict[str, Values] = {}
        self.before_seal: list[Callable[[], None]] = []  # These may still add rows.
        self.rows: list[Values] = []
        self.entries: dict[tuple[str, str, str], StoredEntry | None] = {}  # `None` removes one.
        self.statements: list[Executable] = []
        self.size = 0
        self.ticks_to_fill = 0  # How much longer it stays open, once it is wanted.
        self.filled = trio.Event()  # It has its first change.
        self.wanted = trio.Event()  # Someone waits for it, so the writer does not linger.
        self.taken = trio.Event()  # It is sealed, and later changes go to the next commit.
        self.done = trio.Event()  # It is durable.
        self._first_wait_over: trio.Event | None = None

    async def is_done_within(self, seconds: float) -> bool:
        """Wait for it to be durable, for at most `seconds`, and say whether it is.

        A cancel scope with a deadline is costly. So later callers first wait for the earliest one,
        whose deadline comes before theirs.
        """
        deadline = trio.current_time() + seconds
        if self._first_wait_over is not None and not self.done.is_set():
            await self._first_wait_over.wait()
        if not self.done.is_set():
            if self._first_wait_over is None:
                self._first_wait_over = trio.Event()
            self.wanted.set()
            try:
                with trio.move_on_at(deadline):
                    await self.done.wait()
            finally:
                self._first_wait_over.set()
        return self.done.is_set()

    def seal(self) -> None:
        for callback in self.before_seal:
            callback()
        self.before_seal.clear()
        self.wanted.set()
        self.taken.set()

    def write(self, connection: Connection) -> None:
        _upsert(connection, runs, list(self.runs.values()))
        _upsert(connection, journal, self.rows)
        if self.entries:
            self._write_entries(connection)
        for statement in self.statements:
            connection.execute(statement)

    def finish(self) -> None:
        # Runs keep a reference to their last commit, which must not keep its rows alive.
        self.runs, self.rows, self.entries, self.statements = {}, [], {}, []
        self.done.set()
        if self._first_wait_over is not None:
            self._first_wait_over.set()  # So that all wake in one tick, and share the next commit.

    def _write_entries(self, connection: Connection) -> None:
        changes = self.entries.items()
        _upsert(connection, entries, [(*key, *entry) for key, entry in changes if entry])
        if removed := [
            dict(zip(_ENTRY_KEY, key, strict=True)) for key, entry in changes if not entry
        ]:
            connection.execute(_REMOVE_ENTRY, removed)


def _upsert(connection: Connection, table: Table, rows: Sequence[Values]) -> None:
    # Many rows to a statement, not `executemany`, which hands the GIL back and forth on each row.
    marker = "?" if connection.dialect.name == "sqlite" else "%s"
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        some = rows[start : start + _ROWS_PER_STATEMENT]
        sql = _upsert_sql(table, len(some), marker)
        connection.exec_driver_sql(sql, tuple(chain.from_iterable(some)))


@lru_cache(maxsize=4 * _ROWS_PER_STATEMENT)
def _upsert_sql(table: Table, count: int, marker: str) -> str:
    """Both dialects spell this alike, and Core takes milliseconds to compile each row count."""
    names = [column.name for column in table.columns]
    keys = [column.name for column in table.primary_key]
    # Setting a column rewrites its indexes, even to the same value.
    changing = [
        name for name in names if name not in keys and name not in table.info.get("fixed", ())
    ]
    row = f"({', '.join(marker for _ in names)})"
    return (
        f"INSERT INTO {table.name} ({', '.join(names)}) VALUES {', '.join([row] * count)} "
        f"ON CONFLICT ({', '.join(keys)}) "
        f"DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in changing)}"
    )
