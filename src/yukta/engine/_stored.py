"""Reading a run back from the store."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from yukta.model import UNFINISHED, Json, NotFound, Outcome, Workflow, message_id
from yukta.store import Feed, Journal, RunRow, Store

from ._feeds import (
    INPUT,
    LEDGER,
    NODES,
    RESULTS,
    Reached,
    decode_input,
    decode_results,
    decode_states,
)
from ._ledger import Ledger
from ._notes import Asked, Intent
from ._record import Ending, Recorder, RunRecord, decode_detail
from ._stamps import call_key
from ._state import Doubt, NodeState

if TYPE_CHECKING:
    from ._runtime import Runtime

RUNS_AT_ONCE = 500


async def find_row(store: Store, execution_id: str) -> RunRow:
    """A run that is not live. If it has only just ended, this waits for that to be stored."""
    row = await store.runs.get(execution_id)
    if row is None or row.status in UNFINISHED:
        await store.confirm()
        row = await store.runs.get(execution_id)
    if row is None:
        raise NotFound(f"Execution not found: {execution_id}")
    return row


async def only_line(feed: Feed) -> bytes:
    pages = await feed.read(0)
    if not pages:
        raise NotFound("The run has been removed by retention")
    return pages[0].body


async def final_states(journal: Journal) -> dict[str, NodeState]:
    states: dict[str, NodeState] = decode_states(await only_line(journal[NODES]))
    return states


async def load_record(
    recorder: Recorder, row: RunRow, workflow: Workflow, journal: Journal
) -> RunRecord:
    given = decode_input(await only_line(journal[INPUT]))
    record = RunRecord(recorder, row, decode_detail(row.detail), workflow, journal, given)
    if record.has_ended or NODES in journal:  # On another server, it may have ended just now.
        record.states = await final_states(journal)
    else:
        record.restore_nodes()
    return record


async def load_records(runtime: "Runtime", rows: Sequence[RunRow]) -> list[RunRecord]:
    journals = await runtime.store.journals([row.id for row in rows])
    workflow = runtime.catalogue.workflow
    return [
        await load_record(runtime, row, await workflow(row.content_hash), journals[row.id])
        for row in rows
    ]


async def stored_waits(
    runtime: "Runtime", session_id: str | None
) -> list[tuple[Asked, str, RunRow]]:
    """The open waits of runs that are live on another server, each with its node and run."""
    rows = [
        row for row in await runtime.store.runs.unfinished() if session_id in (None, row.session_id)
    ]
    waits = []
    for start in range(0, len(rows), RUNS_AT_ONCE):
        for record in await load_records(runtime, rows[start : start + RUNS_AT_ONCE]):
            for node_id, ledger in (await load_ledgers(record.journal, record.states)).items():
                waits += [
                    (note, node_id, record.row)
                    for *_, note in ledger.entries()
                    if isinstance(note, Asked)
                ]
    return waits


async def load_ledgers(journal: Journal, states: dict[str, NodeState]) -> dict[str, Ledger]:
    """Of the nodes that have not ended."""
    ledgers = {}
    for node_id, state in states.items():
        if not state.has_ended:
            ledger = ledgers[node_id] = Ledger(journal, LEDGER + node_id)
            await ledger.load(state)
    return ledgers


def doubts_in(record: RunRecord, ledgers: dict[str, Ledger]) -> Iterator[Doubt]:
    for node_id, ledger in ledgers.items():
        for _, step, note in ledger.entries():
            if isinstance(note, Intent):
                origin = record.origin_of(node_id)
                key = call_key(origin, node_id, note.seed, note.index, note.path, step)
                yield Doubt(record.id, node_id, message_id(note.seed, note.index), key)


async def stored_ending(store: Store, row: RunRow) -> Ending:
    ending = Ending()
    ending.status, ending.error = row.status, decode_detail(row.detail).error
    ending.states, ending.results = await final_states(store.new_journal(row.id)), None
    ending.known.set()
    return ending


async def outcome_of(store: Store, execution_id: str, ending: Ending, limit: float) -> Outcome:
    """How a run ended, with its first `limit` results."""
    assert ending.status is not None
    results: list[Json] = []
    trimmed = False
    if ending.results is not None:
        results = _payloads(b"\n".join(ending.results))
    else:
        await store.barrier()
        expected = 0
        async for page in store.new_journal(execution_id)[RESULTS].pages(0):
            trimmed |= page.position > expected
            expected = page.position + page.length
            results += _payloads(page.body)
            if len(results) > limit:
                break
    reports = [state.report for state in ending.states.values() if state.report.get("reached")]
    return Outcome(
        execution_id=execution_id,
        status=ending.status,
        results=results[: int(limit)] if len(results) > limit else results,
        has_more=trimmed or len(results) > limit,
        error=ending.error,
        report={
            key: value for report in reports for key, value in report.items() if key != "reached"
        },
    )


def _payloads(lines: bytes) -> list[Json]:
    payloads = []
    for line in decode_results(lines):
        if isinstance(line, Reached):
            payloads += line.payloads
    return payloads
