import sqlite3
import stat
from contextlib import closing

import pytest
import trio

import yukta
from tests.support.postgres import execute
from tests.support.workflows import chain, each, node, run, settle, start
from yukta.store import RunFilter, back_up


async def test_a_backup_of_a_busy_store_is_a_moment_from_which_its_runs_can_go_on(tmp_path):
    copies = [tmp_path / name / "yukta.db" for name in "abc"]

    @yukta.processor("GET", effect="repeatable")
    async def get(message, options, context):
        if message.payload == 299:
            await all_copied.wait()
        return message.payload

    all_copied, items = trio.Event(), [*range(300)]
    async with yukta.open_engine(tmp_path / "live", plugins=[get]) as engine:
        execution = await start(engine, chain(each(), node("get", get)), {"items": items})
        for copy in copies:
            copy.parent.mkdir()
            await trio.to_thread.run_sync(back_up, tmp_path / "live", copy)
        all_copied.set()
    for copy in copies:
        assert ([*copy.parent.iterdir()], stat.S_IMODE(copy.stat().st_mode)) == ([copy], 0o600)
        with closing(sqlite3.connect(copy)) as plain:
            assert plain.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        async with yukta.open_engine(copy.parent, plugins=[get]) as engine:
            assert (await engine.execution(execution.id).wait()).status == "ABORTED"
            recovery = await engine.command(execution.id, yukta.commands.Recover())
            assert (await recovery.wait()).results == items


async def test_a_backup_replaces_nothing_and_names_what_is_missing(tmp_path):
    with pytest.raises(yukta.NotFound, match="no store in"):
        back_up(tmp_path, tmp_path / "copy.db")
    await run(chain(), data_dir=tmp_path)
    with pytest.raises(yukta.Conflict, match="already exists"):
        back_up(tmp_path, tmp_path / "yukta.db")
    with pytest.raises(yukta.Unavailable, match="nowhere"):
        back_up(tmp_path, tmp_path / "nowhere" / "copy.db")


async def is_restored(folder, settings=None):
    """Whether its waiting run is aborted at a boot. It is left with a new one."""
    async with yukta.open_engine(folder, settings=settings) as engine:
        newest = await engine.history.runs(RunFilter(), 1)
        await start(engine, chain(node("ask", "WAIT_FOR_SIGNAL", signal="go")))
        await settle()
    return bool(newest) and newest[0].status == "ABORTED"


async def test_only_the_first_boot_of_a_copy_takes_it_for_one(virtual_clock, tmp_path):
    live, copy = tmp_path / "live", tmp_path / "copy"
    copy.mkdir()
    assert not await is_restored(live)
    back_up(live, copy / "yukta.db")
    assert await is_restored(copy)
    assert not await is_restored(copy)
    assert not await is_restored(live)


async def test_tables_that_were_loaded_into_postgresql_anew_are_a_copy(tmp_path, database_url):
    settings = {"database-url": database_url}
    assert not await is_restored(tmp_path, settings)
    assert not await is_restored(tmp_path, settings)
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'dump'"
    execute(database_url, "DROP SCHEMA IF EXISTS dump CASCADE; ALTER SCHEMA public RENAME TO dump")
    execute(database_url, "CREATE SCHEMA public")
    for [name] in execute(database_url, tables):
        execute(database_url, f"CREATE TABLE {name} (LIKE dump.{name} INCLUDING ALL)")
        execute(database_url, f"INSERT INTO {name} SELECT * FROM dump.{name}")
    assert await is_restored(tmp_path, settings)
    assert not await is_restored(tmp_path, settings)
    execute(database_url, "DROP SCHEMA dump CASCADE")
