"""SQL_QUERY, on real SQLite and PostgreSQL."""

import os
import socket
import sqlite3
from contextlib import closing
from decimal import Decimal
from types import SimpleNamespace

import psycopg
import pytest
import trio
import trio.testing

import yukta
from contrib.postgres import PostgresMissing, postgres_server
from tests.nodes.rig import problems, through
from tests.support.crashes import Crashes
from tests.support.workflows import SESSION, chain, node, session, start
from yukta import commands
from yukta.model import StopMode
from yukta.nodes.sql import sql_query

INSERT = {"sql": "INSERT INTO items VALUES (?, ?)", "params": ["id", "name"]}
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"


class Database:
    def __init__(self, url, connect):
        self.url, self.connect = url, connect
        self.ask("DROP TABLE IF EXISTS items")
        self.ask("CREATE TABLE items (id INTEGER PRIMARY KEY, name TEXT)")

    def ask(self, sql):
        with closing(self.connect()) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    async def through(self, config, payloads=({},), **keywords):
        return await through("SQL_QUERY", {"url": self.url} | config, payloads, **keywords)

    def workflow(self, **config):
        return chain(node("sql", "SQL_QUERY", url=self.url, **config))


@pytest.fixture(scope="module")
def server():
    try:
        with postgres_server() as running:
            yield running
    except PostgresMissing as missing:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(missing))


@pytest.fixture
def postgres(server):
    return Database(f"jdbc:{server.url}", lambda: psycopg.connect(server.url, autocommit=True))


@pytest.fixture
def sqlite(tmp_path):
    path = tmp_path / "shop.db"
    return Database(f"sqlite:///{path}", lambda: sqlite3.connect(path, isolation_level=None))


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return request.getfixturevalue(request.param)


async def until_sleeping(postgres, count):
    query = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    with trio.fail_after(20):
        while len(sleepers := postgres.ask(query)) != count:  # noqa: ASYNC110
            await trio.sleep(0.01)
    return sleepers


async def test_values_are_bound_and_never_become_sql(database):
    names = ["'); DROP TABLE items; --", {"a": [1]}, None]
    result = await database.through(INSERT, [{"id": n, "name": x} for n, x in enumerate(names)])
    assert result.payloads() == [{"updated": 1}] * 3
    sql = (
        """SELECT name AS "Name", '?%;' AS mark /* ? */ FROM items WHERE id >= ? ORDER BY id; --?"""
    )
    result = await database.through({"sql": sql, "params": ["n"]}, [{"n": 0}, {"n": 9}])
    rows = [{"name": name, "mark": "?%;"} for name in (names[0], '{"a":[1]}', None)]
    assert result.payloads() == [{"rows": rows, "count": 3}, {"rows": [], "count": 0}]


@pytest.mark.parametrize(
    ("sql", "payload"),
    [
        ("WITH n AS (SELECT 1 AS i) INSERT INTO items SELECT i, 'a' FROM n", {"updated": 1}),
        ("INSERT INTO items VALUES (1, 'a') RETURNING id", {"rows": [{"id": 1}], "count": 1}),
        ("CREATE INDEX by_name ON items (name)", {"updated": 0}),
        ("VACUUM", {"updated": 0}),
    ],
)
async def test_each_kind_of_statement_reports_what_it_did(database, sql, payload):
    assert (await database.through({"sql": sql})).payloads() == [payload]


@pytest.mark.parametrize("returning", ["", " RETURNING id"])
async def test_rows_take_effect_together_or_not_at_all(database, returning):
    config = INSERT | {"sql": INSERT["sql"] + returning, "rows": "payload"}
    batches = [[{"id": n, "name": "x"} for n in ids] for ids in ([1, 2], [3, 4, 1], [])]
    ports = ("default", "error")
    result = await database.through(config | {"failureMode": "CONTINUE"}, batches, ports=ports)
    assert [each["count" if returning else "updated"] for each in result.payloads()] == [2, 0]
    assert result.payloads("error") == [batches[1]]
    assert database.ask("SELECT id FROM items ORDER BY id") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"sql": f"{ENDLESS} SELECT i FROM n"}, "maxRows (1000)"),
        (
            {"sql": "INSERT INTO items VALUES (1, ''), (2, '') RETURNING id", "maxRows": 1},
            "maxRows",
        ),
        ({"sql": f"{ENDLESS} INSERT INTO items SELECT i, '' FROM n", "timeoutSeconds": 0.1}, "0.1"),
        ({"sql": 'SELECT 1 AS a, 2 AS "A"'}, "Several columns are named 'a'"),
        ({"sql": "SELECT * FROM gone"}, "gone"),
        (INSERT, "The payload has no field 'id'"),
        (INSERT | {"rows": "{1}"}, "rows[0] is not an object"),
    ],
)
async def test_a_failure_names_its_cause_and_changes_nothing(database, config, cause):
    result = await database.through(config)
    assert cause in result.error
    assert (result.in_doubt, database.ask("SELECT * FROM items")) == ([], [])


