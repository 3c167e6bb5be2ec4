"""One server to a store, and a store that a server must leave alone."""

import os
import sqlite3
import stat
from contextlib import closing

import pytest
from sqlalchemy import text

import yukta
from tests.support.crashes import settings_for, until_crash
from tests.support.workflows import chain, run, start
from yukta.store import backend_for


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


async def test_a_second_server_is_refused_by_the_firsts_name(tmp_path, durable):
    async with yukta.open_engine(tmp_path, settings=durable) as first:
        assert f"in use by process {os.getpid()} on " in await refusal(tmp_path, durable)
        assert (await (await start(first, chain())).wait()).status == "SUCCESS"


async def test_a_crashed_server_leaves_no_lock(tmp_path, durable):
    async with until_crash(tmp_path, settings=durable):
        pass
    assert (await run(chain(), data_dir=tmp_path, settings=durable)).status == "SUCCESS"


async def test_a_store_from_a_newer_version_is_refused_untouched(tmp_path, durable):
    def contents():
        files = [path.read_bytes() for path in tmp_path.glob("yukta.db*")]
        return files, execute(tmp_path, durable, "SELECT * FROM owner")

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
    assert f"{tmp_path}: file is not a database" in await refusal(tmp_path)
    assert (tmp_path / "yukta.db").read_text() == "notes\n" * 1000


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
