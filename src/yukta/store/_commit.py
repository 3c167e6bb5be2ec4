"""The changes that go to the database in one transaction."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

import trio
from sqlalchemy import Connection, Executable, Table, bindparam, delete

from ._schema import entries, journal, runs, waits

Result = TypeVar("Result")
Values = tuple[object, ...]

_ROWS_PER_STATEMENT = 100


class StoredEntry(NamedTuple):
    """The columns of `entries` that follow its key."""

    value: bytes
    expires_at: float | None


class Decision(Generic[Result]):
    """Work that reads and writes, in a commit that no other server's decisions run beside.

    It runs on the writer's thread, and again if the commit is tried again, so it must change
    nothing but the database. Once it is durable, `then` gets its result on the event loop.
    """

    result: Result

    def __init__(
        self, work: Callable[[Connection], Result], then: Callable[[Result], None] | None
    ) -> None:
        self.work, self.then = work, then


class Commit:
    """Filled on the event loop, sealed, and then written on a thread."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.runs: dict[str, Values] = {}
        self.before_seal: list[Callable[[], None]] = []  # These may still add rows.
        self.rows: list[Values] = []
        self.entries: dict[tuple[str, str, str], StoredEntry | None] = {}  # `None` removes one.
        self.waits: dict[tuple[str], Values | None] = {}
        self.statements: list[Executable] = []
        self.decisions: list[Decision[Any]] = []
        self.size = 0
        self.ticks_to_fill = 0  # How much longer it stays open, once it is wanted.
        self.filled = trio.Event()  # It has its first change.
        self.wanted = trio.Event()  # Someone waits for it, so the writer does not linger.
        self.taken = trio.Event()  # It is sealed, and later changes go to the next commit.
        self.done = trio.Event()  # It is durable.
        self._first_wait_over: trio.Event | None = None
        self._waits: list[trio.CancelScope] | None = []  # `None` once it is abandoned.

    async def is_done_within(self, seconds: float) -> bool:
        """Wait for it to be durable, for at most `seconds`, and say whether it is.

        A cancel scope with a deadline is costly. So later callers first wait for the earliest one,
        whose deadline comes before theirs.
        """
        deadline = trio.current_time() + seconds
        if self._first_wait_over is not None and not self.done.is_set():
            await self._first_wait_over.wait()
        if not self.done.is_set() and self._waits is not None:
            if self._first_wait_over is None:
                self._first_wait_over = trio.Event()
            self.wanted.set()
            try:
                with trio.move_on_at(deadline) as scope:
                    self._waits.append(scope)
                    await self.done.wait()
            finally:
                self._first_wait_over.set()
        return self.done.is_set()

    def abandon(self) -> None:
        """It will never be written, so nobody is to wait out `is_done_within`."""
        waits, self._waits = self._waits, None
        for scope in waits or ():
            scope.cancel()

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
            _put_or_remove(connection, entries, self.entries)
        if self.waits:
            _put_or_remove(connection, waits, self.waits)
        for statement in self.statements:
            connection.execute(statement)
        for decision in self.decisions:
            decision.result = decision.work(connection)

    def finish(self) -> None:
        # Runs keep a reference to their last commit, which must not keep its rows alive.
        self.runs, self.rows, self.entries, self.waits, self.statements = {}, [], {}, {}, []
        self.done.set()
        if self._first_wait_over is not None:
            self._first_wait_over.set()  # So that all wake in one tick, and share the next commit.
        decisions, self.decisions = self.decisions, []
        for decision in decisions:
            if decision.then is not None:
                decision.then(decision.result)


def _put_or_remove(
    connection: Connection, table: Table, changes: Mapping[Any, Values | None]
) -> None:
    _upsert(connection, table, [(*key, *rest) for key, rest in changes.items() if rest])
    names = table.primary_key.columns.keys()
    if removed := [dict(zip(names, key, strict=True)) for key, rest in changes.items() if not rest]:
        connection.execute(_removal(table), removed)


@cache
def _removal(table: Table) -> Executable:
    return delete(table).where(*(column == bindparam(column.name) for column in table.primary_key))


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
