"""The one store that holds everything, and its lifetime."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

import trio

from yukta.settings import Settings

from ._audit import Audit
from ._backend import Backend
from ._database import Database
from ._definitions import Definitions
from ._entries import Entries
from ._journal import Journal, load_journals
from ._retention import Retention
from ._runs import Runs
from ._sqlite import SqliteFile, SqliteInMemory

_LAST_WRITE_PATIENCE = 5.0


class Store(Database):
    """A database, and the queries on each of its tables."""

    def __init__(self, backend: Backend, settings: Settings) -> None:
        super().__init__(backend)
        self.definitions = Definitions(self)
        self.runs = Runs(self)
        self.audit = Audit(self)
        self.entries = Entries(self)
        self.retention = Retention(self, settings)

    def new_journal(self, run_id: str) -> Journal:
        return Journal(self, run_id)

    async def journals(self, run_ids: Collection[str]) -> dict[str, Journal]:
        return await load_journals(self, run_ids)


def backend_for(settings: Settings) -> Backend:
    """The backend that the settings name, not yet opened."""
    if settings.database_url:
        from ._postgres import Postgres

        return Postgres(settings.database_url)
    if settings.session.store_type == "in-memory":
        return SqliteInMemory()
    return SqliteFile(settings.data_dir)


@asynccontextmanager
async def open_store(settings: Settings, backend: Backend | None = None) -> AsyncIterator[Store]:
    """Own the store for the length of the block, and commit what is pending at its end."""
    store = Store(backend or backend_for(settings), settings)
    writing = trio.CancelScope(shield=True)  # Cancelled runs still have their last words to write.

    async def write() -> None:
        with writing:
            await store.write_forever()

    if store.durable:
        trio.lowlevel.add_instrument(store.courtesy)
    try:
        await store.maintain(store.backend.open)
        leftovers = await store.retention.hidden_runs()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(write)
            nursery.start_soon(store.retention.sweep_forever, leftovers)
            try:
                yield store
            finally:
                nursery.cancel_scope.cancel()
                with trio.move_on_after(_LAST_WRITE_PATIENCE, shield=True):
                    await store.barrier()
                writing.cancel()
    finally:
        with trio.CancelScope(shield=True):
            await store.maintain(store.backend.close)
        if store.durable:
            trio.lowlevel.remove_instrument(store.courtesy)
