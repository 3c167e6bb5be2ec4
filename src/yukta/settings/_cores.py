"""How many cores this process can keep busy."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """Those that it may run on, or fewer under a cgroup's CPU quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    return min([len(affinity(0)) if affinity else os.cpu_count() or 1, *_quotas(root)])


def _quotas(root: Path) -> Iterator[int]:
    """Of its cgroup (version 2) and of each above it, rounded up."""
    try:
        own = Path((root / "proc/self/cgroup").read_text().partition("0::/")[2].strip())
    except OSError:
        return
    for group in (own, *own.parents):
        with suppress(OSError, ValueError):  # With no quota, the file is missing or says "max".
            quota, period = (root / "sys/fs/cgroup" / group / "cpu.max").read_text().split()
            yield math.ceil(int(quota) / int(period))
