"""Removing ended runs by age and by size, in pieces small enough not to hold up the writer.

A run is first hidden, which is atomic, and then cleared out. Whatever a crash leaves hidden is
cleared out by the next sweep.
"""

import logging
import math
import sqlite3
from collections.abc import Sequence

import trio
from sqlalchemy import (
    Column,
    ColumnElement,
    Select,
    and_,
    delete,
    exists,
    func,
    or_,
    select,
    tuple_,
    update,
)
from sqlalchemy.exc import OperationalError

from yukta.model import Status, Unavailable, now
from yukta.settings import Settings

from ._database import Database
from ._locks import Locks
from ._runs import IN_DOUBT, IS_UNFINISHED
from ._schema import audit, definitions, entries, journal, runs, servers, versions

_SWEEPS_PER_AGE = 30
_RUNS_AT_ONCE = 200
_ROWS_AT_ONCE = 2000
_BYTES_AT_ONCE = 8 * 2**20
_LARGE_ROWS_AT_ONCE = 64
_MOST_IN_MEMORY = 512 * 2**20
_READING_TIME = 10.0  # For a parent to take its child's results, after the child's end or a boot.
_RECENT = 60.0  # Size spares a run this long, so that whoever started it can read how it ended.
_RETRYING_TIME = 86_400.0  # For a parent that is unfinished to continue a child that failed.

log = logging.getLogger("yukta.store")


