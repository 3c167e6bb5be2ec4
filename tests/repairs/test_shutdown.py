"""Only a command or a failure ends a run. A signal, at any moment, suspends it."""

import os
import signal
import socket
import uuid

import pytest
import trio

import yukta
from tests.engine.rig import approval, child, items, over_items, rigged
from tests.repairs.rig import RETRY
from tests.support.crashes import until_crash
from tests.support.server import PATIENCE, Server, eventually
from tests.support.workflows import SESSION, chain, node, session, settle
from yukta.model import watching_fault_points

# Python runs this as `sitecustomize`, so that the signal comes just as the runs have been launched.
CTRL_C_IN_A_BOOT = """
import os, signal
from yukta.model import watching_fault_points

def interrupt(point):
    if point == "boot.launched":
        os.kill(os.getpid(), signal.SIGINT)

watching = watching_fault_points(interrupt)
watching.__enter__()
"""


async def open_approvals(folder, count):
    """They are never parked, so the next boot has them to load."""
    async with until_crash(folder) as engine:
        await engine.apply(session(chain(approval())))
        await engine.start_batch(SESSION, "main", [{}] * count)
        await settle()
        approvals = await engine.approvals(SESSION)
    assert len(approvals) == count
    return approvals


async def still_open(folder):
    async with rigged(data_dir=folder) as rig:
        await settle()
        assert {row.status for row in await rig.history(workflow_id="main")} == {"RUNNING"}
        return await rig.engine.approvals(SESSION)


async def next_boot(folder, run):
    """How a run ends that a server left in its folder."""
    async with yukta.open_engine(folder / "data", settings={"process.allow-any": True}) as engine:
        return await engine.execution(run).wait()


async def test_ctrl_c_during_a_boot_cancels_no_run(virtual_clock, tmp_path):
    before = await open_approvals(tmp_path / "data", 300)
    (tmp_path / "sitecustomize.py").write_text(CTRL_C_IN_A_BOOT)
    server = Server(tmp_path, env={"PYTHONPATH": str(tmp_path)})
    with server.launch() as process:
        try:
            assert process.wait(PATIENCE) == 0, server.output
        finally:
            process.kill()
    assert (await still_open(tmp_path / "data"), len(before)) == (before, 300)


@pytest.mark.parametrize("point", ["boot.loaded", "boot.launched"])
async def test_a_keyboard_interrupt_in_a_boot_cancels_no_run(virtual_clock, tmp_path, point):
    def interrupt(reached):
        if reached == point:
            raise KeyboardInterrupt

    before = await open_approvals(tmp_path, 20)
    with watching_fault_points(interrupt), pytest.raises(KeyboardInterrupt):
        await still_open(tmp_path)
    assert await still_open(tmp_path) == before


async def test_a_plugin_that_raises_keyboard_interrupt_cancels_no_run(virtual_clock, tmp_path):
    @yukta.processor("INTERRUPT", effect="none")
    async def interrupt(message, options, context):
        raise KeyboardInterrupt

    async def run_it():
        async with rigged(**flows, plugins=[interrupt], data_dir=tmp_path) as rig:
            await (await rig.start(None, "other")).end()

    before = await open_approvals(tmp_path, 20)
    flows = {"main": chain(approval()), "other": chain(node("a", interrupt))}
    with pytest.raises(KeyboardInterrupt):
        await run_it()
    assert await still_open(tmp_path) == before


async def test_sigterm_amid_many_children_fails_no_run_and_repeats_no_call(tmp_path, mock):
    children = child(payload={"n": "${payload}"}, concurrency=8, engine=RETRY)
    pay = node("pay", "HTTP_REQUEST", url=mock.url("/?n=${payload.n}"), method="POST")
    with Server(tmp_path) as server:
        server.apply(session(over_items(children), child=chain(pay)))
        run = server.start_run(items(150))
        mock.block_until(20)
        assert server.stop() == 0
        assert (mock.count() < 150, "Traceback" in server.output) == (True, False)
    end = await next_boot(tmp_path, run)
    assert (end.status, end.failed_messages) == ("SUCCESS", 0)
    assert (mock.count(), len({sent.target for sent in mock.requests})) == (150, 150)


async def test_a_close_at_any_moment_amid_children_fails_no_run(virtual_clock, tmp_path):
    children = over_items(child(payload={"n": "${payload:int}"}, concurrency=2))
    async with rigged(children, child=chain(node("pay", "WORK")), data_dir=tmp_path) as rig:
        run = await rig.start(items(40))
    calls = [*rig.calls]
    for turns in range(0, 60, 3):
        async with rigged(data_dir=tmp_path) as rig:
            for _ in range(turns):
                await trio.lowlevel.checkpoint()
        calls += rig.calls
    async with rigged(data_dir=tmp_path) as rig:
        end = await rig.adopt(run).end()
    paid = sorted(call.payload["n"] for call in [*calls, *rig.calls])
    assert (end.status, paid) == ("SUCCESS", items(40)["items"])


async def test_sigterm_lets_a_program_finish_and_asks_systemd_for_the_time(tmp_path):
    gate, began, name = tmp_path / "gate", tmp_path / "began", f"yukta-test-{uuid.uuid4()}"
    os.mkfifo(gate)
    command = ["sh", "-c", f"echo once >> {began}; cat {gate}"]
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
        Server(tmp_path, "--process.allow-any=true", env={"NOTIFY_SOCKET": f"@{name}"}) as server,
    ):
        systemd.bind(f"\0{name}")
        systemd.settimeout(PATIENCE)
        server.apply(session(chain(node("a", "PROCESS_EXECUTOR", command=command))))
        run = server.start_run()
        eventually(began.exists)
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: systemd.recv(4096).startswith(b"EXTEND_TIMEOUT_USEC="))
        assert server.process.poll() is None
        gate.write_text("finished")
        assert server.process.wait(PATIENCE) == 0
    [result] = (await next_boot(tmp_path, run)).results
    assert (result["stdout"].strip(), began.read_text()) == ("finished", "once\n")
