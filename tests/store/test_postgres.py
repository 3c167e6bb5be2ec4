"""What can go wrong when the store is at the far end of a connection."""

import lzma
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import trio
from sqlalchemy import event, make_url, text
from sqlalchemy.exc import OperationalError

import yukta
from tests.support.crashes import Wrapped, settings_for
from tests.support.postgres import execute, hang_up
from tests.support.server import eventually
from tests.support.workflows import SESSION, chain, each, node, session, start
from yukta.store import AuditEntry, backend_for, open_store

RELEASED = Path(__file__).parents[1] / "released/0001/postgres/store.xz"


@pytest.fixture
def settings(tmp_path, database_url):
    return settings_for(tmp_path, {"database-url": database_url})


def engine_on(url, **more):
    return yukta.open_engine(None, settings={"database-url": url}, **more)


async def write_each_once(store, count):
    for n in range(count):
        store.audit.add(
            AuditEntry(time=2e9, execution_id="run", command=str(n), actor=None, applied=True)
        )
        await store.barrier()
    assert [int(entry.command) for entry in await store.audit.newest(99)][::-1] == [*range(count)]
    assert store.failed_commits >= count


async def test_a_connection_lost_amid_a_commit_loses_no_write(virtual_clock, settings):
    class Cutting(Wrapped):
        last = 0

        def commit(self, number, write):
            def write_and_cut(connection):
                write(connection)
                if number > self.last:
                    self.last = number
                    hang_up(settings.database_url)

            super().commit(number, write_and_cut)

    async with open_store(settings, Cutting(backend_for(settings))) as store:
        await write_each_once(store, 3)


async def test_a_commit_whose_answer_is_lost_is_not_written_twice(virtual_clock, settings):
    class Deaf(Wrapped):
        last = 0

        def commit(self, number, write):
            super().commit(number, write)
            if number > self.last:
                self.last = number
                raise OperationalError("COMMIT", None, psycopg.OperationalError("no answer"))

    async with open_store(settings, Deaf(backend_for(settings))) as store:
        await write_each_once(store, 3)


async def test_a_server_that_was_taken_over_commits_nothing_and_stops(virtual_clock, database_url):
    calls = []

    @yukta.processor("POST")
    async def post(message, options, context):
        calls.append(context.call_key)

    async def be_taken_over():
        async with engine_on(database_url, plugins=[post]) as first:
            await first.apply(session(chain(node("post", post))))
            execute(database_url, "DELETE FROM servers")
            await first.start(SESSION, "main")

    with pytest.raises(yukta.Unavailable, match="taken over its runs"):
        await be_taken_over()
    assert (calls, execute(database_url, "SELECT id FROM runs")) == ([], [])


async def test_a_store_that_a_released_server_holds_is_not_opened_under_it(database_url):
    execute(database_url, lzma.decompress(RELEASED.read_bytes()))
    with psycopg.connect(database_url, autocommit=True) as old_server:
        old_server.execute("SELECT pg_advisory_lock(%s)", [0x79756B7461])
        with pytest.raises(yukta.Unavailable, match="in use by the release, which runs an older"):
            async with engine_on(database_url):
                pass
    assert execute(database_url, "SELECT version_num FROM alembic_version") == [("0001",)]


async def test_a_database_that_forgot_commits_stops_its_server(virtual_clock, database_url):
    async def lose_a_commit():
        async with engine_on(database_url) as engine:
            await (await start(engine, chain())).wait()
            execute(database_url, "UPDATE servers SET last_commit = last_commit - 1")
            await engine.start(SESSION, "main")

    with pytest.raises(yukta.Unavailable, match="lost commits"):
        await lose_a_commit()


async def test_runs_wait_out_a_crash_of_the_database(virtual_clock, postgres, database_url):
    calls = []

    @yukta.processor("POST")
    async def post(message, options, context):
        calls.append(message.payload)
        if message.payload == 2:
            postgres.stop("immediate")
        return message.payload

    async with engine_on(database_url, plugins=[post]) as engine:
        execution = await start(engine, chain(each(), node("post", post)), {"items": [1, 2, 3]})
        await trio.sleep(2)
        with pytest.raises(yukta.Unavailable):
            await engine.start(SESSION, "main")
        assert calls == [1, 2]
        postgres.start()
        assert (await execution.wait()).results == calls == [1, 2, 3]


