"""The rows of the servers that have a store open. The functions here are for decisions."""

import os
import socket
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, update

from yukta.model import new_id

from ._identity import Uptime, count_downtime, read_uptime, take_restored_mark
from ._ownership import NOBODY, AbortReason, release_all_of
from ._schema import locks, notices, servers

JOINED = "joined"


class Server(NamedTuple):
    """The columns of `servers`, in order."""

    epoch: int
    instance: str
    host: str
    pid: int
    address: str | None  # Where other servers reach it.
    url: str | None  # Where clients do. The processes behind one port share it.
    started_at: float
    renewed_at: float
    last_commit: int
    last_notice: int  # It has acted on this notice, and on all before it.
    is_ready: bool

    @property
    def name(self) -> str:
        return f"process {self.pid} on {self.host}"


def all_servers(connection: Connection) -> list[Server]:
    return [Server(*row) for row in connection.execute(select(servers).order_by(servers.c.epoch))]


def join(connection: Connection, address: str | None, time: float) -> Server:
    """The others learn of it by a notice."""
    row = insert(servers).values(
        instance=new_id(),
        host=socket.gethostname(),
        pid=os.getpid(),
        address=address,
        started_at=time,
        renewed_at=time,
        last_commit=0,
        last_notice=add_notice(connection, 0, JOINED, ""),
        is_ready=False,
    )
    return Server(*connection.execute(row.returning(*servers.c)).one())


def become_ready(
    connection: Connection, epoch: int, time: float, reason: AbortReason | None
) -> Uptime:
    """If no other server is ready, this is a boot, and `reason` applies to every unfinished run."""
    is_boot = not any(server.is_ready for server in all_servers(connection))
    connection.execute(update(servers).where(servers.c.epoch == epoch).values(is_ready=True))
    if not is_boot:
        return read_uptime(connection, time)
    if reason := AbortReason.RESTORED if take_restored_mark(connection) else reason:
        release_all_of(connection, NOBODY, reason)
    return count_downtime(connection, time)


def remove(
    connection: Connection, epoch: int, reason: AbortReason | None, last_commit: int | None = None
) -> bool:
    """Free a server's locks and runs, unless it has made a commit since `last_commit`."""
    row = select(servers.c.epoch).where(servers.c.epoch == epoch)
    if last_commit is not None:  # One that is amid a commit has its row locked.
        row = row.where(servers.c.last_commit == last_commit).with_for_update(skip_locked=True)
    if not connection.execute(delete(servers).where(servers.c.epoch.in_(row))).rowcount:
        return False
    connection.execute(delete(locks).where(locks.c.owner == epoch))
    release_all_of(connection, epoch, reason)
    return True


def add_notice(connection: Connection, sender: int, topic: str, subject: str) -> int:
    """Returns its id, and drops those that every server has seen."""
    oldest_unseen = connection.scalar(select(func.min(servers.c.last_notice)))
    seen = () if oldest_unseen is None else (notices.c.id <= oldest_unseen,)
    connection.execute(delete(notices).where(*seen))
    row = insert(notices).values(sender=sender, topic=topic, subject=subject)
    return int(connection.execute(row.returning(notices.c.id)).scalar_one())
