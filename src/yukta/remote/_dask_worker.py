"""The task that a Dask cluster is given: be a worker with one slot, for as long as there is work.

It carries no call, so Dask may run it again as often as it likes. Each run reports as a new worker.
"""

from contextlib import suppress
from importlib import import_module

import trio
from distributed import Client, Queue, get_client, get_worker

from yukta.graph import Registry
from yukta.model import BadInput, new_id
from yukta.plugin import NodeType
from yukta.settings import load_settings

from ._dask_queues import call_dask, open_transport
from ._executor import work
from ._frames import PROTOCOL, Definition, Disconnected, Hello


def run_dask_worker(arrivals_name: str, task_key: str) -> None:
    client, instance, settings = get_client(), new_id(), load_settings()
    hello = Hello(PROTOCOL, f"dask:{get_worker().name}", instance, frozenset(), frozenset(), 1)

    async def connect_and_work() -> None:
        with suppress(Disconnected):
            async with open_transport(client, instance, is_server=False) as transport:
                await call_dask(_announce, client, arrivals_name, [task_key, instance])
                await work(transport, hello, settings, _import_types)

    trio.run(connect_and_work)


def _announce(client: Client, arrivals_name: str, arrival: list[str]) -> None:
    arrivals = Queue(arrivals_name, client)
    arrivals.put(arrival)
    arrivals.close()


def _import_types(definition: Definition) -> Registry:
    """Whoever may submit to a cluster can run anything there, so the server's word is taken."""
    try:
        modules = [import_module(name) for name in definition.modules]
    except ImportError as error:
        raise BadInput(f"The Dask workers cannot import the node's plugin: {error}") from error
    values = (value for module in modules for value in vars(module).values())
    return Registry(value for value in values if isinstance(value, NodeType))
