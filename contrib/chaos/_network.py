"""Machines as network namespaces, joined by a router that can drop what passes between two hosts.

The router is a namespace too, so nothing touches the real network. The database, the mock and the
customers run in it.
"""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

DATABASE = "10.77.0.1"
MOCK = "10.77.0.2"
MACHINES = 3


@dataclass(frozen=True)
class Network:
    router: str  # Its namespace, with whose name those of the machines begin.

    def address(self, machine: int) -> str:
        return f"10.77.{machine + 1}.2"

    def namespace(self, machine: int) -> str:
        return f"{self.router}-{machine}"

    def prefix(self, machine: int) -> list[str]:
        """Runs a command on a machine, under that machine's host name."""
        named = f'echo machine-{machine} > /proc/sys/kernel/hostname && exec "$@"'
        enter = ["ip", "netns", "exec", self.namespace(machine)]
        return [*enter, "unshare", "--uts", "sh", "-c", named, "sh"]

    @contextmanager
    def partition(self, one: str, other: str) -> Iterator[None]:
        """Packets between the two addresses vanish, and neither side is told."""
        with ExitStack() as healing:
            for source, target in ((one, other), (other, one)):
                rule = f"priority 10 from {source} to {target} blackhole"
                _ip(f"-n {self.router} rule add {rule}")
                healing.callback(_ip, f"-n {self.router} rule delete {rule}")
            yield


@contextmanager
def new_network() -> Iterator[Network]:
    """Needs root. Its namespaces are gone after the block."""
    network = Network(router := f"chaos-{os.getpid()}")
    with ExitStack() as removing:
        for name in (router, *map(network.namespace, range(MACHINES))):
            _ip(f"netns add {name}")
            removing.callback(_ip, f"netns delete {name}")
            _ip(f"-n {name} link set lo up")
        _ip(f"netns exec {router} sh -c", "echo 1 > /proc/sys/net/ipv4/ip_forward")
        for address in (DATABASE, MOCK):
            _ip(f"-n {router} address add {address}/32 dev lo")
        # Or the router's own addresses would be matched before a partition's rules.
        _ip(f"-n {router} rule add priority 100 lookup local")
        _ip(f"-n {router} rule delete priority 0")
        for machine in range(MACHINES):
            _connect(network, machine)
        yield network


def _connect(network: Network, machine: int) -> None:
    router, own, link = network.router, network.namespace(machine), f"machine{machine}"
    gateway = f"10.77.{machine + 1}.1"
    _ip(f"-n {router} link add name {link} type veth peer name uplink netns {own}")
    for namespace, device, address in (
        (router, link, gateway),
        (own, "uplink", network.address(machine)),
    ):
        _ip(f"-n {namespace} address add {address}/24 dev {device}")
        _ip(f"-n {namespace} link set {device} up")
    _ip(f"-n {own} route add default via {gateway}")


def _ip(words: str, *more: str) -> None:
    finished = subprocess.run(["ip", *words.split(), *more], capture_output=True, text=True)
    if finished.returncode:
        raise RuntimeError(f"ip {words} failed: {finished.stderr}")
