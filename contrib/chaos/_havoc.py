"""The signals, and the reckoning."""

import random
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from signal import SIGINT, SIGKILL, SIGTERM, Signals

from contrib.postgres import PostgresServer
from tests.support.http_mock import HttpMock
from tests.support.server import Server

from ._customers import Address, Customer, faults_of
from ._report import Report
from ._shop import CALLS_PER_ORDER, Shop, orders

_DATABASE_RESTART_EVERY = 11
_BOOT_SIGNAL_EVERY = 5
_ABORTED_RUNS_READ = 200
_LONGEST_SILENCE = 60.0


def wreak_havoc(
    folder: Path, kills: int, seed: int, clients: int, postgres: PostgresServer | None = None
) -> Report:
    """On SQLite in `folder`, or on a new database of `postgres`, which is restarted too."""
    env = {"YUKTA_DATABASE_URL": postgres.new_database()} if postgres else {}
    address = Address()
    with HttpMock() as mock, Server(folder, env=env) as server:
        shop = Shop(mock)
        customers = [Customer(number, address, shop) for number in range(clients)]
        server.apply(orders(mock.url))
        address.open(server.url)
        for customer in customers:
            customer.start()
        killer = _Killer(server, postgres, shop, address, random.Random(seed))
        try:
            for life, how in enumerate(_signals(kills)):
                if not killer.strike(life, how, most_calls=2 * clients * CALLS_PER_ORDER):
                    break
            address.close()
        except BaseException:
            address.close(patience=0)
            raise
        finally:
            for customer in customers:
                customer.join()
        left = [run["executionId"] for run in server.get("/api/executions", status="RUNNING")]
    return _reckon(killer, kills, shop, customers, left)


def _signals(kills: int) -> Iterator[Signals]:
    """A graceful signal follows every other kill."""
    for number in range(kills):
        yield SIGKILL
        if number % 2 == 0:
            yield SIGINT if number % 4 else SIGTERM


class _Killer:
    """Its moments are counted in calls, not seconds, so a slow machine gets as much work done."""

    def __init__(
        self,
        server: Server,
        postgres: PostgresServer | None,
        shop: Shop,
        address: Address,
        dice: random.Random,
    ) -> None:
        self.blows = Counter({"SIGKILL under load": 0})
        self.harms: list[str] = []  # What graceful signals did that they must not.
        self._aborted: set[str] = set()
        self._server, self._postgres = server, postgres
        self._shop, self._address, self._dice = shop, address, dice
        self._boot_time = 0.0

    def strike(self, life: int, how: Signals, most_calls: int) -> bool:
        """One life of the server, and the boot of the next. False if no work gets done."""
        if self._postgres and life % _DATABASE_RESTART_EVERY == 0:
            self._let_work(most_calls)
            self._postgres.restart(self._dice.choice(("immediate", "fast")))
            self.blows["database restarts"] += 1
        if not self._let_work(most_calls):
            return False
        self._address.is_up.clear()
        sent = [how]
        if (code := self._stop(how, "under load")) and how != SIGKILL:
            self.harms.append(f"{how.name} ended the server with {code}:\n{self._server.output}")
        if life % _BOOT_SIGNAL_EVERY == _BOOT_SIGNAL_EVERY - 1:
            sent.append(self._dice.choice((SIGKILL, SIGTERM, SIGINT)))
            self._server.launch()
            time.sleep(self._boot_time * self._dice.uniform(0.8, 1))  # Recovery comes last.
            self._stop(sent[-1], "during a boot")
        began = time.monotonic()
        self._server.start()
        self._boot_time = time.monotonic() - began
        self._note_aborted_runs(sent)
        self._address.open(self._server.url)
        return True

    def _note_aborted_runs(self, sent: list[Signals]) -> None:
        newest = self._server.get("/api/executions", status="ABORTED", limit=_ABORTED_RUNS_READ)
        aborted = {run["executionId"] for run in newest} - self._aborted
        self._aborted |= aborted
        if SIGKILL not in sent:
            names = " and ".join(how.name for how in sent)
            self.harms += [f"Run {run} was aborted by {names}" for run in aborted]

    def _let_work(self, most_calls: int) -> bool:
        arrivals = self._shop.arrivals
        while arrivals.acquire(blocking=False):
            pass
        calls = range(self._dice.randint(1, most_calls))
        has_worked = all(arrivals.acquire(timeout=_LONGEST_SILENCE) for _ in calls)
        time.sleep(self._dice.uniform(0, 0.02))
        return has_worked

    def _stop(self, how: Signals, when: str) -> int:
        """Returns the exit code."""
        if self._server.process.poll() is not None:
            raise RuntimeError(f"The server ended by itself:\n{self._server.output}")
        code: int = self._server.stop(how)
        self._shop.catch_up()  # Or a customer could be told that a call on its way never came.
        self.blows[f"{how.name} {when}"] += 1
        return code


def _reckon(
    killer: _Killer, kills: int, shop: Shop, customers: list[Customer], left: list[str]
) -> Report:
    placed = [order for customer in customers for order in customer.orders]
    outcomes = Counter(outcome for order in placed for outcome in order.outcomes.values())
    faults = faults_of(customers)
    if killer.blows["SIGKILL under load"] < kills:
        faults["stuck"].append(f"No call was made for {_LONGEST_SILENCE:g} s")
    faults["stuck"] += [f"Run {run} never ended" for run in left]
    faults["POSTs that arrived twice"] += shop.repeats()
    faults["harmed by a graceful stop"] += killer.harms
    figures = {
        **dict(sorted(killer.blows.items())),
        "runs accepted": sum(bool(order.runs) for order in placed),
        "runs finished": sum(order.is_done for order in placed),
        "runs interrupted": sum(order.was_interrupted for order in placed),
        "recoveries and retries": sum(len(order.runs[1:]) for order in placed),
        "POSTs": shop.writes.total(),
        "POSTs refused with 503": shop.refusals,
        "calls in doubt": outcomes.total(),
        "settled as done": outcomes["done"],
        "settled as failed": outcomes["fail"],
        "GETs": shop.reads.total(),
        "GETs repeated": shop.reads.total() - len(shop.reads),
    }
    least = {"runs finished": kills, "runs interrupted": kills, "calls in doubt": kills / 4}
    return Report(figures, faults, least)
