"""The store that outlives every server."""

from collections.abc import Callable
from functools import cache
from multiprocessing.util import Finalize
from tempfile import TemporaryDirectory

from sqlalchemy import Connection, MetaData, text

from yukta.settings import load_settings
from yukta.store import backend_for

# What runs that have ended may not leave behind.
_LEFTOVERS = text("""
    SELECT 'a ticket' FROM tickets JOIN runs ON id = run_id WHERE ended_at IS NOT NULL
    UNION SELECT 'an open wait' FROM waits JOIN runs ON id = substr(place, 1, 36)
    WHERE ended_at IS NOT NULL
    UNION SELECT 'a wrong count of tickets'
    WHERE (SELECT count(*) FROM tickets) != (SELECT coalesce(sum(count), 0) FROM ticket_counts)
""")


class Disk:
    """One SQLite store serves all the simulations of a process, so its queries compile once."""

    def __init__(self) -> None:
        self._folder = TemporaryDirectory(prefix="simulator-")
        self.backend = backend_for(load_settings({"data-dir": self._folder.name}, environ={}))
        self.backend.open()
        self._tables = MetaData()
        self._tables.reflect(self.backend.engine, only=lambda name, _: name != "alembic_version")
        self._writer = self.backend.engine.connect()
        self._writer.exec_driver_sql("PRAGMA synchronous = OFF")  # Its power never fails.
        # Version ids derive from the store's key, and the seed alone is to decide them.
        fixed = self._tables.tables["entries"].update().values(value=b'"00"')
        self.commit(lambda connection: connection.execute(fixed))
        Finalize(self, self._close, exitpriority=0)

    def commit(self, write: Callable[[Connection], object]) -> None:
        self._writer.exec_driver_sql("BEGIN")
        try:
            write(self._writer)
            self._writer.commit()
        finally:
            self._writer.rollback()

    def erase(self) -> None:
        tables = self._tables.sorted_tables
        statements = [
            table.delete().where(table.c.key != "key")
            if table.name == "entries"
            else table.delete()
            for table in tables
        ]
        statements.append(text("DELETE FROM sqlite_sequence"))
        self.commit(lambda connection: [connection.execute(each) for each in statements])

    def leftovers(self) -> list[str]:
        with self.backend.engine.connect() as connection:
            return list(connection.scalars(_LEFTOVERS))

    def _close(self) -> None:
        self._writer.close()
        self.backend.close()
        self._folder.cleanup()


@cache
def the_disk() -> Disk:
    return Disk()
