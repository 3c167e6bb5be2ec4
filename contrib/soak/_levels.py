"""What is measured of the server, and what it means for a figure to level off."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import median
from typing import NamedTuple

import psutil

from tests.support.server import Server

Sample = dict[str, float]


class Allowance(NamedTuple):
    """How far a figure may rise from the second quarter of the soak to the last."""

    share: float
    amount: float


_ALLOWANCES = {
    "memory, MB": Allowance(0.05, 0),
    "live objects": Allowance(0.02, 0),
    "tasks": Allowance(0, 20),
    "threads": Allowance(0, 4),
    "descriptors": Allowance(0, 10),
    "child processes": Allowance(0, 2),
    "disk, MB": Allowance(0.1, 1),
}


def measure(server: Server) -> Sample:
    process = psutil.Process(server.process.pid)
    [census] = server.results(server.start_run({}, "census"))
    disk = 0
    for file in (server.folder / "data").iterdir():
        with suppress(FileNotFoundError):
            disk += file.stat().st_size
    return {
        **census,
        "memory, MB": process.memory_info().rss / 2**20,
        "threads": process.num_threads(),
        "descriptors": process.num_fds(),
        "child processes": len(process.children(recursive=True)),
        "disk, MB": disk / 2**20,
    }


def by_quarter(samples: Sequence[Sample]) -> dict[str, list[float]]:
    """The medians of each figure."""
    count = len(samples)
    quarters = [samples[count * each // 4 : count * (each + 1) // 4] for each in range(4)]
    return {
        name: [median(each[name] for each in part) for part in quarters] for name in _ALLOWANCES
    }


def still_growing(samples: Sequence[Sample]) -> Iterator[str]:
    """The first quarter is for warming up."""
    for name, (_, settled, _, last) in by_quarter(samples).items():
        share, amount = _ALLOWANCES[name]
        if last > settled * (1 + share) + amount:
            yield f"{name} did not level off: {settled:,.1f}, and then {last:,.1f}"
