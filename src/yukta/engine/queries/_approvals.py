"""The open waits for a signal, across runs."""

from collections.abc import Iterable
from typing import NamedTuple

from yukta.engine.journal import RUNS_AT_ONCE, InputId, WaitOpened, load_ledgers
from yukta.engine.runs import Run, RunDirectory
from yukta.store import RunRow


class OpenWait(NamedTuple):
    """A wait for a signal, and where it is."""

    asked: WaitOpened
    row: RunRow
    node_id: str
    input_id: InputId

    @property
    def place(self) -> tuple[float, str]:
        """In a list of waits. Those that opened together are in the order of their messages."""
        _, offset = self.input_id
        return self.asked.since, f"{self.row.id}.{offset:012}.{self.asked.wait_id}"


def live_waits(runs: Iterable[Run], session_id: str | None = None) -> list[OpenWait]:
    return [
        OpenWait(wait.note, run.record.row, node.id, wait.input_id)
        for run in runs
        if run.open_waits and session_id in (None, run.record.row.session_id)
        for node in run.nodes.values()
        if node.waits
        for wait in node.waits.values()
    ]


async def stored_waits(directory: RunDirectory, session_id: str | None) -> list[OpenWait]:
    """Those of runs that are live on another server."""
    unfinished = await directory.store.runs.unfinished()
    rows = [row for row in unfinished if session_id in (None, row.session_id)]
    waits = []
    for start in range(0, len(rows), RUNS_AT_ONCE):
        for record in await directory.load_all(rows[start : start + RUNS_AT_ONCE]):
            for node_id, ledger in (await load_ledgers(record.journal, record.states)).items():
                waits += [
                    OpenWait(note, record.row, node_id, input_id)
                    for input_id, _, note in ledger.entries()
                    if isinstance(note, WaitOpened)
                ]
    return waits