async def test_postgres_values_come_out_as_plain_json(postgres):
    expected = {
        "DATE '2027-01-02'": "2027-01-02",
        "TIMESTAMPTZ '2027-01-02 03:04:05+02'": "2027-01-02T01:04:05Z",
        "TIMESTAMP '2027-01-02 03:04:05'": "2027-01-02T03:04:05",
        "INTERVAL '1 month 90 seconds'": "P1MT1M30S",
        "19.90": 19.9,
        "12345678901234567890123": 12345678901234567890123,
        "0.12345678901234567890123": Decimal("0.12345678901234567890123"),
        "ARRAY['NaN', '-Infinity']::float8[]": ["NaN", "-Infinity"],
        "'hi'::bytea": "aGk=",
        "'10.0.0.1'::inet": "10.0.0.1",
        """'{"a": [1.5]}'::jsonb""": {"a": [1.5]},
        "?::jsonb ?? $$a$$": True,
        "? * ?": 90_000,
    }
    sql = "SELECT " + ", ".join(f"{each} AS c{n}" for n, each in enumerate(expected))
    config = {"sql": sql, "params": ["doc", "n", "n"]}
    (result,) = (await postgres.through(config, [{"doc": {"a": 1}, "n": 300}])).payloads()
    assert list(result["rows"][0].values()) == list(expected.values())


async def test_sqlite_values_come_out_as_plain_json(sqlite):
    (result,) = (await sqlite.through({"sql": "SELECT x'6869' AS b, 9e999 AS f"})).payloads()
    assert result["rows"] == [{"b": "aGk=", "f": "Infinity"}]


@pytest.mark.parametrize(
    ("test", "value", "ids"),
    [
        ("id IN (?)", [1, 2], [1, 2]),
        ("id in ( ? )", 2, [2]),
        ("id IN (?)", [], []),
        ("id NOT IN (?)", [1, 2], [3]),
        ("id NOT IN(?)", [], [1, 2, 3]),
        ("name IN (?)", ["a", 'b,"}', None], [1, 2]),
        ("name = ?", [1, 2], [3]),
        ("? IS NULL", None, [1, 2, 3]),
        ("? IS NOT NULL", "a", [1, 2, 3]),
        ("? IS NULL", [1], []),
    ],
)
async def test_a_value_is_bound_as_its_place_needs(database, test, value, ids):
    database.ask("""INSERT INTO items VALUES (1, 'a'), (2, 'b,"}'), (3, '[1,2]')""")
    config = {"sql": f"SELECT id FROM items WHERE {test} ORDER BY id", "params": ["v"]}
    (result,) = (await database.through(config, [{"v": value}])).payloads()
    assert [row["id"] for row in result["rows"]] == ids


async def test_the_rows_of_a_batch_may_differ_in_kind(database):
    database.ask("INSERT INTO items VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd')")
    sql = "UPDATE items SET id = id + coalesce(?, ?) WHERE id IN (?) AND (? IS NULL OR id = ?)"
    rows = [
        {"a": None, "b": 10, "ids": [1, 2], "only": None},
        {"a": 20, "b": None, "ids": 3, "only": 3},
    ]
    config = {"sql": sql, "params": ["a", "b", "ids", "only", "only"], "rows": "payload"}
    assert (await database.through(config, [rows])).payloads() == [{"updated": 3}]
    assert database.ask("SELECT id FROM items ORDER BY id") == [(4,), (11,), (12,), (23,)]


