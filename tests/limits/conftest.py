"""One real server for all these tests, under a cap on memory and time, with a run that goes on."""

import psutil
import pytest

from tests.limits.rig import Arena
from tests.support.server import Server, eventually
from tests.support.workflows import chain, each, node, session

MOST_MEMORY = 512 * 2**20  # On top of what the idle server has.
MOST_SECONDS = 15  # Of processor time in one test, so a busy machine does not matter.
_FLAGS = ("--process.allow-any=true", "--script.timeout-ms=300")
_PLUGINS = ("tests.limits.rig", "contrib.soak._census")


@pytest.fixture(scope="session")
def capped_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("limits"), *_FLAGS, plugins=_PLUGINS) as server:
        process = psutil.Process(server.process.pid)
        if hasattr(process, "rlimit"):
            process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + MOST_MEMORY,) * 2)
        server.apply(session(chain(each(), node("tick", "DELAY", delayMs=20)), "bystander"))
        yield server, process


@pytest.fixture
def arena(capped_server, tmp_path):
    server, process = capped_server
    bystander = server.start_run({"items": [0] * 10_000}, session="bystander")

    def ticks():
        snapshot = server.get(f"/api/executions/{bystander}")
        assert snapshot["status"] == "RUNNING"
        return snapshot["tasks"][-1]["metadata"]["received"]

    spent, logged = sum(process.cpu_times()[:2]), len(server.output)
    yield Arena(server, tmp_path)
    before = ticks()
    eventually(lambda: ticks() > before)
    server.post(f"/api/executions/{bystander}/stop", mode="KILL")
    assert sum(process.cpu_times()[:2]) - spent < MOST_SECONDS
    assert "Traceback" not in server.output[logged:]
