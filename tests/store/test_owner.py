"""Stores that a server must leave alone."""

import os
import sqlite3
import stat
from contextlib import closing

import pytest
from sqlalchemy import text

import yukta
from tests.support.crashes import settings_for, until_crash
from tests.support.workflows import chain, run, start
from yukta.store import _sqlite, back_up, backend_for


async def refusal(folder, settings=None):
    with pytest.raises(yukta.Unavailable) as refused:
        async with yukta.open_engine(folder, settings=settings):
            pass
    return str(refused.value)


def execute(folder, settings, statement):
    engine = backend_for(settings_for(folder, settings)).engine
    with engine.begin() as connection:
        result = connection.execute(text(statement))
        rows = result.all() if result.returns_rows else None
    engine.dispose()
    return rows


@pytest.mark.parametrize("second", [{}, {"server.processes": 2}])
async def test_a_folder_is_refused_by_the_name_of_whoever_has_it_alone(tmp_path, second):
    async with yukta.open_engine(tmp_path) as first:
        assert f"in use by process {os.getpid()} on " in await refusal(tmp_path, second)
        assert (await (await start(first, chain())).wait()).status == "SUCCESS"


async def test_a_crashed_server_leaves_no_lock(tmp_path, durable):
    async with until_crash(tmp_path, settings=durable):
        pass
    assert (await run(chain(), data_dir=tmp_path, settings=durable)).status == "SUCCESS"


async def test_a_store_from_a_newer_version_is_refused_untouched(tmp_path, durable):
    def contents():
        files = [path.read_bytes() for path in tmp_path.glob("yukta.db*")]
        return files, execute(tmp_path, durable, "SELECT * FROM entries")

    await run(chain(), data_dir=tmp_path, settings=durable)
    execute(tmp_path, durable, "UPDATE alembic_version SET version_num = '9999'")
    before = contents()
    assert "newer Yukta (format 9999" in await refusal(tmp_path, durable)
    assert contents() == before


@pytest.mark.parametrize("table", ["alembic_version", "sessions"])
async def test_another_programs_database_is_refused_untouched(tmp_path, durable, table):
    execute(tmp_path, durable, f"CREATE TABLE {table} (version_num text)")
    execute(tmp_path, durable, f"INSERT INTO {table} VALUES ('ae1027a6acf')")
    assert "another program" in await refusal(tmp_path, durable)
    assert execute(tmp_path, durable, f"SELECT * FROM {table}") == [("ae1027a6acf",)]


async def test_a_file_that_is_no_database_is_refused_untouched(tmp_path):
    (tmp_path / "yukta.db").write_text("notes\n" * 1000)
    assert f"{tmp_path / 'yukta.db'} is damaged: file is not a database" in await refusal(tmp_path)
    assert (tmp_path / "yukta.db").read_text() == "notes\n" * 1000


def overwrite_table(file, table):
    with closing(sqlite3.connect(file)) as plain:
        [(page,)] = plain.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [table])
        [(size,)] = plain.execute("PRAGMA page_size")
    with file.open("r+b") as opened:
        opened.seek((page - 1) * size)
        opened.write(b"\xff" * size)


DAMAGES = {
    "empty": lambda file: os.truncate(file, 0),
    "cut short": lambda file: os.truncate(file, 8192),
    "a page that boot reads": lambda file: overwrite_table(file, "entries"),
    "a page that boot does not read": lambda file: overwrite_table(file, "journal"),
}


@pytest.mark.parametrize("damage", DAMAGES)
async def test_a_damaged_store_is_neither_opened_nor_backed_up(tmp_path, damage):
    await run(chain(), data_dir=tmp_path)
    DAMAGES[damage](file := tmp_path / "yukta.db")
    before = file.read_bytes()
    said = await refusal(tmp_path)
    assert (f"{file} is damaged: " in said, "`yukta backup`" in said) == (True, True)
    with pytest.raises(yukta.Unavailable, match="is damaged"):
        back_up(tmp_path, tmp_path / "copy.db")
    assert (file.read_bytes(), [*tmp_path.glob("copy*")]) == (before, [])


async def test_a_log_without_its_file_is_not_taken_for_a_new_store(tmp_path):
    (tmp_path / "yukta.db-wal").write_bytes(b"commits")
    assert "is missing" in await refusal(tmp_path)


async def test_damage_that_is_found_later_is_named_and_stops_the_writes(tmp_path, monkeypatch):
    async def read_and_write():
        async with yukta.open_engine(tmp_path) as engine:
            with pytest.raises(yukta.Unavailable, match="is damaged"):
                await engine.execution(earlier.id).wait()
            await start(engine, chain())

    async with yukta.open_engine(tmp_path) as engine:
        await (earlier := await start(engine, chain())).wait()
    overwrite_table(tmp_path / "yukta.db", "journal")
    monkeypatch.setattr(_sqlite, "_LARGEST_CHECKED", 0)
    with pytest.raises(yukta.Unavailable, match="is damaged"):
        await read_and_write()


async def test_only_its_user_can_read_the_store(tmp_path):
    folder = tmp_path / "data"
    async with yukta.open_engine(folder) as engine:
        await (await start(engine, chain())).wait()
        modes = {p.name: stat.S_IMODE(p.stat().st_mode) for p in [folder, *folder.glob("yukta*")]}
    assert modes == {"data": 0o700, "yukta.db": 0o600, "yukta.db-wal": 0o600, "yukta.db-shm": 0o600}


def test_the_file_store_syncs_every_commit_to_a_write_ahead_log(tmp_path):
    def look(connection):
        seen.append(connection.exec_driver_sql("PRAGMA synchronous").scalar())

    seen = []
    with closing(backend_for(settings_for(tmp_path))) as backend:
        backend.open()
        backend.commit(1, look)
    with closing(sqlite3.connect(tmp_path / "yukta.db")) as plain:
        assert (seen, plain.execute("PRAGMA journal_mode").fetchone()) == ([2], ("wal",))


async def test_a_database_with_no_tables_is_not_taken_for_a_new_store(tmp_path):
    with closing(sqlite3.connect(tmp_path / "yukta.db")) as plain:
        plain.execute("VACUUM")
    assert "holds none of a store's tables" in await refusal(tmp_path)


async def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    folder = tmp_path / "file" / "data"
    assert f"Cannot open the store in {folder}" in await refusal(folder)


@pytest.mark.parametrize("url", ["no url", "mysql://127.0.0.1/name"])
async def test_a_url_that_is_not_postgresqls_is_refused(tmp_path, url):
    assert "must look like postgresql://" in await refusal(tmp_path, {"database-url": url})
