import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
import trio

from tests.support.programs import program
from tests.support.server import ROOT, Server
from tests.support.workflows import line, node, session
from yukta.server._systemd import feed_watchdog, notify

UNIT = ROOT / "contrib/systemd/yukta.service"


@pytest.fixture
def manager(monkeypatch):
    """Stands where systemd would."""
    name = f"yukta-test-{uuid.uuid4()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as own:
        own.bind(f"\0{name}")
        own.settimeout(60)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
        yield own


def received_so_far(manager):
    manager.setblocking(False)
    messages = []
    while True:
        try:
            messages.append(manager.recv(4096))
        except BlockingIOError:
            return messages


def test_the_unit_passes_systemds_own_check(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/yukta/bin", str(Path(sys.executable).parent)))
    checked = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True)
    assert (checked.returncode, checked.stdout, checked.stderr) == (0, b"", b"")


@pytest.mark.parametrize("processes", [1, 2])
def test_a_server_reports_ready_alive_and_stopping_and_reads_its_credentials(
    manager, tmp_path, processes
):
    (tmp_path / "YUKTA_SECRET_mail-key").write_text("dummy\n")
    unit = {"WATCHDOG_USEC": "60000000", "CREDENTIALS_DIRECTORY": str(tmp_path)}
    source = node("in", "CONSTANT_SOURCE", variables={"key": "decrypted:mail-key"})
    with Server(tmp_path, f"--processes={processes}", env=unit) as server:
        assert manager.recv(4096).decode() == f"READY=1\nSTATUS=Listening on {server.url}"
        assert manager.recv(4096) == b"WATCHDOG=1"
        server.apply(session(line(source, node("out", "CONSOLE_TERMINAL"))))
        assert server.results(server.start_run()) == [{"key": "******"}]
        assert server.stop() == 0
    assert received_so_far(manager).count(b"STOPPING=1") == 1


@pytest.mark.parametrize(("pid", "feedings"), [(os.getpid, 6), (os.getppid, 0)])
async def test_the_watchdog_is_fed_three_times_a_period_if_it_is_ours(
    manager, virtual_clock, monkeypatch, pid, feedings
):
    monkeypatch.setenv("WATCHDOG_USEC", "30000000")
    monkeypatch.setenv("WATCHDOG_PID", str(pid()))
    with trio.move_on_after(59):
        await feed_watchdog()
    assert received_so_far(manager) == [b"WATCHDOG=1"] * feedings


def test_a_manager_that_is_gone_does_not_fail_the_server(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "gone"))
    notify("READY=1")
    assert "Cannot notify systemd" in caplog.text
