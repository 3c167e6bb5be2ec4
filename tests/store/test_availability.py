"""What callers get from a store that is failing or frozen."""

import threading

import pytest
import trio
import trio.testing
from sqlalchemy.exc import OperationalError

from tests.support.crashes import Wrapped, settings_for
from yukta.model import Unavailable
from yukta.store import backend_for, open_store, retries_through_outages


def outage():
    return OperationalError("SELECT", None, OSError("the disk is away"))


@pytest.fixture
def settings(tmp_path):
    return settings_for(tmp_path)


@pytest.fixture
def remote_settings(tmp_path, database_url):
    return settings_for(tmp_path, {"database-url": database_url})


async def test_a_request_gives_up_on_a_failing_commit_which_is_made_later(virtual_clock, settings):
    class Failing(Wrapped):
        is_away = False

        def commit(self, number, write):
            if self.is_away:
                raise outage()
            super().commit(number, write)

    async with open_store(settings, backend := Failing(backend_for(settings))) as store:
        backend.is_away = True
        store.entries.put("space", "key", 1)
        with pytest.raises(Unavailable, match="not taking writes: the disk is away"):
            await store.confirm()
        backend.is_away = False
        await store.confirm()
    async with open_store(settings) as store:
        assert await store.entries.get("space", "key") == 1


async def test_a_failing_read_fails_a_request_but_is_retried_for_a_run(virtual_clock, settings):
    failures = [outage(), outage()]

    def read():
        if failures:
            raise failures.pop()
        return "read"

    async with open_store(settings) as store:
        with pytest.raises(Unavailable, match="cannot be read: the disk is away"):
            await store.read(read)
        retries_through_outages.set(True)
        assert await store.read(read) == "read"


async def test_a_frozen_database_fails_reads_and_is_logged_until_it_answers(
    mock_clock, tmp_path, caplog
):
    class Freezing(Wrapped):
        def commit(self, number, write):
            if number:
                thawed.wait()
            super().commit(number, write)

    async def pass_time(seconds):
        for _ in range(seconds):
            await trio.testing.wait_all_tasks_blocked()
            mock_clock.jump(1)

    thawed = threading.Event()
    settings = settings_for(tmp_path, {"server.processes": 2})
    async with open_store(settings, Freezing(backend_for(settings))) as store:
        try:
            store.entries.put("space", "key", 1)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(pass_time, 12)
                with pytest.raises(Unavailable, match="cannot be read: no answer for"):
                    await store.read(thawed.wait)
        finally:
            thawed.set()
        assert "not taking writes, so runs wait: no answer" in caplog.text
        await store.barrier()
        await pass_time(4)
        assert "The store answers again" in caplog.text


async def test_retention_tries_again_after_an_outage(virtual_clock, tmp_path, caplog):
    class FailingOnce(Wrapped):
        def used_bytes(self):
            if not caplog.records:
                raise outage()
            swept.append(True)
            return super().used_bytes()

    settings, swept = settings_for(tmp_path, {"retention.max-age": "30s"}), []
    async with open_store(settings, FailingOnce(backend_for(settings))):
        await trio.sleep(1.5)
    assert "Retention will try again" in caplog.text
    assert swept == [True]


async def test_a_store_waits_for_its_database_only_if_asked_to(
    virtual_clock, postgres, remote_settings, caplog
):
    async def start_later():
        await trio.sleep(3)
        postgres.start()

    postgres.stop()
    with pytest.raises(Unavailable, match="Cannot open the database"):
        async with open_store(remote_settings):
            pass
    async with trio.open_nursery() as nursery:
        nursery.start_soon(start_later)
        async with open_store(remote_settings, waits_for_database=True) as store:
            assert store.members.me.is_ready
    assert caplog.text.count("Waiting for the database") == 1
