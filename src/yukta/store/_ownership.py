"""Which server has each unfinished tree of runs. Only its root's row says so.

`owner` is a server's epoch, or `NOBODY` while the tree is parked. From `wake_at` on, the tree needs
attention: any server claims a parked one, and an owner looks at its own again. With an
`abort_reason`, whoever claims it aborts it.
"""

import math
from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import Final

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Double,
    bindparam,
    func,
    select,
    text,
    update,
)

from ._runs import RunRow, as_rows
from ._schema import OPEN_ROOT, runs, servers

NOBODY: Final = 0


class AbortReason(StrEnum):
    MANUAL = "MANUAL"  # Its server went down, and `recovery.mode` is `manual`.
    RESTORED = "RESTORED"  # The store is a restored copy.


_IS_OPEN_ROOT = text(OPEN_ROOT)
_ME = bindparam("me", type_=BigInteger)
_ROOTS = update(runs).where(_IS_OPEN_ROOT)
_NAMED = runs.c.id.in_(bindparam("ids", expanding=True))
_DUE = (
    select(runs.c.id)
    .where(_IS_OPEN_ROOT, runs.c.owner == bindparam("whose"), runs.c.wake_at <= bindparam("now"))
    .order_by(runs.c.wake_at)
    .limit(bindparam("limit"))
)
_CLAIM = (
    update(runs)
    .where(_NAMED, runs.c.ended_at.is_(None))
    .where(runs.c.owner.in_([NOBODY, _ME]))
    .values(owner=_ME, wake_at=None)
    .returning(*runs.c)
)
_RELEASE = (
    update(runs)
    .where(runs.c.id == bindparam("run"))
    .values(wake_at=func.coalesce(runs.c.wake_at, bindparam("time", type_=Double)))
)
_MARK_DUE = update(runs).where(_NAMED).values(wake_at=0)


def earliest_wake(owner: object) -> ColumnElement[float | None]:
    times = select(runs.c.wake_at).where(_IS_OPEN_ROOT, runs.c.owner == owner)
    return times.where(runs.c.wake_at.is_not(None)).order_by("wake_at").limit(1).scalar_subquery()


_NEXT_WAKES = select(earliest_wake(NOBODY), earliest_wake(_ME))


class Ownership:
    """For one decision of the server with this epoch."""

    def __init__(self, connection: Connection, epoch: int) -> None:
        self._connection = connection
        self._epoch = epoch

    def claim(self, wanted: Collection[str], time: float, limit: int) -> list[RunRow]:
        """Take those of the `wanted` roots that no other server has, and `limit` that are due."""
        ids = [*wanted]
        for whose in (self._epoch, NOBODY) if limit else ():
            ids += self._connection.scalars(_DUE, {"whose": whose, "now": time, "limit": limit})
        given = {"ids": ids, "me": self._epoch}
        rows = as_rows(self._connection.execute(_CLAIM, given).all()) if ids else []
        return sorted(rows, key=lambda row: (row.started_at, row.id))

    def release(self, wake_times: Mapping[str, float | None], to: int = NOBODY) -> None:
        """Give roots up. One that was marked as due meanwhile stays so."""
        given = [{"run": run, "time": time, "owner": to} for run, time in wake_times.items()]
        if given:
            self._connection.execute(_RELEASE, given)

    def pass_on(self, root_id: str, to: int) -> None:
        """Give a root to that server or, if it has gone, to any."""
        is_there = self._connection.scalar(select(servers.c.epoch).where(servers.c.epoch == to))
        self.release({root_id: 0}, to if is_there else NOBODY)

    def mark_due(self, root_ids: Collection[str]) -> None:
        if root_ids:
            self._connection.execute(_MARK_DUE, {"ids": [*root_ids]})

    def next_wake(self) -> float:
        """Of the roots that this server could claim."""
        times = self._connection.execute(_NEXT_WAKES, {"me": self._epoch}).one()
        return min((time for time in times if time is not None), default=math.inf)


def release_all_of(connection: Connection, owner: int, reason: AbortReason | None = None) -> None:
    """They are due at once."""
    marked = func.coalesce(runs.c.abort_reason, reason) if reason else runs.c.abort_reason
    its_roots = _ROOTS.where(runs.c.owner == owner)
    connection.execute(its_roots.values(owner=NOBODY, wake_at=0, abort_reason=marked))
