"""Throw-away workers and Dask clusters, as real processes that listen on loopback only."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Self

ROOT = Path(__file__).parents[1]
PATIENCE = 60

_LOOPBACK = ("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0")
_NO_PAGES = {
    "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES": "[]",
    "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
}


class Process:
    """`python -m` with these arguments. It works in `folder`, and is killed when its block ends."""

    def __init__(self, folder: Path, *arguments: str, env: Mapping[str, str] = {}) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._log = folder / "output.log"
        inherited = {key: value for key, value in os.environ.items() if "YUKTA_" not in key}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *arguments],
                env={**inherited, "PYTHONPATH": str(ROOT), **env},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGKILL)

    @property
    def output(self) -> str:
        return self._log.read_text()

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)


def worker(
    folder: Path, server: str, token: str, *flags: str, env: Mapping[str, str] = {}
) -> Process:
    command = ("yukta", "worker", f"--server={server}", *flags)
    return Process(folder, *command, env={"YUKTA_WORKERS_TOKEN": token, **env})


class DaskScheduler(Process):
    """Its scheduling is left at Dask's defaults."""

    def __init__(self, folder: Path) -> None:
        self._contact = folder / "scheduler.json"
        command = ("dask", "scheduler", "--port=0", f"--scheduler-file={self._contact}")
        super().__init__(folder, *command, *_LOOPBACK, env=_NO_PAGES)

    @property
    def address(self) -> str:
        """Waits until it listens."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline and self.process.poll() is None:
            try:
                return str(json.loads(self._contact.read_text())["address"])
            except (FileNotFoundError, ValueError):
                time.sleep(0.02)
        raise RuntimeError(f"The scheduler did not start:\n{self.output}")

    def worker(self, folder: Path, threads: int = 1) -> Process:
        command = ("dask", "worker", self.address, f"--nthreads={threads}", "--no-nanny")
        return Process(folder, *command, f"--local-directory={folder}", *_LOOPBACK, env=_NO_PAGES)
