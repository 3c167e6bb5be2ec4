"""The servers that a measurement starts, and what it costs to start them."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from contrib.postgres import free_port

from ._workload import Figures

SETTLE_SECONDS = 1.0


class Launch(NamedTuple):
    """A command, and the text that it prints once it is ready."""

    command: Sequence[str]
    sign: str = "ready"


def own_function(module: str, function: str, **arguments: object) -> Launch:
    """A function of a module here, in a process of its own."""
    return Launch([sys.executable, "-m", str(__package__), module, function, json.dumps(arguments)])


def stay_ready() -> None:
    print("ready", flush=True)
    signal.pause()


@contextmanager
def running(launch: Launch, folder: Path = Path()) -> Iterator[subprocess.Popen[str]]:
    """The process, once it is ready. Afterwards its whole group is killed."""
    with subprocess.Popen(
        launch.command,
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    ) as process:
        output = process.stdout or ()
        relay = threading.Thread(target=sys.stderr.writelines, args=[output])
        try:
            for line in output:
                sys.stderr.write(line)
                if launch.sign in line:
                    break
            else:
                raise RuntimeError(f"It ended before it was ready: {launch.command}")
            relay.start()  # Or a full pipe would stall it.
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            if relay.is_alive():
                relay.join()


@contextmanager
def on_a_port(module: str, function: str, **arguments: object) -> Iterator[int]:
    with running(own_function(module, function, port=(port := free_port()), **arguments)):
        yield port


def slow_mock(delay: float) -> AbstractContextManager[int]:
    return on_a_port("http", "mock", delay=delay)


def megabytes_of(process: subprocess.Popen[str]) -> float:
    """The resident memory of a process from `running`, and of those that it started."""
    table = subprocess.check_output(["ps", "-A", "-o", "pgid=", "-o", "rss="], text=True)
    rows = [tuple(map(int, line.split())) for line in table.splitlines()]
    return sum(kibibytes for group, kibibytes in rows if group == process.pid) * 1024 / 1e6


def start_and_idle(launch: Launch) -> Figures:
    """On an empty store. An earlier start, on another, has filled the caches."""
    (elsewhere := Path("warm-up")).mkdir()
    with running(launch, elsewhere):
        pass
    began = time.perf_counter()
    with running(launch) as process:
        seconds = time.perf_counter() - began
        time.sleep(SETTLE_SECONDS)
        return {"seconds to ready": seconds, "MB when idle": megabytes_of(process)}
