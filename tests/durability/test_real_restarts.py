"""Restarts of a real server, and graceful ones in process."""

import signal

import pytest
import trio

from tests.engine.rig import approval, over_items, rigged, work
from tests.support.http_mock import HttpMock
from tests.support.server import Server, eventually
from tests.support.workflows import SESSION, chain, node, session


def test_a_waiting_run_and_the_one_queued_behind_it_outlast_term_and_kill(tmp_path):
    def waits():
        return server.get(f"/api/sessions/{SESSION}/approvals")

    with HttpMock() as mock, Server(tmp_path) as server:
        post = node("post", "HTTP_REQUEST", url=mock.url(), method="POST")
        server.apply(session(chain(post, approval(), concurrency={"limit": 1})))
        runs = [server.start_run()]
        before = eventually(waits)
        server.restart(signal.SIGTERM)
        runs.append(server.start_run())
        server.restart(signal.SIGKILL)  # The moment that the id was returned.
        assert (waits(), mock.count()) == (before, 1)
        for run in runs:
            assert [wait["executionId"] for wait in eventually(waits)] == [run]
            server.post(f"/api/executions/{run}/nodes/a/signal", name="go", decision="approve")
            assert server.wait_for(run)["status"] == "SUCCESS"
        assert mock.count() == 2


@pytest.mark.parametrize("effect", ["once", "repeatable"])
async def test_graceful_shutdowns_at_any_moment_repeat_no_call(virtual_clock, tmp_path, effect):
    first = work(seconds=1, concurrency=2, effect=effect)
    async with rigged(over_items(first, work("b", seconds=0.7)), data_dir=tmp_path) as rig:
        run = await rig.start({"items": [*range(8)]})
    calls = [*rig.calls]
    for seconds in (0, 0.001, 0.5, 1, 0.7, 1.2, 100):
        async with rigged(data_dir=tmp_path) as rig:
            await trio.sleep(seconds)
            view = await rig.adopt(run).look()
        calls += rig.calls
    assert (view.status, view.results, len(calls)) == ("SUCCESS", [*range(8)], 16)
