"""`python -m contrib.scaling` prints the table in docs/deployment.md. It needs two idle cores."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click
import psutil

from contrib import pools
from tests.support.server import Server, eventually
from tests.support.workflows import chain, each, node, session

from . import nodes

_TOKEN = "for-this-measurement"
_PLACES = {"On the server": None, "Workers": "workers", "Dask": "dask"}
_MESSAGES = {"PURE": 20_000, "ONCE": 1000, "CRUNCH": 60}


class Cost(NamedTuple):
    """Seconds for each message."""

    wall: float
    server_cpu: float


class Bench:
    def __init__(self, folder: Path, stack: ExitStack, repeat: int) -> None:
        self._folders = (folder / str(number) for number in count())
        self._repeat = repeat
        self._scheduler = stack.enter_context(pools.DaskScheduler(next(self._folders)))
        flags = (f"--workers.token={_TOKEN}", f"--clusters.dask={self._scheduler.address}")
        server = Server(next(self._folders), *flags, plugins=[nodes.__name__])
        self._server = stack.enter_context(server)

    @contextmanager
    def worker(self, pool: str, slots: int) -> Iterator[None]:
        folder = next(self._folders)
        if pool == "dask":
            worker, ready = self._scheduler.worker(folder, slots), "Registered to"
        else:
            flags = [f"--pool={pool}", f"--capacity={slots}", f"--plugin={nodes.__name__}"]
            flags += [f"--type={name}" for name in _MESSAGES]
            worker, ready = pools.worker(folder, self._server.url, _TOKEN, *flags), "Working for"
        with worker:
            eventually(lambda: ready in worker.output)
            yield

    def cost(self, node_type: str, pool: str | None) -> Cost:
        """The median, after a run that warms everything up."""
        engine = {"placement": {"pool": pool}} if pool else {}
        self._server.apply(session(chain(each(), node("work", node_type, engine=engine))))
        _, *costs = (self._run(_MESSAGES[node_type]) for _ in range(1 + self._repeat))
        return Cost(*map(median, zip(*costs, strict=True)))

    def _run(self, messages: int) -> Cost:
        server, process = self._server, psutil.Process(self._server.process.pid)
        clocks: list[Callable[[], float]] = [time.monotonic, lambda: sum(process.cpu_times()[:2])]
        before = [clock() for clock in clocks]
        ended = server.wait_for(server.start_run({"items": list(range(messages))}))
        if ended["status"] != "SUCCESS":
            raise click.ClickException(f"A run did not succeed: {ended}")
        return Cost(
            *((clock() - was) / messages for clock, was in zip(clocks, before, strict=True))
        )

    def row(self, pool: str | None) -> list[str]:
        if pool is None:
            return [*self._attempts(pool), "-"]
        with self.worker(pool, slots=4):
            attempts = self._attempts(pool)
        with self.worker(pool, slots=1):
            alone = self.cost("CRUNCH", pool)
            with self.worker(pool, slots=1):
                together = self.cost("CRUNCH", pool)
        return [*attempts, f"{alone.wall / together.wall:.2f}x"]

    def _attempts(self, pool: str | None) -> list[str]:
        costs = (self.cost(node_type, pool).server_cpu for node_type in ("PURE", "ONCE"))
        return [f"{cpu * 1e6:,.0f} µs ({float(f'{1 / cpu:.2g}'):,.0f}/s)" for cpu in costs]


@click.command(context_settings={"show_default": True})
@click.option("--repeat", type=click.IntRange(min=1), default=3, help="Measurements of each.")
def main(repeat: int) -> None:
    """Print the server's CPU time for each attempt, and the gain from a second worker."""
    click.echo("| | Pure call | `once` call | Two workers against one |\n|---|---|---|---|")
    with TemporaryDirectory(dir="/var/tmp") as folder, ExitStack() as stack:
        bench = Bench(Path(folder), stack, repeat)
        for name, pool in _PLACES.items():
            click.echo(f"| {' | '.join([name, *bench.row(pool)])} |")


main()
