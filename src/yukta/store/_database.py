"""One writer that commits everyone's changes together, and readers beside it.

Changes are added to the pending commit without waiting, and commits are made in order, so what
is durable is always a prefix of what was added. Only `barrier` waits for the disk. A commit that
fails is tried again until it succeeds; meanwhile nothing passes a barrier.

A database that has frozen gives no error, so a write that takes too long counts as an outage too.
"""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import trio
from sqlalchemy import Connection, Executable, Row
from sqlalchemy.exc import DataError, InterfaceError, InternalError, OperationalError

from yukta.model import Invalid, Unavailable

from ._backend import Backend
from ._commit import Commit, Decision
from ._fence import Fence
from ._gil import GilYielder

Result = TypeVar("Result")

CAPACITY = 2 * 2**20  # Bytes in the pending commit at which writers must wait.
_LINGER = 0.005  # How long changes that nobody waits for may stay pending.
_CONFIRM_TIMEOUT = 10.0  # How long a caller's answer waits for the store.
_STALL_TIMEOUT = 5.0  # A write that takes longer than this counts as an outage.
_RETRY_DELAY = 0.25
_MOST_TICKS_TO_FILL = 20
_READERS = 4
_OUTAGES = (OperationalError, InterfaceError, InternalError)

# True in the tasks of runs, which wait for the store through an outage. API requests give up.
retries_through_outages = ContextVar("retries_through_outages", default=False)

log = logging.getLogger("yukta.store")


