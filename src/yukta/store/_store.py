"""The one store that holds everything, and its lifetime."""

import logging
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from hashlib import blake2b

import trio

from yukta.settings import Settings

from ._audit import Audit
from ._backend import Backend, Owned, Unreachable
from ._database import Database
from ._definitions import Definitions
from ._entries import Entries
from ._identity import UNMARK_RESTORED, Identity, new_identity, read_identity
from ._journal import Journal, load_journals
from ._retention import Retention
from ._runs import Runs
from ._sqlite import SqliteFile, SqliteInMemory
from ._upgrade import stored_revision

_LAST_WRITE_TIMEOUT = 5.0
_TAKEOVER_POLL = 0.5
_LONGEST_WAIT_TO_OPEN = 5.0

log = logging.getLogger("yukta.store")


class Store(Database):
    """A database, and the queries on each of its tables."""

    def __init__(self, backend: Backend, settings: Settings) -> None:
        super().__init__(backend)
        self.owned = trio.Event()
        self.definitions = Definitions(self)
        self.runs = Runs(self)
        self.audit = Audit(self)
        self.entries = Entries(self)
        self.retention = Retention(self, settings)
        self._identity = new_identity()  # Until `load_identity` finds a stored one.

    @property
    def is_restored(self) -> bool:
        """Whether it is a copy, whose unfinished runs may have gone further in the original."""
        return self._identity.is_restored

    def clear_restored_mark(self) -> None:
        """Become an ordinary store, with the pending commit."""
        if self.is_restored:
            self._identity = self._identity._replace(is_restored=False)
            self.submit(UNMARK_RESTORED)

    def keyed_hash(self, content: bytes) -> str:
        """A hash that may be shown: without the store's key, it confirms no guess at `content`."""
        return blake2b(content, key=self._identity.key, digest_size=16).hexdigest()

    async def load_identity(self) -> None:
        def read() -> Identity | None:
            with self.backend.engine.connect() as connection:
                return read_identity(connection) if stored_revision(connection) else None

        if self.durable and (stored := await self.read(read)):
            self._identity = stored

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
async def open_store(
    settings: Settings, backend: Backend | None = None, *, may_stand_by: bool = False
) -> AsyncIterator[Store]:
    """Own the store for the length of the block, and commit what is pending at its end.

    With `may_stand_by`, a database that is down is waited for, and one that has an owner is only
    read, until `store.owned` is set.
    """
    store = Store(backend or backend_for(settings), settings)
    writing = trio.CancelScope(shield=True)  # Runs still write while they are being cancelled.

    @trio.lowlevel.enable_ki_protection
    async def write() -> None:
        with writing:
            await store.write_forever()

    if store.durable:
        trio.lowlevel.add_instrument(store.gil_yielder)
    try:
        try:
            await _open(store, may_wait=may_stand_by)
        except Owned as refusal:
            if not may_stand_by:
                raise
            log.warning("%s, so this server stands by", refusal)
            store.is_standby = True
        await store.load_identity()
        async with trio.open_nursery() as nursery:
            if store.backend.lease is not None:  # A remote database can freeze amid a read.
                store.reading = nursery
            nursery.start_soon(write)
            nursery.start_soon(_run_owner_tasks, store, nursery)
            try:
                if not store.is_standby:
                    await store.owned.wait()
                yield store
            finally:
                store.reading = None
                nursery.cancel_scope.cancel()
                with trio.move_on_after(_LAST_WRITE_TIMEOUT, shield=True):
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


async def _run_owner_tasks(store: Store, nursery: trio.Nursery) -> None:
    """Wait to become the owner, and then renew the lease and apply retention for ever."""
    while store.is_standby and not await store.try_to_take_over():  # noqa: ASYNC110
        await trio.sleep(_TAKEOVER_POLL)
    if store.backend.lease is not None:
        nursery.start_soon(store.renew_lease_forever, store.backend.lease)
    if store.is_standby:
        await store.load_identity()
    hidden = await store.retention.hidden_runs()
    store.owned.set()
    await store.retention.sweep_forever(hidden)
