"""Where a run is: live in this process, kept until it can be loaded, or only in the store."""

from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

from yukta.engine.definitions import Catalogue
from yukta.engine.journal import Recorder, RunRecord, find_row, load_record
from yukta.plugin import KeyedLock
from yukta.store import RunRow


class _HasRecord(Protocol):
    record: RunRecord


Live = TypeVar("Live", bound=_HasRecord)


class Directory(Generic[Live]):
    """What it gives of a run that is here may not be durable yet."""

    def __init__(self, recorder: Recorder, catalogue: Catalogue) -> None:
        self.store = recorder.store
        self.recorder = recorder
        self.live: dict[str, Live] = {}
        self.unloadable: dict[str, RunRecord] = {}  # Unfinished, but their graph does not compile.
        self.locks = KeyedLock()  # By run: held by a command, and by whoever continues the run.
        self.catalogue = catalogue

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
        return self.here(row.id) or (await self.load_all([row]))[0]

    async def load_all(self, rows: Sequence[RunRow]) -> list[RunRecord]:
        """As they are stored."""
        journals = await self.store.journals([row.id for row in rows])
        workflow = self.catalogue.workflow
        return [
            await load_record(
                self.recorder, row, await workflow(row.content_hash), journals[row.id]
            )
            for row in rows
        ]
