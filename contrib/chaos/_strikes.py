"""What is done to a cluster, one thing at a time."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM
from typing import NamedTuple

from ._customers import Address
from ._fleet import Fleet, Machines, wait_until
from ._network import DATABASE

_BRIEFLY = 0.3  # As a share of the lease.
_LAST_CALLS = 1.0  # For the mock to read what a server sent before it ended.


class Strike(NamedTuple):
    name: str
    began_at: float
    may_abort: bool  # Only one that costs a server its life, with no warning, may abort a run.


class Striker:
    def __init__(self, fleet: Fleet, address: Address, lease: float, dice: random.Random) -> None:
        self.strikes: list[Strike] = []
        self.bystanders: list[str] = []  # Servers that were lost for no cause.
        self.longest_shutdown = 0.0
        self._fleet, self._address, self._lease, self._dice = fleet, address, lease, dice
        self._victims: list[int] = []
        self._kinds: dict[str, Callable[[int], None]] = {
            "kills": self._kill,
            "freezes shorter than the lease": self._freeze_briefly,
            "freezes longer than the lease": self._freeze,
            "rolling restarts": self._restart_each,
        }
        if isinstance(fleet, Machines):
            self._machines = fleet
            self._kinds |= {
                "partitions from the database, shorter than the lease": self._cut_off_briefly,
                "partitions from the database, longer than the lease": self._cut_off,
                "partitions between two servers": self._separate,
                "database restarts": self._restart_database,
            }

    def strike_for(self, seconds: float) -> None:
        """In rounds that have each kind once. The first round is always finished."""
        deadline = time.monotonic() + seconds
        while True:
            for name in self._dice.sample(sorted(self._kinds), len(self._kinds)):
                if len(self.strikes) >= len(self._kinds) and time.monotonic() > deadline:
                    return
                self._strike(name)

    def _strike(self, name: str) -> None:
        fleet, self._victims = self._fleet, []
        fleet.restore()
        before = fleet.members()
        self.strikes.append(Strike(name, time.time(), may_abort=False))
        self._address.boots += 1
        self._kinds[name](self._dice.choice(fleet.owners() or before))
        fleet.restore()
        time.sleep(self._lease * self._dice.uniform(0.7, 1.2))
        lost = set(before) - set(self._victims) - set(fleet.members())
        self.bystanders += [f"Process {pid} was lost during the {name}" for pid in lost]

    @contextmanager
    def _losing(self, victim: int) -> Iterator[None]:
        """Until it has ended, it may yet make a call that is in doubt, so none is settled."""
        self.strikes[-1] = self.strikes[-1]._replace(may_abort=True)
        self._victims.append(victim)
        self._address.may_settle.clear()
        try:
            yield
            wait_until(f"process {victim} had exited", lambda: self._fleet.has_exited(victim))
            time.sleep(_LAST_CALLS)
        finally:
            self._address.may_settle.set()

    def _wait_for_takeover(self, victim: int) -> None:
        wait_until(f"process {victim} was removed", lambda: victim not in self._fleet.members())
        time.sleep(self._dice.uniform(0, self._lease / 2))

    def _kill(self, victim: int) -> None:
        with self._losing(victim):
            self._fleet.send(victim, SIGKILL)

    def _freeze(self, victim: int) -> None:
        with self._losing(victim), self._frozen(victim):
            self._wait_for_takeover(victim)

    def _freeze_briefly(self, victim: int) -> None:
        with self._frozen(victim):
            time.sleep(_BRIEFLY * self._lease)

    @contextmanager
    def _frozen(self, victim: int) -> Iterator[None]:
        self._fleet.send(victim, SIGSTOP)
        try:
            yield
        finally:
            self._fleet.send(victim, SIGCONT)

    def _restart_each(self, _: int) -> None:
        fleet = self._fleet
        self._victims = fleet.members()
        for pid in self._victims:
            began = time.monotonic()
            fleet.send(pid, SIGTERM)
            wait_until(f"process {pid} had shut down", lambda pid=pid: fleet.has_exited(pid))
            self.longest_shutdown = max(self.longest_shutdown, time.monotonic() - began)
            fleet.restore()

    def _cut_off(self, victim: int) -> None:
        machines = self._machines
        with (
            self._losing(victim),
            machines.network.partition(machines.address_of(victim), DATABASE),
        ):
            self._wait_for_takeover(victim)

    def _cut_off_briefly(self, victim: int) -> None:
        with self._machines.network.partition(self._machines.address_of(victim), DATABASE):
            time.sleep(_BRIEFLY * self._lease)

    def _separate(self, _: int) -> None:
        pair = map(self._machines.address_of, self._dice.sample(self._fleet.members(), 2))
        with self._machines.network.partition(*pair):
            time.sleep(2 * self._lease)

    def _restart_database(self, _: int) -> None:
        postgres = self._machines.postgres
        postgres.stop(self._dice.choice(("immediate", "fast")))
        time.sleep(self._dice.uniform(0, 1.5 * self._lease))
        postgres.start()
