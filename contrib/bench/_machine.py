"""The hardware behind a set of figures."""

import importlib.metadata
import os
import platform
import re
import sqlite3
import statistics
import subprocess
import tempfile
import timeit
from pathlib import Path

import psutil

from contrib.postgres import PostgresMissing, find_binaries


def describe_machine(scratch: Path) -> dict[str, object]:
    return {
        "processor": _processor(),
        "cores": psutil.cpu_count(),
        "memory GiB": round(psutil.virtual_memory().total / 2**30, 1),
        "fsync ms": round(_fsync_seconds(scratch) * 1000, 3),
        "system": f"{platform.system()} {platform.machine()}",
        "Python": platform.python_version(),
        "SQLite": sqlite3.sqlite_version,
        "PostgreSQL": _postgres_version(),
        "Yukta": importlib.metadata.version("yukta"),
    }


def busy_percent() -> float:
    """How much of the processor other programs are using just now."""
    return psutil.cpu_percent(interval=0.5)


def _postgres_version() -> str:
    try:
        return subprocess.check_output([find_binaries() / "postgres", "-V"], text=True).split()[2]
    except PostgresMissing:
        return "none"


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
