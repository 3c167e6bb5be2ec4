"""The single processes behind one port, or behind the ports of servers that share a store.

with Server(tmp_path, "--processes=2") as server:
    one, other = processes_of(server)
    with other.connect() as pinned:  # A `Server` whose requests all reach that process.
        pinned.wait_for(run)
"""

import copy
import os
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import httpx

from tests.support.server import PATIENCE, Server, data_of

_MOST_TRIES = 100


class Process(NamedTuple):
    server: Server
    pid: int

    @contextmanager
    def connect(self):
        """It has one connection, so it is good for one request at a time."""
        pinned = copy.copy(self.server)
        with ExitStack() as missed:  # They stay open, so that the next goes elsewhere.
            for _ in range(_MOST_TRIES):
                pinned.client = new_client(self.server)
                if answering_pid(pinned.client) == self.pid:
                    break
                missed.callback(pinned.client.close)
            else:
                raise AssertionError(f"No connection reached the process {self.pid}")
        try:
            yield pinned
        finally:
            pinned.client.close()

    def send_signal(self, number):
        os.kill(self.pid, number)


def new_client(server):
    return httpx.Client(
        base_url=server.url,
        headers=server.client.headers,
        timeout=PATIENCE,
        limits=httpx.Limits(max_connections=1, keepalive_expiry=None),
        verify=False,  # It speaks no TLS, and loading the certificates is slow.
        trust_env=False,
    )


def pid_of(listed):
    return int(listed["name"].split()[1])


def answering_pid(client):
    [pid] = [pid_of(each) for each in data_of(client.get("/api/servers")) if each["answered"]]
    return pid


def processes_of(server):
    """Those on its port, oldest first. It asks on a new connection, in case one has died."""
    with new_client(server) as client:
        listed = data_of(client.get("/api/servers"))
    return [Process(server, pid_of(each)) for each in listed if each["url"] == server.url]


def meters_of(server):
    lines = server.client.get("/actuator/prometheus").text.splitlines()
    return {
        name: float(value) for name, _, value in (x.rpartition(" ") for x in lines if x[0] != "#")
    }
