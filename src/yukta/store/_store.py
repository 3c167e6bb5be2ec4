"""The one store that holds everything, and its lifetime."""

import logging
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from hashlib import blake2b

import trio

from yukta.model import Unavailable
from yukta.settings import Settings

from ._audit import Audit
from ._backend import Backend, Unreachable
from ._database import Database
from ._definitions import Definitions
from ._entries import Entries
from ._identity import read_key
from ._journal import Journal, feed_ends, load_journals
from ._locks import Locks
from ._membership import Endpoint, Membership
from ._retention import Retention
from ._runs import Runs
from ._sqlite import SqliteFile, SqliteInMemory
from ._tickets import Queue
from ._waits import Waits

_LAST_WRITE_TIMEOUT = 5.0
_LONGEST_WAIT_TO_OPEN = 5.0

log = logging.getLogger("yukta.store")


class Store(Database):
    """A database, and the queries on each of its tables."""

    def __init__(self, backend: Backend, settings: Settings) -> None:
        super().__init__(backend)
        self.definitions = Definitions(self)
        self.runs = Runs(self)
        self.waits = Waits(self)
        self.queue = Queue(self)
        self.audit = Audit(self)
        self.locks = Locks(self)
        self.entries = Entries(self, self.locks)
        self.members = Membership(self, self.locks, settings)
        self.retention = Retention(self, self.locks, settings)
        self._key = b""

    def keyed_hash(self, content: bytes) -> str:
        """A hash that may be shown: without the store's key, it confirms no guess at `content`."""
        return blake2b(content, key=self._key, digest_size=16).hexdigest()

    async def load_key(self) -> None:
        def read() -> bytes:
            with self.backend.engine.connect() as connection:
                return read_key(connection)

        self._key = await self.read(read)

    def new_journal(self, run_id: str) -> Journal:
        return Journal(self, run_id)

    async def journals(self, run_ids: Collection[str]) -> dict[str, Journal]:
        return await load_journals(self, run_ids)

    async def feed_ends(self, run_ids: Collection[str], name: str) -> dict[str, float]:
        return await feed_ends(self, run_ids, name)


def backend_for(settings: Settings) -> Backend:
    """The backend that the settings name, not yet opened."""
    if settings.database_url:
        from ._postgres import Postgres

        return Postgres(settings.database_url, settings.server.lease)
    if settings.session.store_type == "in-memory":
        return SqliteInMemory()
    return SqliteFile(settings.data_dir, is_shared=settings.server.processes != 1)


@asynccontextmanager
async def open_store(
    settings: Settings,
    backend: Backend | None = None,
    *,
    endpoint: Endpoint | None = None,
    waits_for_database: bool = False,
) -> AsyncIterator[Store]:
    """Be one of the store's servers for the length of the block. Its end releases every run."""
    store = Store(backend or backend_for(settings), settings)
    writing = trio.CancelScope(shield=True)  # Runs still write while they are being cancelled.
    last_write = trio.CancelScope(shield=True)

    @trio.lowlevel.enable_ki_protection
    async def write() -> None:
        try:
            with writing:
                await store.write_forever()
        except Unavailable:
            if not store.members.has_left:  # By then nothing is lost with the commit.
                raise
        finally:
            last_write.cancel()

    if store.durable:
        trio.lowlevel.add_instrument(store.gil_yielder)
    try:
        await _open(store, waits_for_database)
        await store.load_key()
        await store.members.join(endpoint)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(write)
            try:
                if store.backend.is_shared:
                    store.reading = nursery  # A shared database can freeze amid a read.
                    nursery.start_soon(store.renew_lease_forever, settings.server.lease)
                    nursery.start_soon(store.members.watch_forever)
                await store.members.become_ready()
                nursery.start_soon(store.retention.sweep_forever)
                yield store
            finally:
                store.reading = None
                nursery.cancel_scope.cancel()
                store.members.leave()
                last_write.relative_deadline = _LAST_WRITE_TIMEOUT
                with last_write:
                    await store.barrier()
                writing.cancel()
    finally:
        with trio.CancelScope(shield=True):
            await store.maintain(store.backend.close)
        if store.durable:
            trio.lowlevel.remove_instrument(store.gil_yielder)


async def _open(store: Store, may_wait: bool) -> None:
    delay, reported = 0.25, None
    while True:
        try:
            return await store.maintain(store.backend.open)
        except Unreachable as refusal:
            if not may_wait:
                raise
            if str(refusal) != reported:
                reported = str(refusal)
                log.error("Waiting for the database. %s", refusal)
        await trio.sleep(delay)
        delay = min(2 * delay, _LONGEST_WAIT_TO_OPEN)