class Database:
    """The event loop's side of a backend."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.durable = backend.durable
        self.gil_yielder = GilYielder()
        self.reading: trio.Nursery | None = None  # For reads that their callers may abandon.
        self.fence: Fence | None = None  # A store that is not shared needs none.
        self.last_write = -math.inf  # When the newest commit that is durable was begun.
        self.failed_commits = 0
        self.pending = Commit(1)
        self._taken = Commit(0)
        self._last: Commit | None = None
        self._bytes_taken = 0
        self.newest: Commit | None = None  # The last commit that was given any change.
        self._failure: str | None = None
        self._writer_calls: dict[object, float] = {}  # When each unfinished call began, in order.
        self._writer_limiter = trio.CapacityLimiter(1)
        self._reader_limiter = trio.CapacityLimiter(_READERS)

    @property
    def outage(self) -> str | None:
        """Why the store takes no writes, if it does not."""
        return self._failure or self._stall

    @property
    def _stall(self) -> str | None:
        """A description of the wait, if the writer's oldest unfinished call is overdue."""
        for since in self._writer_calls.values():
            seconds = trio.current_time() - since
            return f"no answer for {seconds:.0f} s" if seconds > _STALL_TIMEOUT else None
        return None

    def change(self, size: int) -> Commit:
        """The commit to which a change of about `size` bytes is to be added."""
        commit = self.pending
        commit.size += size
        if commit is not self.newest:
            self.newest = commit
            commit.filled.set()
        return commit

    def hold_commit_open(self, ticks: int) -> None:
        """Hold the commit open for `ticks` turns of the loop, which costs less than another."""
        self.pending.ticks_to_fill = max(self.pending.ticks_to_fill, ticks)

    def submit(self, *statements: Executable) -> None:
        self.change(0).statements.extend(statements)

    def decide(
        self, work: Callable[[Connection], Result], then: Callable[[Result], None] | None = None
    ) -> Decision[Result]:
        """Add a decision to the pending commit. It comes after all the commit's other changes."""
        commit = self.change(0)
        commit.decisions.append(decision := Decision(work, then))
        commit.wanted.set()
        return decision

    def decide_last(self, work: Callable[[Connection], object]) -> None:
        """Like `decide`, after every other decision, and no commit follows."""
        self._last = commit = self.change(0)
        commit.before_seal.append(lambda: commit.decisions.append(Decision(work, None)))

    async def decided(self, work: Callable[[Connection], Result]) -> Result:
        """Like `decide`, and wait for the result as `confirm` does."""
        decision = self.decide(work)
        await self.confirm_decisions()
        return decision.result

    async def confirm_decisions(self) -> None:
        """Like `confirm`, which in memory does not wait for changes to be made."""
        self._write_if_in_memory()
        await self.confirm()

    @property
    def uncommitted(self) -> tuple[Commit, Commit]:
        """Where changes are that a read may not find yet, newest first."""
        return self.pending, self._taken

    @property
    def is_full(self) -> bool:
        return self.pending.size > CAPACITY

    @property
    def is_overloaded(self) -> bool:
        """Whether it is so far past full that writers who cannot wait should drop their data."""
        return self.pending.size > 16 * CAPACITY

    async def wait_for_capacity(self) -> None:
        """Slow the caller down to the writer's pace."""
        while self.is_full:
            commit = self.pending
            commit.wanted.set()
            await commit.taken.wait()

    async def barrier(self, commit: Commit | None = None) -> None:
        """Wait, however long it takes, for all changes so far to be durable, or `commit`'s."""
        commit = commit or self.newest
        if self.durable and commit is not None and not commit.done.is_set():
            commit.wanted.set()
            await commit.done.wait()

    async def confirm(self) -> None:
        """A barrier for API requests: it raises `Unavailable` if the commit takes too long."""
        if self.fence is not None and self._may_be_fenced:
            self.change(0)
        if not self.durable or self.newest is None or retries_through_outages.get():
            await self.barrier()
        elif not await self.newest.is_done_within(_CONFIRM_TIMEOUT):
            raise Unavailable(f"The store is not taking writes: {self.outage or 'it is too slow'}")

    @property
    def _may_be_fenced(self) -> bool:
        """After a freeze, only a commit shows whether this server still owns its runs."""
        return bool(self.fence and trio.current_time() - self.last_write > self.fence.lease / 2)

    async def confirm_lease(self) -> None:
        while self._may_be_fenced:
            self.change(0)
            await self.barrier()

    def require_available(self) -> None:
        if self.outage is not None:
            raise Unavailable(f"The store is not taking writes: {self.outage}")

    async def fetch(
        self, query: Executable, given: Mapping[str, object] | None = None
    ) -> Sequence[Row[*tuple[Any, ...]]]:
        """What has been committed. Call `barrier` first to see your own changes."""
        self._write_if_in_memory()

        def read() -> Sequence[Row[*tuple[Any, ...]]]:
            with self.backend.engine.connect() as connection:
                return connection.execute(query, given).all()

        return await self.read(read)

    async def read(self, read: Callable[[], Result]) -> Result:
        """Do blocking work that reads, beside the writer."""
        while True:
            try:
                if self.reading is not None and not retries_through_outages.get():
                    return await self._read_unless_stalled(read, self.reading)
                return await self._call(partial(_reconnecting, read), self._reader_limiter)
            except _OUTAGES as error:
                if not retries_through_outages.get():
                    raise Unavailable(f"The store cannot be read: {error.orig}") from error
            except (DataError, UnicodeEncodeError, OverflowError) as error:
                raise Invalid(
                    "An id or filter holds a value that no stored one can have"
                ) from error
            await trio.sleep(_RETRY_DELAY)

    async def growth(self, size: int) -> None:
        """Wait until about `size` more bytes have been written."""
        target = self._bytes_taken + size
        while self._bytes_taken < target:
            await self.pending.done.wait()  # `taken` would wake the loop beside the writer.

    async def maintain(self, work: Callable[[], Result]) -> Result:
        """Use the writer's connection between two commits."""
        use = object()
        self._writer_calls[use] = trio.current_time()
        try:
            return await self._call(work, self._writer_limiter)
        finally:
            del self._writer_calls[use]

    async def write_forever(self) -> None:
        try:
            await self._write_as_filled()
        finally:
            self._failure = "this server has closed it"
            for commit in self.uncommitted:
                commit.abandon()

    async def _write_as_filled(self) -> None:
        while self._taken is not self._last:
            await self.pending.filled.wait()
            if not self.pending.wanted.is_set():
                with trio.move_on_after(_LINGER):
                    await self.pending.wanted.wait()
            for _ in range(_MOST_TICKS_TO_FILL):
                if not self.pending.ticks_to_fill:
                    break
                self.pending.ticks_to_fill -= 1
                await trio.lowlevel.checkpoint()
            if self.newest is self.pending:  # In memory, a read may have written it meanwhile.
                await self._commit(self._take_pending())

    async def renew_lease_forever(self, lease: float) -> None:
        """Write an empty commit when idle, so that no other server takes this one for frozen."""
        was_stalled = False
        while True:
            await trio.sleep(lease / 10)
            if self._stall and not was_stalled:
                log.error("The store is not taking writes, so runs wait: %s", self._stall)
            elif was_stalled and not self._stall:
                log.warning("The store answers again")
            was_stalled = bool(self._stall)
            if trio.current_time() - self.last_write > lease / 20:
                self.change(0)

    def _write_if_in_memory(self) -> None:
        if not self.durable and self.newest is self.pending:
            commit = self._take_pending()
            self._write(commit)
            commit.finish()

    def _take_pending(self) -> Commit:
        commit = self._taken = self.pending
        commit.seal()
        self._bytes_taken += commit.size
        self.pending = Commit(commit.number + 1)
        return commit

    async def _commit(self, commit: Commit) -> None:
        while True:
            began = trio.current_time()
            try:
                await self.maintain(partial(self._write, commit))
            except _OUTAGES as error:
                if self._failure is None:
                    log.error("The store is not taking writes, so runs wait: %s", error.orig)
                self._failure = str(error.orig)
                self.failed_commits += 1
                await trio.sleep(_RETRY_DELAY)
            else:
                if self._failure is not None:
                    log.warning("The store is taking writes again")
                self._failure, self.last_write = None, began
                commit.finish()
                return

    def _write(self, commit: Commit) -> None:
        def write(connection: Connection) -> None:
            if self.fence is None or self.fence.advance(connection, commit.number):
                if commit.decisions:
                    self.backend.exclude_others(connection)
                commit.write(connection)

        self.backend.commit(commit.number, write)

    async def _read_unless_stalled(
        self, read: Callable[[], Result], nursery: trio.Nursery
    ) -> Result:
        """A thread cannot be cancelled, so another task waits for it, and this one can give up."""
        answer = Future[Result]()
        answered, wanted = trio.Event(), trio.CancelScope(shield=True)

        async def ask() -> None:
            with wanted:
                try:
                    answer.set_result(
                        await self._call(partial(_reconnecting, read), self._reader_limiter)
                    )
                except Exception as error:
                    answer.set_exception(error)
                answered.set()

        nursery.start_soon(ask)
        try:
            while True:
                with trio.move_on_after(1):
                    await answered.wait()
                    return answer.result()
                if self._stall:
                    raise Unavailable(f"The store cannot be read: {self._stall}")
        finally:
            wanted.cancel()

    async def _call(self, work: Callable[[], Result], limiter: trio.CapacityLimiter) -> Result:
        if not self.durable:
            return work()  # Memory never blocks.
        return await self.gil_yielder.in_thread(work, limiter)


def _reconnecting(read: Callable[[], Result]) -> Result:
    """A pooled connection is found dead only by using it, which then empties the pool."""
    try:
        return read()
    except OperationalError as error:
        if not error.connection_invalidated:
            raise
        return read()