async def test_any_takes_a_list_on_postgres_and_sqlite_shows_the_way(postgres, sqlite):
    postgres.ask("INSERT INTO items VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    sql = "SELECT concat(?, id) AS c FROM items WHERE id = ANY(?)"
    config, payloads = {"sql": sql, "params": ["mark", "ids"]}, [{"ids": [1, 2], "mark": "#"}]
    (result,) = (await postgres.through(config, payloads)).payloads()
    assert result["rows"] == [{"c": "#1"}, {"c": "#2"}]
    config = {"sql": "SELECT id FROM items WHERE id = ANY(?)", "params": ["ids"]}
    assert "write `IN (?)`" in (await sqlite.through(config, payloads)).error


async def test_what_is_read_from_postgres_can_be_written_back(postgres):
    literals = {
        "bytea": r"'\x00ff10'",
        "picture": r"'\x00ff10'",
        "bytea[]": r"ARRAY['\x00'::bytea, NULL]",
        "date": "'infinity'",
        "date[]": "'{-infinity,2027-01-02,0044-03-15 BC,12000-01-01}'",
        "timestamp": "'-infinity'",
        "timestamptz[]": "'{infinity,2027-01-02 03:04:05.000006+02}'",
        "time": "'24:00:00'",
        "interval": "'-1 month 90 seconds'",
        "numeric": "1234567890123456.78",
        "numeric[]": "'{{NaN,1e-40},{0.1234567890123456789012,12345678901234567890123}}'",
        "float8": "0.30000000000000004",
        "text[]": """ARRAY['a,"b', 'NULL', NULL, '']""",
        "mood[]": "'{glad}'",
        "int[]": "'{}'",
        "jsonb": """'[1234567890123456.78, {"a": null}]'""",
        "jsonb[]": """ARRAY['"1"', '[1]', '{}']::jsonb[]""",
        "int4range": "'[1,)'",
        "tstzrange": "'[2027-01-02,infinity)'",
    }
    names = [f"c{n}" for n in range(len(literals))]
    postgres.ask(f"""
        CREATE DOMAIN picture AS bytea; CREATE TYPE mood AS ENUM ('glad');
        CREATE TABLE kinds ({", ".join(map(" ".join, zip(names, literals, strict=True)))});
        INSERT INTO kinds VALUES ({", ".join(literals.values())})""")
    (read,) = (await postgres.through({"sql": "SELECT * FROM kinds"})).payloads()
    config = {"sql": f"INSERT INTO kinds VALUES ({', '.join('?' * len(names))})", "params": names}
    assert (await postgres.through(config, read["rows"])).payloads() == [{"updated": 1}]
    original, copy = postgres.ask("SELECT kinds::text FROM kinds")
    assert copy == original


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO files VALUES (1 + (1), ?)",
        'INSERT INTO files ("body", id) VALUES (?, 2)',
        "INSERT INTO files SELECT 2, decode(?, 'base64')",
        "UPDATE files SET id = 2, body = ? WHERE id = 1",
    ],
)
async def test_bytes_are_written_as_they_are_read(database, sql):
    database.ask("DROP TABLE IF EXISTS files")
    database.ask(
        f"CREATE TABLE files (id INT, body {'BYTEA' if 'post' in database.url else 'BLOB'})"
    )
    database.ask("INSERT INTO files VALUES (1, NULL)")
    config = {"sql": sql, "params": ["body"]}
    assert (await database.through(config, [{"body": "Not base64!"}])).error
    assert (await database.through(config, [{"body": "AP8Q"}])).payloads() == [{"updated": 1}]
    assert database.ask("SELECT body FROM files WHERE id = 2") == [(b"\x00\xff\x10",)]
    for test, body in [("f.body = ?", "AP8Q"), ("body IN (?)", ["AP8Q"])]:
        config = {"sql": f"SELECT body FROM files f WHERE {test}", "params": ["body"]}
        (result,) = (await database.through(config, [{"body": body}])).payloads()
        assert result["rows"] == [{"body": "AP8Q"}]


@pytest.mark.parametrize("number", [Decimal("1234567890123456.78"), 2**70, 0.1 + 0.2])
async def test_sqlite_keeps_a_numbers_digits_or_refuses_it(sqlite, number):
    assert (await sqlite.through(INSERT, [{"id": 1, "name": number}])).error is None
    assert sqlite.ask("SELECT name FROM items") == [(str(number),)]
    trial = await sqlite.through({"sql": "SELECT ? AS n", "params": ["n"]}, [{"n": number}])
    if isinstance(number, float):
        assert trial.payloads()[0]["rows"] == [{"n": number}]
    else:
        assert f"SQLite would round {number}" in trial.error


async def test_sqlite_enforces_foreign_keys(sqlite):
    sqlite.ask("CREATE TABLE parts (item INTEGER REFERENCES items)")
    assert "FOREIGN KEY" in (await sqlite.through({"sql": "INSERT INTO parts VALUES (7)"})).error
    assert sqlite.ask("SELECT * FROM parts") == []