async def test_a_replay_waits_for_a_database_that_cannot_be_read(virtual_clock, settings):
    def refuse(*_):
        raise psycopg.OperationalError("the database system is starting up")

    @yukta.processor("FLOOD", effect="none")
    def flood(message, options, context):
        event.listen(engine.store.backend.engine, "checkout", refuse)
        yield from range(1000)

    async with engine_on(settings.database_url, plugins=[flood]) as engine:
        execution = await start(engine, chain(node("a", flood, engine={"retry": {}})))
        await trio.sleep(5)
        event.remove(engine.store.backend.engine, "checkout", refuse)
        outcome = await execution.wait()
    assert (outcome.status, outcome.error, len(outcome.results)) == ("SUCCESS", None, 1000)


async def test_commits_are_synchronous_whatever_the_default(tmp_path, database_url):
    hasty = f"{database_url}?options=-csynchronous_commit%3Doff"
    settings = settings_for(tmp_path, {"database-url": hasty})
    async with open_store(settings) as store:
        ask = text("SHOW synchronous_commit")
        assert await store.decided(lambda writer: writer.scalar(ask)) == "on"


async def test_a_refusal_to_connect_does_not_show_the_password(postgres):
    url = f"postgresql://postgres:hunter2@127.0.0.1:{postgres.port}/nowhere"
    with pytest.raises(yukta.Unavailable, match='"nowhere" does not exist') as refused:
        async with engine_on(url):
            pass
    assert "hunter2" not in str(refused.value)


def freeze_amid_a_statement(connection):
    """Send all of a statement but its closing message, which starts none of the idle timeouts."""
    wire = connection.connection.driver_connection.pgconn
    wire.enter_pipeline_mode()
    wire.send_query_params(b"SELECT 1", None)
    wire.send_flush_request()
    wire.flush()


def test_a_commit_that_froze_amid_a_statement_is_rolled_back(tmp_path, database_url):
    settings = settings_for(tmp_path, {"database-url": database_url, "server.lease": "1s"})
    locks = "SELECT 1 FROM pg_locks WHERE relation = 'servers'::regclass"
    with closing(backend_for(settings)) as other:
        other.open()
        with closing(frozen := other.engine.connect()):
            frozen.exec_driver_sql("UPDATE servers SET last_commit = 1")
            freeze_amid_a_statement(frozen)
            other.end_stalled_commits()
            assert execute(database_url, locks)  # It may only be slow.
            eventually(lambda: other.end_stalled_commits() or not execute(database_url, locks))
            frozen.invalidate()


@pytest.fixture
def hardened_url(database_url):
    """Of a user who may not see what other connections are doing."""
    execute(
        database_url,
        "CREATE ROLE app LOGIN PASSWORD 'app'; GRANT ALL ON SCHEMA public TO app;"
        "REVOKE SELECT ON pg_stat_activity FROM PUBLIC",
    )
    yield make_url(database_url).set(username="app", password="app").render_as_string(False)
    execute(
        database_url, "DROP OWNED BY app; DROP ROLE app; GRANT SELECT ON pg_stat_activity TO PUBLIC"
    )


def test_a_server_with_few_rights_warns_once_of_what_it_cannot_do(tmp_path, hardened_url, caplog):
    with closing(backend_for(settings_for(tmp_path, {"database-url": hardened_url}))) as backend:
        backend.open()
        for _ in range(3):
            backend.end_stalled_commits()
    assert caplog.text.count("cannot be removed") == 1


async def test_an_unknown_option_in_the_url_is_named_and_not_waited_out(tmp_path, database_url):
    url = make_url(database_url).update_query_dict({"colour": "red"}).render_as_string(False)
    with pytest.raises(yukta.Unavailable, match="colour"):
        async with open_store(
            settings_for(tmp_path, {"database-url": url}), waits_for_database=True
        ):
            pass
