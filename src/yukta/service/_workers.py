"""The workers that are connected."""

from yukta.model import iso_time

from ._access import Role
from ._operation import Reach, View, operation
from ._service import Invocation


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
    """List the workers, and the tasks at work on Dask clusters, by id."""
    return [
        WorkerSummary(
            worker_id=host.hello.worker_id,
            pools=sorted(host.hello.pools),
            plugin_types=sorted(host.hello.types),
            capacity=host.hello.capacity,
            used_slots=host.used_slots,
            draining=host.is_draining,
            registered_at=iso_time(host.registered_at),
            lease_until=iso_time(host.connection.lease_until),
        )
        for host in sorted(call.service.workers, key=lambda host: host.hello.worker_id)
    ]
