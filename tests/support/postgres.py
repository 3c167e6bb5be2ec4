"""Fixtures for a real PostgreSQL: one server for all tests, and an empty database for each."""

import os

import psycopg
import pytest

from contrib.postgres import PostgresMissing, postgres_server


@pytest.fixture(scope="session")
def postgres():
    """A test that stops it starts it again."""
    try:
        with postgres_server() as server:
            yield server
    except PostgresMissing as missing:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(missing))


@pytest.fixture
def database_url(postgres):
    if not postgres.running:
        postgres.start()
    # A new database would do, but takes ten times as long to make and to remove.
    execute(postgres.url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return postgres.url


@pytest.fixture(params=["file", "postgres"])
def durable(request):
    """The settings that choose each store that outlasts a crash."""
    is_file = request.param == "file"
    return {} if is_file else {"database-url": request.getfixturevalue("database_url")}


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def hang_up(url):
    """Cut every connection to that database."""
    execute(
        url,
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid <> pg_backend_pid()",
    )
