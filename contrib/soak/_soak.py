"""The clients, the sampling, and the report."""

import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import psutil

from tests.support.http_mock import HttpMock
from tests.support.server import Server
from yukta.model import UNFINISHED

from ._levels import Sample, by_quarter, measure, still_growing
from ._scenarios import SCENARIOS, workflows

_CLIENTS = 4
_SECONDS_PER_SAMPLE = 15
_FEWEST_SAMPLES = 8
_FAULTS_SHOWN = 10
_FLAGS = (
    "--retention.max-age=30s",
    "--start.idempotency-ttl=30s",
    "--process.allow-any=true",
    "--plugin=contrib.soak._census",
)


@dataclass
class Report:
    samples: list[Sample] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    scenarios: int = 0
    share_of_a_core: float = 0.0

    @property
    def failures(self) -> list[str]:
        return [*self.faults[:_FAULTS_SHOWN], *still_growing(self.samples)]

    def __str__(self) -> str:
        rows = (
            f"{name:<20}" + "".join(f"{level:>12,.1f}" for level in levels)
            for name, levels in by_quarter(self.samples).items()
        )
        load = f"{self.scenarios:,} scenarios, on {self.share_of_a_core:.0%} of a core"
        heading = f"{load}, with {len(self.faults)} faults. Medians of each quarter:"
        return "\n".join([heading, *rows, *self.failures, "FAILED" if self.failures else "PASSED"])


def soak(folder: Path, seconds: float, rate: float) -> Report:
    """`rate` scenarios a second, or fewer if the server cannot keep up."""
    report = Report()
    with HttpMock() as mock, Server(folder, *_FLAGS) as server, ThreadPoolExecutor() as pool:
        server.apply(workflows(mock))
        began = time.monotonic()
        clients = [
            pool.submit(_run_scenarios, server, Random(n), began + seconds, _CLIENTS / rate, report)
            for n in range(_CLIENTS)
        ]
        samples = max(_FEWEST_SAMPLES, int(seconds / _SECONDS_PER_SAMPLE))
        for number in range(1, samples + 1):
            _sleep_until(began + seconds * number / samples)
            report.samples.append(measure(server))
        report.scenarios = sum(client.result() for client in clients)
        busy = sum(psutil.Process(server.process.pid).cpu_times()[:2])
        report.share_of_a_core = busy / (time.monotonic() - began)
        for status in UNFINISHED:
            left = server.get("/api/executions", status=status)
            report.faults += [f"Run {run['executionId']} is stuck as {status}" for run in left]
        if server.stop() != 0 or "Traceback" in server.output:
            report.faults.append(f"The server met a fault; see {folder / 'server.log'}")
    return report


def _run_scenarios(server: Server, dice: Random, end: float, gap: float, report: Report) -> int:
    done = 0
    while (began := time.monotonic()) < end:
        done += 1
        try:
            dice.choice(SCENARIOS)(server, dice)
        except Exception:
            report.faults.append(traceback.format_exc(limit=3))
        _sleep_until(began + dice.uniform(0, 2 * gap))
    return done


def _sleep_until(moment: float) -> None:
    time.sleep(max(0, moment - time.monotonic()))
