"""`yukta serve --processes`: the parent, and what it does for the processes on its port."""

import json
import os
import random
import re
import signal
import socket
from collections import Counter
from contextlib import ExitStack, suppress

import httpx
import pytest

from tests.server.rig import PLUGINS, Room
from tests.server.test_lifetime import held_call, refusal
from tests.support.command_line import invoke
from tests.support.processes import answering_pid, meters_of, new_client, processes_of
from tests.support.server import PATIENCE, Server, eventually
from tests.support.workflows import SESSION, chain, session
from yukta.settings._cores import usable_cores
from yukta.telemetry._board import Family, MeterBoard, added_up

ENDED = 'yukta_execution_duration_seconds_count{status="SUCCESS"}'


def is_closed(url):
    try:
        httpx.get(url, trust_env=False, verify=False)
    except httpx.TransportError as error:
        return isinstance(error, httpx.ConnectError)
    return False


def two_free_ports():
    """The first of them. They are below those that the kernel gives out."""
    while True:
        port = random.randrange(20_000, 30_000)
        with (
            suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + 1)),
        ):
            return port


def replacement_of(gone, server):
    def newest():
        listed = processes_of(server)
        return len(listed) == 2 and gone not in listed and listed[-1]

    return eventually(newest)


def test_processes_share_a_port_and_one_that_dies_is_replaced(tmp_path, capfd):
    (tmp_path / "loaded.json").write_text(json.dumps(session(chain())))
    peer_port = two_free_ports()
    flags = ("--load=loaded.json", f"--server.peer-port={peer_port}", "--server.lease=1h")
    with Server(tmp_path, "--processes=2", *flags) as server:
        first, second = processes_of(server)
        with ExitStack() as clients:
            pids = [answering_pid(clients.enter_context(new_client(server))) for _ in range(32)]
        assert min(Counter(pids)[each.pid] for each in (first, second)) >= 14
        listed = invoke(capfd, "servers", "--url", server.url).out
        for port, each in enumerate((first, second), peer_port):
            assert re.search(rf"process {each.pid} .* 127\.0\.0\.1:{port} ", listed)
        same_port = (f"--port={httpx.URL(server.url).port}", f"--data-dir={tmp_path / 'other'}")
        assert "Cannot listen on" in invoke(capfd, "serve", "--processes=2", *same_port).err

        with first.connect() as one, second.connect() as other:
            one.apply(session(chain(), edited=chain()))
            for each in (one, other):
                each.wait_for(each.start_run())
            for each in (one, other):
                meters = meters_of(each)
                assert (meters[ENDED], meters["yukta_servers"]) == (2, 2)

        with (
            second.connect() as reader,
            reader.follow("/api/events/stream", type="WorkflowStatusChanged") as feed,
        ):
            first.send_signal(signal.SIGKILL)
            assert next(feed).data["type"] == "EventsMissed"
            with replacement_of(first, server).connect() as new:
                new.wait_for(run := new.start_run())
                assert next(feed).data["event"]["executionId"] == run
                assert meters_of(new)[ENDED] == 3
                assert new.get(f"/api/sessions/{SESSION}")["workflowIds"] == ["main", "edited"]
        assert server.output.count("listening on") == 1

        server.kill()
        eventually(lambda: is_closed(server.url))


def test_a_process_that_stays_frozen_is_killed_and_replaced(tmp_path):
    with Server(tmp_path, "--processes=2", "--server.lease=1500ms") as server:
        frozen, _ = processes_of(server)
        frozen.send_signal(signal.SIGSTOP)
        eventually(lambda: f"process {frozen.pid} is stuck or frozen" in server.output)
        replacement_of(frozen, server)
        with pytest.raises(ProcessLookupError):
            os.kill(frozen.pid, 0)


def test_ctrl_c_to_every_process_counts_once_and_the_second_does_not_wait(tmp_path):
    flags = ("--processes=2", "--execution.shutdown-timeout=1h")
    with Server(tmp_path, *flags, plugins=PLUGINS) as server:
        busy, idle = processes_of(server)
        with busy.connect() as pinned:
            landing = held_call(Room(pinned, "s"), tmp_path / "lands")
            held_call(Room(pinned, "s"), tmp_path / "never")
            for each in (server.process, busy, idle):
                each.send_signal(signal.SIGINT)
            eventually(lambda: len(pinned.get("/api/servers")) == 1)
            (tmp_path / "lands").touch()
            eventually(
                lambda: pinned.get(f"/api/executions/{landing}/nodes/hold/output")["messages"]
            )
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE) == 0
        assert is_closed(server.url)
        assert server.output == f"Yukta is listening on {server.url}\n"


def test_an_error_at_boot_is_shown_once(tmp_path):
    assert refusal(tmp_path, "--processes=3", "--plugin=none.py").count("Cannot load") == 1


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--session.store-type=in-memory", "must be 1 with the in-memory store"),
        ("--server.peer-port=65535", "each further process takes the next port"),
    ],
)
def test_settings_that_processes_cannot_share_are_refused(capfd, tmp_path, flag, message):
    assert message in invoke(capfd, "serve", "--processes=2", f"--data-dir={tmp_path}", flag).err


@pytest.mark.parametrize(("quota", "cores"), [("max", 8), ("250000", 3), ("10000", 1)])
def test_auto_keeps_to_the_quota_of_a_cgroup_above(tmp_path, monkeypatch, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    for folder in ("proc/self", "sys/fs/cgroup/slice/unit"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/slice/unit\n")
    (tmp_path / "sys/fs/cgroup/slice/cpu.max").write_text(f"{quota} 100000\n")
    assert usable_cores(tmp_path) == cores


def test_meters_add_up_by_name_and_labels_from_what_each_process_wrote_last():
    def calls(**counts):
        return [Family("calls", "", "counter", [("", {"to": k}, n) for k, n in counts.items()])]

    board = MeterBoard(3)
    for index, families in [(0, calls(a=100, b=100)), (1, calls(a=2, b=3)), (0, calls(b=1))]:
        board.write(index, families)
    assert added_up(board.read_all()) == calls(b=4, a=2)
