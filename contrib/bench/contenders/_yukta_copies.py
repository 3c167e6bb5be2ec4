"""Multiplies the runs of a stopped server in SQL, which is far quicker than starting as many."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

RUN_OF_A_ROW = {"runs": "id", "journal": "run_id", "waits": "substr(place, 1, 36)"}
SUFFIX_DIGITS = 8  # An id begins with its time and ends with random digits.


def copy_id(original: str, number: int) -> str:
    return f"{original[:-SUFFIX_DIGITS]}{number:0{SUFFIX_DIGITS}x}"


def multiply_runs(file: Path, times: int) -> None:
    """Each run gets the copies 1 to `times - 1`, which differ from it only in their id."""
    with closing(sqlite3.connect(file)) as database:
        database.executescript(
            """
            PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000;
            CREATE TEMP TABLE copies (original TEXT, id TEXT PRIMARY KEY) WITHOUT ROWID;
            """
        )
        originals = [run for (run,) in database.execute("SELECT id FROM runs")]
        copies = ((run, copy_id(run, n)) for run in originals for n in range(1, times))
        with database:
            database.executemany("INSERT INTO copies VALUES (?, ?)", copies)
            for table, run in RUN_OF_A_ROW.items():
                _copy_rows(database, table, run)
        database.execute("PRAGMA journal_mode = WAL")
    with file.open("rb+") as written:
        os.fsync(written)  # Or the server's first commit would wait for all of it.


def count_waits(file: Path) -> int:
    with closing(sqlite3.connect(file)) as database:
        return int(database.execute("SELECT count(*) FROM waits").fetchone()[0])


def _copy_rows(database: sqlite3.Connection, table: str, run: str) -> None:
    columns = database.execute("SELECT name, type FROM pragma_table_info(?)", [table])
    values = [
        f'CAST(replace(source."{name}", copies.original, copies.id) AS {kind})'
        if kind in ("TEXT", "BLOB")
        else f'source."{name}"'
        for name, kind in columns
    ]
    # Reading from a small table of its own spares SQLite a temporary copy of all that it inserts.
    database.execute(
        f"CREATE TEMP TABLE source AS SELECT *, CAST({run} AS TEXT) AS run FROM {table}"
    )
    database.execute("CREATE INDEX temp.source_by_run ON source (run)")
    database.execute(
        f"INSERT INTO {table} SELECT {', '.join(values)} "
        "FROM copies CROSS JOIN source ON source.run = copies.original"
    )
    database.execute("DROP TABLE source")