async def test_a_failure_is_retried_before_it_continues(virtual_clock, postgres):
    postgres.ask("CREATE SEQUENCE tries")
    config = {
        "sql": "SELECT busy()",
        "failureMode": "CONTINUE",
        "engine": {"retry": {"maxAttempts": 3}},
    }
    postgres.ask("""CREATE FUNCTION busy() RETURNS int LANGUAGE plpgsql
        AS $$BEGIN RAISE 'Busy on try %', nextval('tries'); END$$""")
    trial = await postgres.through(config, ports=("default", "error"))
    (message,) = trial.messages("error")
    assert "Busy on try 3" in message.failure.detail


async def test_calls_queue_for_their_own_database_and_before_their_intent(database, tmp_path):
    is_sqlite = database.url.startswith("sqlite")
    workflows = {
        "insert": database.workflow(**INSERT),
        "beside": database.workflow(sql="SELECT 1"),
        "elsewhere": chain(node("sql", "SQL_QUERY", url="sqlite::memory:", sql="SELECT 1")),
    }
    with closing(database.connect()) as holder:
        holder.execute("BEGIN IMMEDIATE" if is_sqlite else "BEGIN; LOCK items")
        async with yukta.open_engine(tmp_path / "data") as engine:
            await engine.apply(session(**workflows))
            runs = []
            for n in range(40):
                runs.append(await engine.start(SESSION, "insert", {"id": n, "name": ""}))
                await trio.testing.wait_all_tasks_blocked()  # So they queue in this order.
            with trio.fail_after(20):
                for name in ("beside", "elsewhere"):
                    assert (await (await engine.start(SESSION, name)).wait()).status == "SUCCESS"
            for run in reversed(runs):
                await engine.command(run.id, commands.StopWorkflow(StopMode.CANCEL))
                await run.wait()
            doubts = [each for run in runs for each in (await engine.snapshot(run.id)).in_doubt]
    assert len(doubts) == (1 if is_sqlite else 24)


@pytest.mark.parametrize(
    ("url", "place"),
    [
        ("jdbc:postgresql://me:s3?cret@db:5/shop?password=s3cret", "postgresql://db:5/shop"),
        ("postgres://me:s3/cret@db/${payload.name}", "postgresql://db/shop"),
        ("postgresql:///shop?password=s3cret&host=/run/pg", "postgresql:///shop?host=/run/pg"),
        ("sqlite:///${payload.name}.db", "sqlite:////project/shop.db"),
    ],
)
def test_the_target_names_the_database_and_no_credential(url, place):
    options = sql_query.options(url=yukta.Text(url), sql="DELETE FROM items")
    message, context = (
        SimpleNamespace(payload={"name": "shop"}),
        SimpleNamespace(project_path="/project"),
    )
    assert sql_query.target(message, options, context) == f"DELETE on {place}"


async def test_sqlite_cannot_reach_yuktas_own_folder(sqlite, tmp_path):
    data = tmp_path / "data"
    (tmp_path / "link").symlink_to(data)
    for config, refusal in [
        ({"url": f"sqlite:///{data}/x.db"}, "own data folder"),
        ({"url": "sqlite:///link/x.db"}, "own data folder"),
        ({"url": "sqlite:///${payload.file}"}, "A SQLite url is"),
        ({"sql": f"ATTACH '{data}/x.db' AS own"}, "not authorized"),
        ({"sql": "ATTACH ? AS own", "params": ["file"]}, "not authorized"),
        ({"sql": f"VACUUM INTO '{data}/x.db'"}, "authoriz"),
        ({"sql": "PRAGMA soft_heap_limit = 0"}, "not authorized"),
    ]:
        config = {"sql": "CREATE TABLE t (a)"} | config
        payloads = [{"file": str(data / "x.db")}]
        result = await sqlite.through(config, payloads, data_dir=data, projectPath=str(tmp_path))
        assert refusal in result.error
    assert not (data / "x.db").exists()


async def test_a_connection_is_reused_clean_and_replaced_once_dead(postgres):
    show = "SELECT pg_backend_pid() AS pid, current_setting('search_path') AS path"
    workflows = {
        "show": postgres.workflow(sql=show),
        "set": postgres.workflow(sql="SET SCHEMA 'x'"),
    }
    async with yukta.open_engine(None) as engine:
        await engine.apply(session(**workflows))

        async def results(name):
            return (await (await engine.start(SESSION, name)).wait()).results

        (first,) = await results("show")
        assert (await results("set"), await results("show")) == ([{"updated": 0}], [first])
        postgres.ask(f"SELECT pg_terminate_backend({first['rows'][0]['pid']}, 5000)")
        assert (await results("show"))[0]["count"] == 1


