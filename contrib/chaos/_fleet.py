"""The servers of a cluster run: three machines on PostgreSQL, or two processes on SQLite."""

import os
import signal
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import psycopg

from contrib.postgres import PostgresServer
from tests.support.server import PATIENCE, Server

from ._network import MACHINES, Network

KEY = "the-key-of-the-chaos-run-0123456789"


def wait_until(what: str, probe: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not probe():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {PATIENCE} s until {what}")
        time.sleep(0.1)


class Fleet(ABC):
    """A server is named by its process id. The store is read directly, past any partition."""

    size: int
    servers: list[Server]

    def __init__(self) -> None:
        self.logs: list[str] = []  # Of those that have ended.

    @abstractmethod
    def query(self, statement: str) -> list[Any]: ...

    @abstractmethod
    def has_exited(self, pid: int) -> bool: ...

    def members(self) -> list[int]:
        """The servers that the store lists as ready, oldest first."""
        return [
            pid for (pid,) in self.query("SELECT pid FROM servers WHERE is_ready ORDER BY epoch")
        ]

    def owners(self) -> list[int]:
        """For each tree of runs that is active now, the server that has it."""
        active = "SELECT pid FROM runs JOIN servers ON owner = epoch WHERE status = 'RUNNING'"
        return [pid for (pid,) in self.query(active)]

    def is_parked(self, run: str) -> bool:
        """Whether no server has the run, and none is about to claim it."""
        with suppress(psycopg.OperationalError):
            [(owner, wake_at)] = self.query(f"SELECT owner, wake_at FROM runs WHERE id = '{run}'")
            return owner == 0 and (wake_at is None or wake_at > time.time())
        return False

    def send(self, pid: int, how: signal.Signals) -> None:
        if not self.has_exited(pid):
            with suppress(ProcessLookupError):
                os.kill(pid, how)

    def restore(self) -> None:
        """Replace the servers that have exited, and wait until all are members."""

        def is_whole() -> bool:
            self._start([server for server in self.servers if self._is_down(server)])
            members = self.members()
            return len(members) == self.size and not any(map(self.has_exited, members))

        wait_until("all servers were back", is_whole)

    def stop(self) -> None:
        for server in self.servers:
            if server.process is not None:
                server.kill()
                self.logs.append(server.output)

    def _start(self, servers: list[Server]) -> None:
        self.logs += [server.output for server in servers if server.process is not None]
        with ThreadPoolExecutor() as threads:
            list(threads.map(Server.start, servers))

    def _is_down(self, server: Server) -> bool:
        return server.process is None or server.process.poll() is not None


class Machines(Fleet):
    size = MACHINES

    def __init__(
        self,
        folder: Path,
        flags: list[str],
        network: Network,
        postgres: PostgresServer,
        urls: tuple[str, str],
    ) -> None:
        """`urls` are the database's own, and the one that the servers are given."""
        super().__init__()
        self.network, self.postgres = network, postgres
        self._url, given = urls
        self.servers = []
        for machine in range(MACHINES):
            own = (f"--host={network.address(machine)}", "--port=8080", f"--database-url={given}")
            env = {"YUKTA_API_KEY": KEY}
            server = Server(folder / f"machine-{machine}", *own, *flags, env=env, key=KEY)
            server.prefix = network.prefix(machine)
            self.servers.append(server)

    def query(self, statement: str) -> list[Any]:
        with psycopg.connect(self._url, autocommit=True) as connection:
            return connection.execute(statement.encode()).fetchall()

    def has_exited(self, pid: int) -> bool:
        return all(self._is_down(each) or each.process.pid != pid for each in self.servers)

    def address_of(self, pid: int) -> str:
        return self.network.address([server.process.pid for server in self.servers].index(pid))


class Processes(Fleet):
    """Their parent replaces them."""

    size = 2

    def __init__(self, folder: Path, flags: list[str]) -> None:
        super().__init__()
        own, env = f"--processes={self.size}", {"YUKTA_API_KEY": KEY}
        self.servers = [Server(folder, own, *flags, env=env, key=KEY)]
        self._file = folder / "data" / "yukta.db"

    def query(self, statement: str) -> list[Any]:
        with closing(sqlite3.connect(self._file, timeout=PATIENCE)) as connection:
            return connection.execute(statement).fetchall()

    def has_exited(self, pid: int) -> bool:
        try:
            parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1]
        except OSError:
            return True
        return int(parent) != self.servers[0].process.pid

    def _start(self, servers: list[Server]) -> None:
        if servers and servers[0].process is not None:
            raise RuntimeError(f"The parent ended by itself:\n{servers[0].output}")
        super()._start(servers)
