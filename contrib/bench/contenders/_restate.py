"""Restate's single binary, which calls Python workers over HTTP/2 and fsyncs each step.

Restate sends all of a deployment's calls down one connection, so workers that shared a port would
leave the work to one of them. Each has a port and a service of its own, and the load is split.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import hypercorn.asyncio
import restate
import uvloop
from hypercorn.config import Config

from contrib.postgres import free_port

from ._http import HOST, connected, runs_over_http
from ._processes import Launch, on_a_port, running
from ._workload import STEPS, Figures, Payload, WrongResult, bump, payload

PARTITIONS = 2
BOOT_SECONDS = 60
POLL_SECONDS = 0.2
SETTINGS = """
default-num-partitions = {partitions}
disable-telemetry = true
listen-mode = "tcp"
bind-address = "{host}:{node}"
advertised-address = "http://{host}:{node}"
# By default it logs each run, which Yukta does not.
log-filter = "warn,restate_ingress_http::server=info"

[admin]
bind-address = "{host}:{admin}"
advertised-address = "http://{host}:{admin}"

[ingress]
bind-address = "{host}:{ingress}"
advertised-address = "http://{host}:{ingress}"
"""


def durable_runs(connections: int, workers: int) -> Figures:
    with _serving() as (admin, ingress), ExitStack() as stack:
        paths = []
        for name in (f"Chain{n}" for n in range(workers)):
            port = stack.enter_context(on_a_port("restate", "work", name=name))
            paths.append(f"/{name}/run")
            _post_until_accepted(admin, "/deployments", {"uri": f"http://{HOST}:{port}"})
            _post_until_accepted(ingress, paths[-1], payload(0))
        return runs_over_http(ingress, connections, paths)


def work(port: int, name: str) -> None:
    """A plain service, which costs Restate less than a workflow or a virtual object."""
    chain = restate.Service(name)

    async def step(state: Payload) -> Payload:  # The SDK would give a plain function to a thread.
        return bump(state)

    @chain.handler()
    async def run(context: restate.Context, state: dict) -> dict:
        for _ in range(STEPS):
            state = await context.run_typed("step", step, state=state)
        return state

    config = Config.from_mapping(bind=f"{HOST}:{port}", keep_alive_max_requests=2**30)
    print("ready", flush=True)
    uvloop.run(hypercorn.asyncio.serve(restate.app([chain]), config))


@contextmanager
def _serving() -> Iterator[tuple[int, int]]:
    """The ports of its admin API and of its ingress."""
    ports = {name: free_port() for name in ("node", "admin", "ingress")}
    Path("restate.toml").write_text(SETTINGS.format(partitions=PARTITIONS, host=HOST, **ports))
    command = ["restate-server", "--no-logo", "--config-file=restate.toml"]
    with running(Launch(command, "Ingress HTTP listening")):
        yield ports["admin"], ports["ingress"]


def _post_until_accepted(port: int, path: str, body: Payload) -> None:
    """Its parts come up one by one, and it learns of a new service a moment late."""

    async def post() -> None:
        async with connected(port) as connection:
            await connection.call(path, body)

    deadline = time.monotonic() + BOOT_SECONDS
    while time.monotonic() < deadline:
        with suppress(ConnectionError, WrongResult):
            asyncio.run(post())
            return
        time.sleep(POLL_SECONDS)
    asyncio.run(post())
