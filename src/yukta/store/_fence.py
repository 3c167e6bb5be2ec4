"""The first statement of every commit to a shared store: it counts the commit on the server's row.

Once another server has removed that row, this one can commit nothing. The count is also its sign of
life, tells a commit whose answer was lost from one that never happened, and shows if the database
has gone back in time.
"""

import time

from sqlalchemy import Connection, bindparam, select, update

from yukta.model import Unavailable

from ._backend import Backend
from ._schema import servers


class Fence:
    """Used on the writer's thread."""

    def __init__(self, backend: Backend, epoch: int, instance: str, lease: float) -> None:
        self.lease = lease
        own = (servers.c.epoch == epoch, servers.c.instance == instance)
        self._last_commit = select(servers.c.last_commit).where(*own)
        self._count = (
            update(servers)
            .where(*own, servers.c.last_commit == bindparam("previous"))
            .returning(servers.c.epoch, *backend.commit_options)
        )

    def advance(self, connection: Connection, number: int) -> bool:
        """Say whether the commit is still to be written. Raises `Unavailable` if it may not be."""
        given = {"previous": number - 1, "last_commit": number, "renewed_at": time.time()}
        if connection.execute(self._count, given).all():
            return True
        last_commit = connection.scalar(self._last_commit)
        if last_commit == number:
            return False
        if last_commit is None:
            raise Unavailable(
                "This server was silent for longer than server.lease, and the others have taken "
                "over its runs, so it must stop. Start it again to rejoin them."
            )
        raise Unavailable(
            "The database has lost commits, as after a restore or a failover, so this server must "
            "stop. Start it again to go on from what is stored."
        )