class Retention:
    """Never removes a run that is unfinished, or unresolved and aborted or in doubt."""

    def __init__(self, database: Database, locks: Locks, settings: Settings) -> None:
        self._database = database
        self._locks = locks
        self._max_age = settings.retention.max_age
        self._max_size = settings.retention.max_size
        if not database.durable:
            self._max_size = min(self._max_size or _MOST_IN_MEMORY, _MOST_IN_MEMORY)
        self._key_life = settings.start.idempotency_ttl
        self._began = math.inf
        self._is_too_large = False  # Whether the last sweep left it above `retention.max-size`.

    async def sweep_forever(self) -> None:
        """Sweep daily under the default age limit, and whenever the store has grown by a tenth."""
        self._began = now()
        while True:
            try:
                async with self._locks.take("retention"):
                    await self.sweep()
            except (Unavailable, OperationalError, sqlite3.OperationalError) as error:
                log.warning("Retention will try again: %s", error)
            pause = max(1.0, self._max_age / _SWEEPS_PER_AGE or math.inf)
            with trio.move_on_after(min(pause, _RECENT) if self._is_too_large else pause):
                await self._database.growth(self._max_size // 10 or _MOST_IN_MEMORY)

    async def sweep(self) -> None:
        await self._remove_hidden()
        if await self._remove_old() + await self._remove_excess():
            used = select(versions.c.content_hash).union(select(runs.c.content_hash))
            unused = delete(definitions).where(definitions.c.content_hash.not_in(used))
            self._database.decide(lambda connection: connection.execute(unused).close())
            await self._database.barrier()
        while await self._database.maintain(self._database.backend.reclaim):
            await trio.lowlevel.checkpoint()

    def hide_session(self, session_id: str) -> None:
        """Its ended runs are gone with the next commit. `clear_session` then frees their space."""
        ended = update(runs).where(runs.c.session_id == session_id, runs.c.ended_at.is_not(None))
        self._database.submit(ended.values(status=None))

    async def clear_session(self, session_id: str) -> None:
        hidden = (runs.c.status.is_(None), runs.c.ended_at.is_not(None))
        await self._remove_oldest(runs.c.session_id == session_id, *hidden)

    async def clear_out(self, run_ids: Sequence[str], large: bool = True) -> None:
        """Delete hidden runs."""
        key = (journal.c.run_id, journal.c.feed, journal.c.position)
        some = select(*key).where(journal.c.run_id.in_(run_ids))
        while await self._database.fetch(some.limit(1)):
            piece = some.limit(_LARGE_ROWS_AT_ONCE if large else _ROWS_AT_ONCE)
            self._database.submit(delete(journal).where(tuple_(*key).in_(piece)))
            await self._database.barrier()
            await trio.lowlevel.checkpoint()
        self._database.submit(delete(runs).where(runs.c.id.in_(run_ids)))
        await self._database.barrier()

    async def _remove_hidden(self) -> None:
        """A root that was never shown may hold a ticket, so it first goes to whoever claims it."""
        is_abandoned = runs.c.parent_id.is_not(None) & runs.c.owner.not_in(select(servers.c.epoch))
        await self._remove_oldest(
            runs.c.status.is_(None), runs.c.ended_at.is_not(None) | is_abandoned
        )

    async def _remove_old(self) -> int:
        await self._delete_any(entries.c.expires_at, before=now())
        if not self._max_age:
            return 0
        cutoff = now() - self._max_age
        await self._delete_any(audit.c.time, before=cutoff)
        old = (runs.c.started_at < cutoff, runs.c.ended_at < cutoff)
        return await self._remove_oldest(*old, *self._removable())

    async def _remove_excess(self) -> int:
        used = await self._database.maintain(self._database.backend.used_bytes)
        if not self._max_size or used <= self._max_size:
            self._is_too_large = False
            return 0
        conditions = (runs.c.ended_at < now() - _RECENT, *self._removable())
        excess = used - self._max_size
        if removed := await self._remove_oldest(*conditions, size=excess):
            log.warning(
                "The store passed retention.max-size, so %.1f MB of the oldest ended runs were "
                "removed before their retention.max-age",
                removed / 2**20,
            )
        self._is_too_large = removed < excess
        return removed

    def _removable(self) -> list[ColumnElement[bool]]:
        def of_runs(column: ColumnElement[str], *where: ColumnElement[bool]) -> Select[str]:
            return select(column).where(*where).correlate(None)

        chain = func.coalesce(runs.c.chain_id, runs.c.root_id)
        is_in_doubt = and_(runs.c.unresolved.is_not(None), runs.c.unresolved == IN_DOUBT)
        aborted = of_runs(runs.c.id, is_in_doubt, runs.c.status == Status.ABORTED.value)
        root = runs.alias("root")
        has_open_root = exists().where(root.c.id == runs.c.root_id, root.c.ended_at.is_(None))
        read_by = now() - _READING_TIME
        # A repair of its chain continues a child that failed, and cannot if that is gone.
        may_be_continued = chain.in_(of_runs(chain, is_in_doubt)) | and_(
            runs.c.parent_id.is_not(None),
            runs.c.ended_at > now() - _RETRYING_TIME,
            has_open_root | chain.in_(of_runs(chain, IS_UNFINISHED, runs.c.chain_id.is_not(None))),
        )
        return [
            runs.c.ended_at.is_not(None),
            or_(
                ~has_open_root,
                runs.c.ended_at < (read_by if self._began < read_by else 0),
            ),
            runs.c.unresolved.is_distinct_from(IN_DOUBT),
            runs.c.root_id.not_in(aborted),  # Its parent may not have read its results yet.
            or_(runs.c.status == Status.SUCCESS.value, runs.c.status.is_(None), ~may_be_continued),
            or_(runs.c.idempotency_key.is_(None), runs.c.ended_at < now() - self._key_life),
        ]

    async def _remove_oldest(self, *conditions: ColumnElement[bool], size: float = math.inf) -> int:
        """Remove matching runs until `size` bytes are gone, and say how many bytes that was."""
        oldest = select(runs.c.id, runs.c.size).where(*conditions).order_by(runs.c.started_at)
        removed = 0
        while removed < size and (rows := await self._database.fetch(oldest.limit(_RUNS_AT_ONCE))):
            chosen, before = [], removed
            for row in rows:
                if removed < size:
                    chosen.append(row.id)
                    removed += row.size
            self._database.submit(update(runs).where(runs.c.id.in_(chosen)).values(status=None))
            await self.clear_out(chosen, large=removed - before > _BYTES_AT_ONCE)
        return removed

    async def _delete_any(self, time: Column[float], before: float) -> None:
        """Look first, so that an idle server does not write."""
        if await self._database.fetch(select(time).where(time < before).limit(1)):
            self._database.submit(delete(time.table).where(time < before))
