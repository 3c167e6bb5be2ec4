"""The handle that a start or a command gives for a run."""

import math

from yukta.engine.journal import RunEnd, outcome_of
from yukta.engine.runs import RunDirectory
from yukta.model import Outcome


class Execution:
    """A handle on a run."""

    __slots__ = ("_directory", "_ending", "id", "is_new")

    def __init__(self, directory: RunDirectory, execution_id: str, *, is_new: bool = False) -> None:
        record = directory.here(execution_id)
        self.id = execution_id
        self.is_new = is_new  # Made by this start, rather than found by its idempotency key.
        self._directory = directory
        self._ending: RunEnd | None = record.ending if record else None

    def __repr__(self) -> str:
        return f"<Execution {self.id}>"

    async def wait(self, limit: int | None = None) -> Outcome:
        """Wait for the run's end to be durable, and read its results: all, or the first `limit`."""
        store, ending = self._directory.store, self._ending or await self._directory.ending(self.id)
        await ending.known.wait()
        while ending.status is None:  # It was parked, or went to another server.
            ending = await self._directory.ending(self.id)
            await ending.known.wait()
        if ending.commit is not None:
            await store.barrier(ending.commit)
        return await outcome_of(store, self.id, ending, math.inf if limit is None else limit)
