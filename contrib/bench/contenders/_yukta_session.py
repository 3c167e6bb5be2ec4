"""What Yukta runs, in process and as a server, which loads this module as a plugin."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import yukta
from contrib.postgres import postgres_server

from ._workload import STEPS, Payload, batches, bump

Chain: TypeAlias = Sequence[tuple[str, Payload]]  # Types and configs.

SESSION = "bench"


@yukta.trigger("PAYLOADS", effect="none", careful=True)
def payloads(options: None, context: Any) -> Iterator[yukta.Many]:
    yield from map(yukta.Many, batches(context.start["count"]))


@yukta.processor("BUMP", effect="once")
async def bump_once(message: Any, options: None, context: yukta.Context) -> Payload:
    return bump(message.payload)


START: tuple[str, Payload] = ("API_TRIGGER", {})
SOURCE: tuple[str, Payload] = ("PAYLOADS", {})
MAPPER = (
    "MAPPER",
    {"mode": "PROJECTION", "mapping": {"n": "payload.n + 1", "name": "payload.name"}},
)
WORKFLOWS: dict[str, Chain] = {
    "empty": [START],
    "effects": [START, *[("BUMP", {})] * STEPS],
    "mappers": [START, *[MAPPER] * STEPS],
    "stream": [SOURCE, *[MAPPER] * STEPS],
    "approval": [START, ("WAIT_FOR_SIGNAL", {"signal": "go", "timeoutSeconds": 86_400})],
}


def session(chains: Mapping[str, Chain] = WORKFLOWS) -> Payload:
    workflows = {name: _workflow(chain) for name, chain in chains.items()}
    return {"sessionId": SESSION, "workflows": workflows}


@contextmanager
def settings_for(store: str) -> Iterator[dict[str, str]]:
    """The one setting that is not left at its default."""
    if store == "postgres":
        with postgres_server() as server:
            yield {"database-url": server.new_database()}
    else:
        yield {"data-dir": "data"} if store == "sqlite" else {"session.store-type": "in-memory"}


def _workflow(chain: Chain) -> Payload:
    """The chain in a line, with a terminal at its end."""
    nodes = [
        {"nodeId": f"n{place}", "type": node_type, "config": config}
        for place, (node_type, config) in enumerate([*chain, ("CONSOLE_TERMINAL", {})])
    ]
    edges = [{"source": f"n{place}", "target": f"n{place + 1}"} for place in range(len(chain))]
    return {"nodes": nodes, "edges": edges}
