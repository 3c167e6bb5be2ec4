"""A real server whose PostgreSQL is down or frozen."""

import os
import signal
from contextlib import contextmanager

from sqlalchemy import make_url

from tests.support.postgres import execute
from tests.support.server import Server, eventually
from tests.support.workflows import SESSION, chain, session


def server_on(folder, url):
    return Server(folder, env={"YUKTA_DATABASE_URL": url})


def health(server):
    return server.client.get("/actuator/health").status_code


@contextmanager
def frozen(url):
    """The processes of the tests' own PostgreSQL that serve connections, and their parent."""
    others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
    pids = [pid for [pid] in execute(url, f"SELECT pid FROM pg_stat_activity WHERE {others}")]
    [[pid_file]] = execute(url, "SELECT pg_read_file('postmaster.pid')")
    pids.append(int(pid_file.split()[0]))
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def test_a_frozen_database_gives_503_to_a_keyed_start_and_to_health(tmp_path, database_url):
    def start():
        body, headers = {"sessionId": SESSION, "workflowId": "main"}, {"idempotency-key": "k"}
        return server.client.post("/api/workflow/start", json=body, headers=headers)

    with server_on(tmp_path, database_url) as server:
        server.apply(session(chain()))
        with frozen(database_url):
            refused = start()
            assert (refused.status_code, health(server)) == (503, 503)
            assert "no answer for" in refused.text
        eventually(lambda: health(server) == 200)
        assert start().status_code == 202
        assert len(server.get("/api/executions")) == 1


def test_a_server_waits_for_a_database_that_is_down(tmp_path, postgres, database_url):
    postgres.stop()
    server = server_on(tmp_path, database_url)
    server.launch()
    try:
        eventually(lambda: "Waiting for the database" in server.output)
        postgres.start()
        eventually(lambda: "listening on" in server.output)
    finally:
        server.kill()


def test_a_server_does_not_wait_for_a_database_that_refuses_it(tmp_path, database_url):
    url = make_url(database_url).set(database="none").render_as_string(False)
    server = server_on(tmp_path, url)
    assert server.launch().wait(60) == 1
    assert '"none" does not exist' in server.output


def test_two_servers_are_down_while_their_database_is_and_both_come_back(
    tmp_path, postgres, database_url
):
    with (
        server_on(tmp_path / "a", database_url) as one,
        server_on(tmp_path / "b", database_url) as other,
    ):
        postgres.stop()
        eventually(lambda: health(one) == health(other) == 503)
        postgres.start()
        eventually(lambda: health(one) == health(other) == 200)
        one.apply(session(chain()))
        assert one.results(other.start_run({"n": 1})) == [{"n": 1}]
