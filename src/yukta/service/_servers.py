"""The servers that share the store."""

from yukta.model import iso_time

from ._access import Role
from ._operation import Reach, View, operation
from ._service import Invocation


class ServerSummary(View, frozen=True, kw_only=True):
    """Servers reach it at `address`, and clients at `url`. The one that `answered` made this."""

    epoch: int
    name: str
    address: str | None
    url: str | None
    started_at: str
    lease_until: str | None  # A server whose store cannot be shared has no lease.
    answered: bool


@operation(Role.VIEWER, Reach.SERVER)
async def list_servers(call: Invocation) -> list[ServerSummary]:
    """List the server processes that share the store, oldest first."""
    store, lease = call.engine.store, call.engine.settings.server.lease
    return [
        ServerSummary(
            epoch=server.epoch,
            name=server.name,
            address=server.address,
            url=server.url,
            started_at=iso_time(server.started_at),
            lease_until=iso_time(server.renewed_at + lease) if store.backend.is_shared else None,
            answered=server is store.members.me,
        )
        for server in sorted([store.members.me, *store.members.others])
    ]
