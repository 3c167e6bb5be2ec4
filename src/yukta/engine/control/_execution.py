"""The handle that a start or a command gives for a run."""

import math

from yukta.engine.journal import RunEnd, find_row, outcome_of, stored_ending
from yukta.engine.runs import RunDirectory
from yukta.model import UNFINISHED, Outcome, Unavailable
from yukta.store import RunRow


class Execution:
    """A handle on a run."""

    __slots__ = ("_ending", "_store", "id", "is_new")

    def __init__(self, directory: RunDirectory, execution_id: str, *, is_new: bool = False) -> None:
        record = directory.here(execution_id)
        self.id = execution_id
        self.is_new = is_new  # Made by this start, rather than found by its idempotency key.
        self._store = directory.store
        self._ending: RunEnd | None = record.ending if record else None

    def __repr__(self) -> str:
        return f"<Execution {self.id}>"

    async def wait(self, limit: int | None = None) -> Outcome:
        """Wait for the run's end to be durable, and read its results: all, or the first `limit`."""
        store = self._store
        ending = self._ending or await stored_ending(store, await self._ended_row())
        await ending.known.wait()
        if ending.status is None:
            raise Unavailable(f"The engine closed before run {self.id} ended")
        await store.barrier(ending.commit)
        return await outcome_of(store, self.id, ending, math.inf if limit is None else limit)

    async def _ended_row(self) -> RunRow:
        row = await find_row(self._store, self.id)
        if row.status in UNFINISHED:
            raise Unavailable(f"Run {self.id} is on another server; wait for it there")
        return row
