"""A store that takes no more: no false success, no unrecorded call, and a recovery afterwards."""

import resource
import signal

import pytest
import trio

import yukta
from tests.engine.rig import approval, items, over_items, work
from tests.support.http_mock import Answer, HttpMock
from tests.support.server import Server, eventually
from tests.support.workflows import SESSION, chain, each, node, session, settle
from yukta import commands

needs_prlimit = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Needs Linux's prlimit")


async def pragma(rig, text):
    """Have SQLite itself refuse the writer."""
    store = rig.engine.store
    await store.maintain(lambda: store.backend.real._driver.execute(f"PRAGMA {text}").fetchall())


async def test_a_database_with_no_free_page_holds_the_run_until_there_is_room(virtual_clock, boot):
    payloads = [str(n) * 20_000 for n in range(5)]
    async with boot(over_items(work(seconds=1))) as rig:
        run = await rig.start({"items": payloads})
        await settle()
        await pragma(rig, "max_page_count = 1")
        with trio.move_on_after(20):
            await rig.engine.execution(run.id).wait()
            raise AssertionError("An end that is not stored was reported")
        with pytest.raises(yukta.Unavailable, match="database or disk is full"):
            await rig.start()
        assert len(rig.calls) == 1
        await pragma(rig, "max_page_count = 1000000")
        view = await run.end()
    assert (view.status, view.results, view.calls.payloads("a")) == ("SUCCESS", payloads, payloads)


async def test_a_start_that_was_refused_never_acts(virtual_clock, boot):
    async with boot(over_items(work())) as rig:
        await pragma(rig, "query_only = 1")
        with pytest.raises(yukta.Unavailable):
            await rig.start(items(1), key="once")
        await pragma(rig, "query_only = 0")
        await trio.sleep(1)
        assert (await (await rig.start(items(1), key="once")).end()).status == "SUCCESS"
    assert len(rig.calls) == 1


async def test_nothing_is_acknowledged_or_shown_that_is_not_stored(virtual_clock, boot):
    async with boot(chain(approval())) as rig:
        run = await rig.start()
        await settle()
        await pragma(rig, "query_only = 1")
        for attempt in (
            lambda: run.send(commands.SignalNode("a", "go", "approve")),
            lambda: rig.engine.snapshot(run.id),
            lambda: rig.engine.history.results(run.id),
            lambda: rig.apply(chain()),
        ):
            with pytest.raises(yukta.Unavailable):
                await attempt()
    async with boot() as rig:
        assert [wait.execution_id for wait in await rig.adopt(run).waits()] == [run.id]


@needs_prlimit
@pytest.mark.parametrize("crashes", [False, True])
def test_a_server_whose_files_cannot_grow_answers_503_and_goes_on_later(tmp_path, crashes):
    def limit_files(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with HttpMock() as mock, Server(tmp_path) as server:
        mock.on("/", Answer(held=True))
        post = node(
            "post", "HTTP_REQUEST", url=mock.url(), method="POST", body="${payload}", concurrency=1
        )
        server.apply(session(chain(each(), post)))
        run = server.start_run(items(3))
        mock.block_until(1)
        limit_files((tmp_path / "data" / "yukta.db-wal").stat().st_size)
        mock.release()
        eventually(lambda: "not taking writes" in server.output)
        body = {"sessionId": SESSION, "workflowId": "main", "payload": items(1)}
        assert server.client.post("/api/workflow/start", json=body).status_code == 503
        assert (server.client.get("/actuator/health").status_code, mock.count()) == (503, 1)
        if crashes:
            assert len(server.restart(signal.SIGKILL).wait_for(run)["inDoubt"]) == 1
            run = server.post(f"/api/executions/{run}/recover")["executionId"]
        else:
            limit_files(resource.RLIM_INFINITY)
        assert (server.wait_for(run)["status"], len(server.results(run))) == ("SUCCESS", 3)
        assert [request.json for request in mock.requests] == [1] * crashes + [1, 2, 3]


async def test_a_recovery_that_was_refused_can_be_asked_for_again(virtual_clock, boot):
    def refuse_writes(*_):
        rig.engine.observers.clear()
        rig.engine.store.backend.real._driver.execute("PRAGMA query_only = 1")

    async with boot(over_items(work(hangOn=[2], times=1))) as rig:
        run = await rig.start()
        await settle()
    async with boot() as rig:
        await settle()
        rig.engine.observers.append(refuse_writes)  # Once the copy is stored.
        with pytest.raises(yukta.Unavailable):
            await rig.adopt(run).send(commands.Recover())
        await pragma(rig, "query_only = 0")
        await trio.sleep(1)
        assert (await (await rig.adopt(run).send(commands.Recover())).end()).results == [1, 2, 3]
