"""The open waits for a signal, kept beside the journals so that listing them loads no run."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, and_, delete, select, tuple_

from ._database import Database
from ._schema import waits


class WaitRow(NamedTuple):
    """`body` is the engine's own."""

    place: str
    session_id: str
    since: float
    body: bytes


class Waits:
    """A wait's place begins with its run's id and a dot."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, row: WaitRow) -> None:
        self._database.change(len(row.body)).waits[row.place,] = row[1:]

    def remove(self, place: str) -> None:
        self._database.change(0).waits[place,] = None

    def remove_all_of(self, run_id: str) -> None:
        self._database.submit(delete(waits).where(_of_run(run_id)))

    async def page(
        self, session_id: str | None, limit: int | None, after: tuple[float, str] | None
    ) -> list[WaitRow]:
        """Oldest first, from the one that follows the time and place `after`."""
        query = select(waits).order_by(waits.c.since, waits.c.place).limit(limit)
        if session_id is not None:
            query = query.where(waits.c.session_id == session_id)
        if after is not None:
            query = query.where(tuple_(waits.c.since, waits.c.place) > after)
        return [WaitRow(*row) for row in await self._database.fetch(query)]

    async def of_run(self, run_id: str) -> list[WaitRow]:
        """Oldest first."""
        rows = await self._database.fetch(select(waits).where(_of_run(run_id)))
        return sorted((WaitRow(*row) for row in rows), key=lambda row: (row.since, row.place))


def _of_run(run_id: str) -> ColumnElement[bool]:
    return and_(waits.c.place > f"{run_id}.", waits.c.place < f"{run_id}/")
