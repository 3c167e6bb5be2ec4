"""SQLite: one file in the data folder, or the same tables in memory."""

import fcntl
import os
import socket
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import cast

from sqlalchemy import Connection, Engine, QueuePool, StaticPool, create_engine, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DatabaseError

from yukta.model import Conflict, NotFound, Unavailable

from ._backend import Backend
from ._identity import mark_restored
from ._upgrade import stored_revision, upgrade

FILE_NAME = "yukta.db"
_NO_TURNS = nullcontext()
_PAGES_PER_RECLAIM = 512
_LARGEST_CHECKED = 256 * 2**20  # The check reads every page, which would hold up a larger boot.
_WRITER_PRAGMAS = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 16777216;
    PRAGMA secure_delete = FAST;
    PRAGMA temp_store = MEMORY;
"""
# The files shrink only at a checkpoint, which must not wait for a long reader such as a backup.
_SHRINK = "PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA busy_timeout = 5000;"
_MEMORY_PRAGMAS = "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA secure_delete = OFF"


class _Sqlite(Backend):
    _writer: Connection
    _driver: sqlite3.Connection

    def __init__(self, location: str, pool: type[QueuePool | StaticPool]) -> None:
        self.engine = _engine(location, pool)
        self._held = ExitStack()

    def close(self) -> None:
        self._held.close()

    def commit(self, number: int, write: Callable[[Connection], None]) -> None:
        with self._writer.begin():
            # The driver's own would leave a migration's DDL outside the transaction.
            self._driver.execute("BEGIN")
            write(self._writer)

    def used_bytes(self) -> int:
        return (self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma(
            "page_size"
        )

    def reclaim(self) -> bool:
        self._driver.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_RECLAIM})")
        if self._pragma("freelist_count"):
            return True
        self._driver.executescript(_SHRINK)
        return False

    def _connect(self) -> None:
        self._held.callback(self.engine.dispose)
        self._writer = self._held.enter_context(self.engine.connect())
        self._driver = cast(sqlite3.Connection, self._writer.connection.driver_connection)

    def _pragma(self, name: str) -> int:
        return int(self._driver.execute(f"PRAGMA {name}").fetchall()[0][0])


class SqliteFile(_Sqlite):
    """The default store. Once any of it is found damaged, nothing more is written to it.

    Processes that share it take turns to write by a lock on the folder. That wakes the next one at
    once, where SQLite's own handler would sleep.
    """

    def __init__(self, folder: Path, is_shared: bool = False) -> None:
        super().__init__(str(folder / FILE_NAME), QueuePool)
        self.is_shared = is_shared
        self._turns = -1  # A descriptor of the folder, once it is open.
        self._folder = folder
        self._file = folder / FILE_NAME
        self._damage: str | None = None
        event.listen(self.engine, "handle_error", self._on_error)

    def open(self) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._take_folder()
            with self._turn():
                if not self._file.exists():
                    self._create()
            size = _require_contents(self._file)
            self._connect()
            with self._writer.begin():  # Before the pragmas, which write.
                if stored_revision(self._writer) is None:
                    raise _damaged(self._file, "it holds none of a store's tables")
                if size <= _LARGEST_CHECKED:
                    _check_pages(self._writer, self._file)
            with self._turn():
                self._driver.executescript(_WRITER_PRAGMAS)
            self.commit(0, upgrade)
        except (OSError, DatabaseError, sqlite3.Error) as error:
            cause = getattr(error, "orig", error)
            raise Unavailable(f"Cannot open the store in {self._folder}: {cause}") from error

    def commit(self, number: int, write: Callable[[Connection], None]) -> None:
        if self._damage is not None:
            raise _damaged(self._file, self._damage)
        with self._turn() if self.is_shared else _NO_TURNS:
            super().commit(number, write)

    def reclaim(self) -> bool:
        try:
            with self._turn():
                return self._damage is None and super().reclaim()
        except sqlite3.DatabaseError as error:
            self._refuse_damage(error)
            raise

    def _on_error(self, context: ExceptionContext) -> None:
        self._refuse_damage(context.original_exception)

    def _refuse_damage(self, error: BaseException) -> None:
        if _is_damage(error):
            self._damage = str(error)
            raise _damaged(self._file, self._damage) from error

    def _create(self) -> None:
        """It gets its name only once it is whole, so an empty file is never a new store."""
        if (log := self._folder / f"{FILE_NAME}-wal").exists():
            raise _damaged(self._file, f"it is missing, though {log.name} is there")
        partial = self._folder / f"{FILE_NAME}.partial"
        partial.unlink(missing_ok=True)
        _create_privately(partial)
        with _transaction(partial, "PRAGMA auto_vacuum = INCREMENTAL") as connection:
            upgrade(connection)
        partial.rename(self._file)

    def _take_folder(self) -> None:
        """The lock goes with the process, so a crash leaves none behind."""
        owner_file, kind = (
            self._folder / "owner",
            fcntl.LOCK_SH if self.is_shared else fcntl.LOCK_EX,
        )
        try:
            fcntl.flock(self._descriptor(self._folder / "lock", os.O_CREAT), kind | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = owner_file.read_text() if owner_file.exists() else "another process"
            raise Unavailable(
                f"The data folder {self._folder} is in use by {holder}. "
                "Stop that one, or choose another folder."
            ) from None
        owner_file.write_text(f"process {os.getpid()} on {socket.gethostname()}")
        self._turns = self._descriptor(self._folder)

    def _descriptor(self, path: Path, flags: int = 0) -> int:
        descriptor = os.open(path, os.O_RDONLY | flags, 0o600)
        self._held.callback(os.close, descriptor)
        return descriptor

    @contextmanager
    def _turn(self) -> Iterator[None]:
        fcntl.flock(self._turns, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._turns, fcntl.LOCK_UN)


class SqliteInMemory(_Sqlite):
    """A store that is gone when the process ends."""

    durable = False

    def __init__(self) -> None:
        super().__init__(":memory:", StaticPool)

    def open(self) -> None:
        self._connect()
        self._driver.executescript(_MEMORY_PRAGMAS)
        self.commit(0, upgrade)


def back_up(folder: Path, target: Path) -> None:
    """Write a consistent copy of a store that may be in use. The copy is marked as one."""
    source = folder / FILE_NAME
    if not source.exists():
        raise NotFound(f"There is no store in {folder}.")
    if target.exists():
        raise Conflict(f"{target} already exists; a backup never replaces a file.")
    partial = target.with_name(f"{target.name}.partial")
    try:
        _require_contents(source)
        partial.unlink(missing_ok=True)
        _create_privately(partial)
        with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(partial)) as copy:
            live.backup(copy)
        with _transaction(partial) as connection:
            _check_pages(connection, source)
            mark_restored(connection)
        partial.rename(target)
    except (OSError, DatabaseError, sqlite3.Error) as error:
        cause = getattr(error, "orig", error)
        if _is_damage(cause):
            raise _damaged(source, str(cause)) from error
        raise Unavailable(f"Cannot copy the store in {folder} to {target}: {cause}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def _require_contents(file: Path) -> int:
    """Returns its size. SQLite would take an empty file for a new one, and delete its log."""
    if size := file.stat().st_size:
        return size
    raise _damaged(file, "it is empty")


def _check_pages(connection: Connection, file: Path) -> None:
    finding = str(connection.exec_driver_sql("PRAGMA quick_check(1)").scalar())
    if finding != "ok":
        raise _damaged(file, finding.splitlines()[-1])


def _is_damage(error: BaseException) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The upper bits say more of the same.
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _damaged(file: Path, how: str) -> Unavailable:
    return Unavailable(
        f"The store {file} is damaged: {how}. To restore it, move the folder aside and put a copy "
        f"made by `yukta backup` into an empty one, as {FILE_NAME}. To begin with no data, leave "
        "the new folder empty."
    )


@contextmanager
def _transaction(path: Path, *pragmas: str) -> Iterator[Connection]:
    """On a file that nobody else has open."""
    engine = _engine(str(path), StaticPool)
    try:
        with engine.begin() as connection:
            for statement in (*pragmas, "BEGIN"):
                connection.exec_driver_sql(statement)
            yield connection
    finally:
        engine.dispose()


def _create_privately(path: Path) -> None:
    # Closing any handle on a file drops the process's SQLite locks on it, so open only a new one.
    if not path.exists():
        path.touch(mode=0o600)


def _engine(location: str, pool: type[QueuePool | StaticPool]) -> Engine:
    def connect() -> sqlite3.Connection:
        return sqlite3.connect(
            location, isolation_level=None, check_same_thread=False, cached_statements=256
        )

    return create_engine("sqlite://", creator=connect, poolclass=pool)
