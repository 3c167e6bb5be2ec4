"""The workers that are connected."""

from typing import TYPE_CHECKING

import msgspec

from yukta.model import Json, iso_time

from ._access import Role
from ._operation import Reach, View, operation
from ._service import Invocation, Service

if TYPE_CHECKING:
    from yukta.remote import Pools

_TOPIC = "workers/list"


class WorkerSummary(View, frozen=True, kw_only=True):
    worker_id: str
    pools: list[str]
    plugin_types: list[str]  # Empty for a task on a cluster, which runs any.
    capacity: int
    used_slots: int
    draining: bool
    registered_at: str
    lease_until: str


@operation(Role.VIEWER, Reach.SERVER)
async def list_workers(call: Invocation) -> list[WorkerSummary]:
    """List the workers of all servers, and the tasks at work on Dask clusters, by id."""
    found = [*_connected_to(call.service).items()]
    for answer in await call.engine.peers.ask_all(_TOPIC):
        found += msgspec.convert(answer, dict[str, WorkerSummary]).items()
    # A worker that has moved is also known to its last server, until its lease there ends.
    latest = dict(sorted(found, key=lambda item: item[1].registered_at))
    return sorted(latest.values(), key=lambda worker: worker.worker_id)


def share_workers(service: Service, pools: "Pools") -> None:
    """Let the other servers list and use the workers that connect to this one."""

    async def answer(_: Json) -> Json:
        return msgspec.to_builtins(_connected_to(service))

    service.pools = pools
    service.engine.peers.answerers[_TOPIC] = answer
    pools.share(service.engine.peers)


def _connected_to(service: Service) -> dict[str, WorkerSummary]:
    """By instance, since two workers may have one id."""
    return {
        worker.hello.instance: WorkerSummary(
            worker_id=worker.hello.worker_id,
            pools=sorted(worker.hello.pools),
            plugin_types=sorted(worker.hello.types),
            capacity=worker.hello.capacity,
            used_slots=worker.used_slots,
            draining=worker.is_draining,
            registered_at=iso_time(worker.registered_at),
            lease_until=iso_time(worker.connection.lease_until),
        )
        for worker in (service.pools.workers if service.pools else ())
    }
