"""DBOS, with workflows called directly rather than through a queue, which polls.

Runs go on threads, where they are faster than as coroutines.
"""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from dbos import DBOS, DBOSConfig

from contrib.postgres import postgres_server

from ._processes import own_function, start_and_idle, stay_ready
from ._workload import STEPS, Figures, Job, Payload, bump, payload, runs_on_threads

POOL_SIZE = 32  # A connection for each run in flight.


def runs(database: str, in_flight: int) -> Figures:
    step = DBOS.step()(bump)

    @DBOS.workflow()
    def chain(state: Payload) -> Payload:
        for _ in range(STEPS):
            state = step(state)
        return state

    with _launched(database):
        return runs_on_threads(chain, in_flight)


def fan_out(database: str, count: int, at_once: int, sleep: float) -> Figures:
    slots = asyncio.Semaphore(at_once)

    @DBOS.step()
    async def nap(item: Payload) -> Payload:
        # Steps must start in a fixed order, so the limit is inside the step.
        async with slots:
            await asyncio.sleep(sleep)
        return bump(item)

    @DBOS.workflow()
    async def scatter(count: int) -> list[Payload]:
        return await asyncio.gather(*(nap(payload(n)) for n in range(count)))

    async def measure() -> Figures:
        for job in Job.warm_up_then_measured(count):
            figures = job.finish(await scatter(job.count), steps=1)
        return figures

    with _launched(database):
        return asyncio.run(measure())


def start_up(database: str) -> Figures:
    return start_and_idle(own_function("dbos", "idle", database=database))


def idle(database: str) -> None:
    with _launched(database):
        stay_ready()


@contextmanager
def _launched(database: str) -> Iterator[None]:
    with ExitStack() as stack:
        if database == "postgres":
            url = stack.enter_context(postgres_server()).new_database()
        else:
            url = _sqlite_in_wal_mode()
        config = DBOSConfig(
            name="bench",
            system_database_url=url,
            sys_db_pool_size=POOL_SIZE,
            log_level="WARNING",
            enable_otlp=False,
        )
        DBOS(config=config)
        DBOS.launch()
        stack.callback(DBOS.destroy)
        yield


def _sqlite_in_wal_mode() -> str:
    """DBOS leaves the journal mode alone. WAL is faster, and every commit is still fsynced."""
    with closing(sqlite3.connect("dbos.sqlite")) as connection:
        connection.execute("PRAGMA journal_mode=WAL")
    return "sqlite:///dbos.sqlite"
