"""Where a run is: live in this process, kept until it can be loaded, or only in the store.

One that is only in the store has ended, is parked, or is live on another server.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, NoReturn, Protocol, TypeVar

import trio

from yukta.engine.definitions import Catalogue
from yukta.engine.journal import (
    RESULTS,
    Recorder,
    RunEnd,
    RunRecord,
    find_row,
    load_record,
    stored_ending,
)
from yukta.engine.node import Services
from yukta.model import Unavailable
from yukta.store import RunRow

_RUNS_IN_A_POLL = 500
_REST_PER_POLL = 10  # Polling for many readers takes no more than a tenth of the time.


class _HasRecord(Protocol):
    record: RunRecord


Live = TypeVar("Live", bound=_HasRecord)


class _Watch(NamedTuple):
    feed: str
    after: float
    changed: trio.Event


class Directory(Generic[Live]):
    """What it gives of a run that is here may not be durable yet."""

    def __init__(self, services: Services, recorder: Recorder, catalogue: Catalogue) -> None:
        self.store = recorder.store
        self.recorder = recorder
        self.catalogue = catalogue
        self.live: dict[str, Live] = {}
        self.unloadable: dict[str, RunRecord] = {}  # Unfinished, but their graph does not compile.
        self._services = services
        self._watches: dict[str, list[_Watch]] = {}  # By run, for those that are not here.
        self._first_watch = trio.lowlevel.ParkingLot()

    def add_live(self, run: Live) -> None:
        self.live[run.record.id] = run
        if self._watches:
            self._wake_readers(run.record.id)

    def add_unloadable(self, record: RunRecord) -> None:
        self.unloadable[record.id] = record
        self._wake_readers(record.id)

    def here(self, execution_id: str) -> RunRecord | None:
        """A run that is unfinished, and in this process."""
        run = self.live.get(execution_id)
        return run.record if run else self.unloadable.get(execution_id)

    async def row(self, execution_id: str) -> RunRow:
        """Raises `NotFound`."""
        record = self.here(execution_id)
        return record.row if record else await find_row(self.store, execution_id)

    async def current_row(self, execution_id: str) -> RunRow:
        """Like `row`, and with what a command has only just changed."""
        if self.here(execution_id) is None:
            await self.store.confirm()
        return await self.row(execution_id)

    async def newest(self, row: RunRow) -> RunRow:
        """The last of the runs that continue this one, or itself."""
        while row.continued_by is not None:
            row = await self.row(row.continued_by)
        return row

    async def record(self, row: RunRow) -> RunRecord:
        if record := self.here(row.id):
            return record
        workflow = await self.catalogue.workflow(row.content_hash)
        journals = await self.store.journals([row.id])
        return await load_record(self.recorder, row, workflow, journals[row.id])

    # Waiting for a run, wherever it is. None of this wakes it.

    async def wait_for_growth(self, execution_id: str, name: str, after: int) -> None:
        """Until its feed of that name has something at that position, or it has ended."""
        while record := await self._wait_elsewhere(execution_id, name, after):
            if record.journal[name].end > after:
                return
            await record.journal[name].grown().wait()

    async def ending(self, execution_id: str) -> RunEnd:
        """Once it has ended, or is here. Raises `NotFound`."""
        if record := await self._wait_elsewhere(execution_id, RESULTS, math.inf):
            return record.ending
        return await stored_ending(self.store, await find_row(self.store, execution_id))

    async def poll_forever(self) -> NoReturn:
        """Look for changes that other servers have made to the runs that someone waits for."""
        backend, members = self.store.backend, self.store.members
        try:
            while True:
                if not (backend.is_shared and self._watches):
                    await self._first_watch.park()
                    continue
                began, changed = trio.current_time(), members.changed()
                try:
                    await self._poll()
                except Unavailable:
                    await trio.sleep(backend.poll)
                    continue
                pause = max(backend.poll / 2, _REST_PER_POLL * (trio.current_time() - began))
                with trio.move_on_after(pause if members.others else math.inf):
                    await changed.wait()
        finally:
            for execution_id in self._watches:
                self._wake_readers(execution_id)

    async def _wait_elsewhere(self, execution_id: str, name: str, after: float) -> RunRecord | None:
        """Its record once it is here, or `None` once the store shows its end or that position."""
        while not (record := self.here(execution_id)):
            if self._services.is_halting:
                raise Unavailable(f"The engine closed before run {execution_id} ended")
            with self._watching(execution_id, _Watch(name, after, trio.Event())) as changed:
                await self.store.confirm()
                ends = await self.store.feed_ends([execution_id], name)
                if execution_id not in ends or ends[execution_id] > after:
                    return None
                await changed.wait()
        return record

    @contextmanager
    def _watching(self, execution_id: str, watch: _Watch) -> Iterator[trio.Event]:
        watches = self._watches.setdefault(execution_id, [])
        watches.append(watch)
        self._first_watch.unpark()
        try:
            yield watch.changed
        finally:
            watches.remove(watch)
            if not watches:
                del self._watches[execution_id]

    async def _poll(self) -> None:
        by_feed = defaultdict[str, list[tuple[str, _Watch]]](list)
        for execution_id, watches in self._watches.items():
            for watch in watches:
                by_feed[watch.feed].append((execution_id, watch))
        for name, watched in by_feed.items():
            for start in range(0, len(watched), _RUNS_IN_A_POLL):
                some = watched[start : start + _RUNS_IN_A_POLL]
                ends = await self.store.feed_ends({each for each, _ in some}, name)
                for execution_id, watch in some:
                    if execution_id not in ends or ends[execution_id] > watch.after:
                        watch.changed.set()

    def _wake_readers(self, execution_id: str) -> None:
        for watch in self._watches.get(execution_id, ()):
            watch.changed.set()