async def test_a_stop_cancels_the_statement_in_the_database(postgres):
    async with yukta.open_engine(None) as engine:
        sql = "INSERT INTO items SELECT 1, pg_sleep(60)::text"
        execution = await start(engine, postgres.workflow(sql=sql, timeoutSeconds=100))
        await until_sleeping(postgres, 1)
        await engine.command(execution.id, commands.StopWorkflow(StopMode.CANCEL))
        assert (await execution.wait()).status == "STOPPED"
        await until_sleeping(postgres, 0)
    assert postgres.ask("SELECT * FROM items") == []


@pytest.mark.parametrize(("when", "doubts"), [("IMMEDIATE", 0), ("DEFERRED", 1)])
async def test_a_lost_connection_is_in_doubt_only_during_the_commit(postgres, when, doubts):
    postgres.ask(f"""
        CREATE OR REPLACE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(60); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON items DEFERRABLE INITIALLY {when}
            FOR EACH ROW EXECUTE FUNCTION stall()""")
    async with yukta.open_engine(None) as engine:
        execution = await start(engine, postgres.workflow(**INSERT), {"id": 1, "name": ""})
        ((pid,),) = await until_sleeping(postgres, 1)
        postgres.ask(f"SELECT pg_terminate_backend({pid}, 5000)")
        assert "was lost" in (await execution.wait()).error
        assert len((await engine.snapshot(execution.id)).in_doubt) == doubts


async def test_a_malformed_url_is_not_echoed_with_its_password():
    config = {"url": "postgresql://me:s3cret@[oops/db", "sql": "SELECT 1"}
    error = (await through("SQL_QUERY", config, [{}])).error
    assert "not of the form" in error
    assert "s3cret" not in error


async def test_a_crash_repeats_a_statement_only_after_listing_it_in_doubt(
    virtual_clock, database, tmp_path
):
    counts = []

    def observe():
        counts.append(len(database.ask("SELECT * FROM items")))
        database.ask("DELETE FROM items")

    workflow = database.workflow(sql="INSERT INTO items SELECT count(*), '' FROM items")
    trials = await Crashes(tmp_path / "data", workflow, observe=observe, fine=True).everywhere(
        lands=(False,)
    )
    for trial, count in zip(trials, counts, strict=False):
        assert count == 1 or (count == 2 and any(trial.doubts.values()))


@pytest.mark.parametrize(
    ("config", "place"),
    [
        ({"url": "mysql://host/name"}, "url"),
        ({"sql": "SELECT 1; DROP TABLE items"}, "sql"),
        ({"sql": "-- nothing"}, "sql"),
        ({"sql": "SELECT ?"}, "params"),
        ({"sql": "VACUUM", "rows": "payload"}, "rows"),
    ],
)
async def test_a_query_that_cannot_run_is_refused(config, place):
    config = {"url": "sqlite:///x.db", "sql": "SELECT 1"} | config
    assert await problems("SQL_QUERY", config) == [place]


@pytest.mark.parametrize(("allowed", "refused"), [("db.test", True), ("127.0.0.*", False)])
async def test_a_host_must_be_allowed(postgres, allowed, refused):
    trial = await postgres.through({"sql": "SELECT 1"}, settings={"http.allowed-hosts": allowed})
    assert ("127.0.0.1 is not in yukta.http.allowed-hosts" in str(trial.error)) == refused


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://db.test/x", "link-local"),
        ("postgresql://127.0.0.1,db.test/x", "link-local"),
        ("postgresql://127.0.0.1/x?host=db.test", "link-local"),
        ("postgresql://[::ffff:169.254.0.7]/x", "link-local"),
        ("postgresql://db.test/x?hostaddr=127.0.0.1", "may not set hostaddr"),
        ("postgresql://db.test/x?service=mine", "may not set service"),
        ("postgresql:///x", "names no host"),
    ],
)
async def test_no_url_leads_past_the_check_of_addresses(monkeypatch, url, cause):
    dialled = []
    monkeypatch.setattr(psycopg, "connect", lambda address, **_: dialled.append(address))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, "", ("169.254.0.7", 1))])
    assert cause in (await through("SQL_QUERY", {"url": url, "sql": "SELECT 1"}, [{}])).error
    assert dialled == []


async def test_postgres_cannot_reach_yuktas_own_store_by_any_name(server):
    url = server.new_database()
    config = {"url": url.replace("127.0.0.1", "localhost"), "sql": "DELETE FROM sessions"}
    trial = await through("SQL_QUERY", config, [{}], settings={"database-url": url})
    assert "leads to a Yukta store" in trial.error
