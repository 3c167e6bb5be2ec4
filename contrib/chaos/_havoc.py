"""The kills, and the reckoning."""

import random
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from contrib.postgres import PostgresServer
from tests.support.http_mock import HttpMock
from tests.support.server import Server

from ._customers import Address, Customer, doubts_of
from ._shop import CALLS_PER_ORDER, Shop, orders

_KINDS = ("lost", "stuck", "wrong", "unannounced repeats")
_DATABASE_RESTART_EVERY = 8
_BOOT_KILL_EVERY = 10
_LONGEST_SILENCE = 60.0
_FAULTS_SHOWN = 5


@dataclass
class Report:
    """What was done, and each broken promise by its kind."""

    figures: dict[str, int]
    faults: dict[str, list[str]]

    @property
    def failures(self) -> list[str]:
        found = [fault for faults in self.faults.values() for fault in faults[:_FAULTS_SHOWN]]
        kills = self.figures["kills under load"]
        least = {"runs finished": kills, "runs interrupted": kills, "calls in doubt": kills / 4}
        return found + [
            f"Too few {name} to mean anything: {self.figures[name]}"
            for name, needed in least.items()
            if self.figures[name] < needed
        ]

    def __str__(self) -> str:
        counts = self.figures | {kind: len(faults) for kind, faults in self.faults.items()}
        lines = [f"{value:>8,}  {name}" for name, value in counts.items()]
        return "\n".join([*lines, *self.failures, "FAILED" if self.failures else "PASSED"])


def wreak_havoc(
    folder: Path, kills: int, seed: int, clients: int, postgres: PostgresServer | None = None
) -> Report:
    """On SQLite in `folder`, or on a new database of `postgres`, which is restarted too."""
    env = {"YUKTA_DATABASE_URL": postgres.new_database()} if postgres else {}
    address = Address()
    customers = [Customer(number, address) for number in range(clients)]
    with HttpMock() as mock, Server(folder, env=env) as server:
        shop = Shop(mock)
        server.apply(orders(mock.url))
        address.open(server.url)
        for customer in customers:
            customer.start()
        killer = _Killer(server, postgres, shop, address, random.Random(seed))
        try:
            for round_number in range(kills):
                if not killer.strike(round_number, most_calls=2 * clients * CALLS_PER_ORDER):
                    break
            address.close()
        except BaseException:
            address.close(patience=0)
            raise
        finally:
            for customer in customers:
                customer.join()
        left = [run["executionId"] for run in server.get("/api/executions", status="RUNNING")]
    return _reckon(killer.blows, kills, shop, customers, left)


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
        self.blows = Counter({"kills under load": 0})
        self._server, self._postgres = server, postgres
        self._shop, self._address, self._dice = shop, address, dice
        self._boot_time = 0.0

    def strike(self, round_number: int, most_calls: int) -> bool:
        """One life of the server, and the boot of the next. False if no work gets done."""
        if self._postgres and round_number % _DATABASE_RESTART_EVERY == 0:
            self._let_work(most_calls)
            self._postgres.restart(self._dice.choice(("immediate", "fast")))
            self.blows["database restarts"] += 1
        if not self._let_work(most_calls):
            return False
        self._address.is_up.clear()
        self._kill("kills under load")
        if round_number % _BOOT_KILL_EVERY == _BOOT_KILL_EVERY - 1:
            self._server.launch()
            time.sleep(self._boot_time * self._dice.uniform(0.8, 1))  # Recovery comes last.
            self._kill("kills during a boot")
        began = time.monotonic()
        self._server.start()
        self._boot_time = time.monotonic() - began
        self._address.open(self._server.url)
        return True

    def _let_work(self, most_calls: int) -> bool:
        arrivals = self._shop.arrivals
        while arrivals.acquire(blocking=False):
            pass
        calls = range(self._dice.randint(1, most_calls))
        has_worked = all(arrivals.acquire(timeout=_LONGEST_SILENCE) for _ in calls)
        time.sleep(self._dice.uniform(0, 0.02))
        return has_worked

    def _kill(self, kind: str) -> None:
        if self._server.process.poll() is not None:
            raise RuntimeError(f"The server ended by itself:\n{self._server.output}")
        self._server.kill()
        self.blows[kind] += 1


def _reckon(
    blows: Counter[str], kills: int, shop: Shop, customers: list[Customer], left: list[str]
) -> Report:
    placed = [order for customer in customers for order in customer.orders]
    doubts = doubts_of(placed)
    faults = {kind: [f for customer in customers for f in customer.faults[kind]] for kind in _KINDS}
    finished = sum(order.is_done for order in placed)
    if unaccounted := len(placed) - finished - sum(map(len, faults.values())):
        faults["wrong"].append(f"{unaccounted} orders got an answer that made no sense")
    if blows["kills under load"] < kills:
        faults["stuck"].append(f"No call was made for {_LONGEST_SILENCE:g} s")
    faults["stuck"] += [f"Run {run} never ended" for run in left]
    faults["unannounced repeats"] += shop.unannounced_repeats(doubts)
    figures = {
        **blows,
        "runs accepted": sum(bool(order.runs) for order in placed),
        "runs finished": finished,
        "runs interrupted": sum(order.was_interrupted for order in placed),
        "recoveries": sum(len(order.runs[1:]) for order in placed),
        "POSTs": shop.writes.total(),
        "calls in doubt": doubts.total(),
        "POSTs repeated": shop.writes.total() - len(shop.writes),
        "GETs": shop.reads.total(),
        "GETs repeated": shop.reads.total() - len(shop.reads),
    }
    return Report(figures, faults)
