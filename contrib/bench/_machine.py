"""The hardware behind a set of figures."""

import os
import platform
import re
import sqlite3
import statistics
import tempfile
import timeit
from pathlib import Path

import psutil


def describe_machine(scratch: Path) -> dict[str, object]:
    return {
        "processor": _processor(),
        "cores": psutil.cpu_count(),
        "memory GiB": round(psutil.virtual_memory().total / 2**30, 1),
        "fsync ms": round(_fsync_seconds(scratch) * 1000, 3),
        "load at start": round(psutil.getloadavg()[0], 2),
        "system": platform.platform(),
        "Python": platform.python_version(),
        "SQLite": sqlite3.sqlite_version,
    }


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return model[1] if model else platform.machine()


def _fsync_seconds(folder: Path) -> float:
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:

        def append_page() -> None:
            file.write(bytes(4096))
            os.fsync(file)

        return statistics.median(timeit.repeat(append_page, number=1, repeat=50))
