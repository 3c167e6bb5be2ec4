"""The real engine on a store that outlives it, booted again after each outage."""

from collections.abc import Awaitable, Callable
from functools import cache
from multiprocessing.util import Finalize
from tempfile import TemporaryDirectory
from typing import NamedTuple

import trio
from sqlalchemy import Connection, MetaData

import yukta
from yukta.engine import running_engine
from yukta.graph import Registry
from yukta.model import watching_fault_points
from yukta.settings import Settings, load_settings
from yukta.store import Backend, backend_for

from ._scenario import COMMIT, TICK, Outage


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
        self.commit(lambda connection: [connection.execute(table.delete()) for table in tables])

    def _close(self) -> None:
        self._writer.close()
        self.backend.close()
        self._folder.cleanup()


@cache
def the_disk() -> Disk:
    return Disk()


class Receipt(NamedTuple):
    """The engine has been given a reply, which it can store with this commit at the earliest."""

    life: "Life"
    commit: int

    @property
    def was_stored(self) -> bool:
        return self.life.last_commit >= self.commit


class Life(Backend, trio.abc.Instrument):
    """The server from one boot to its outage, and the disk as it sees it."""

    def __init__(self, outage: Outage | None) -> None:
        self.engine = the_disk().backend.engine
        self.last_commit = 0
        self.has_crashed = False
        self.was_struck = False
        self.is_interrupted = False  # The next call of a plugin is to meet a Ctrl-C.
        self._outage = outage
        self._times = 0
        self._ticks_left: int | None = None
        self._server: yukta.Engine | None = None
        self._whole = trio.CancelScope()
        self._serving: trio.CancelScope | None = None

    def receipt(self) -> Receipt:
        assert self._server is not None
        return Receipt(self, self._server.store.pending.number)

    async def serve(
        self, settings: Settings, registry: Registry, use: Callable[[yukta.Engine], Awaitable[None]]
    ) -> None:
        """Until `use` returns, or the outage comes."""

        def meet(engine: yukta.Engine) -> None:
            self._server = engine

        trio.lowlevel.add_instrument(self)
        try:
            with self._whole, watching_fault_points(self._reach):
                opening = running_engine(settings, registry, backend=self, before_recovery=meet)
                async with opening as engine:
                    with trio.CancelScope() as self._serving:
                        await use(engine)
                        self._outage = None
        except BaseException as error:
            # Work that is shielded goes on after a crash, and may be refused. Nobody hears of it.
            unheard = (KeyboardInterrupt, yukta.Refusal) if self.has_crashed else KeyboardInterrupt
            if BaseExceptionGroup("", [error]).split(unheard)[1] or not self.was_struck:
                raise
        finally:
            trio.lowlevel.remove_instrument(self)

    def before_io_wait(self, timeout: float) -> None:
        self._reach(TICK)
        if self._ticks_left:
            self._ticks_left -= 1
            if not self._ticks_left:
                trio.lowlevel.current_trio_token().run_sync_soon(self._strike)

    def _reach(self, point: str) -> None:
        if self._outage is not None and point == self._outage.point:
            self._times += 1
            if self._times == self._outage.times:
                self._ticks_left = self._outage.ticks + (point == TICK)
                if not self._ticks_left:
                    self._strike()

    def _strike(self) -> None:
        if self._outage is None:
            return
        kind, self.was_struck = self._outage.kind, True
        self.has_crashed = kind == "crash"
        if kind == "interrupt":
            self.is_interrupted = True
        elif kind == "shutdown" and self._serving is not None:
            self._serving.cancel()
        else:
            self._whole.cancel()

    # The store's backend

    def open(self) -> None:
        pass

    def close(self) -> None:
        pass

    def commit(self, number: int, write: Callable[[Connection], None]) -> None:
        self._reach(COMMIT)
        if not self.has_crashed:
            the_disk().commit(write)
            self.last_commit = number

    def used_bytes(self) -> int:
        return 0

    def reclaim(self) -> bool:
        return False
