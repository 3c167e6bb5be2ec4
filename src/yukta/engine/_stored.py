"""Reading a run back from the store."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from yukta.model import UNFINISHED, Json, Message, NotFound, Outcome, Workflow, message_id
from yukta.store import Feed, Journal, RunRow, Store

from ._batches import decode_columns
from ._feeds import (
    INPUT,
    LEDGER,
    NODES,
    OUTPUT,
    RESULTS,
    Reached,
    decode_input,
    decode_results,
    decode_states,
)
from ._ledger import Ledger
from ._notes import Asked, Intent
from ._record import Ending, Recorder, RunRecord, decode_detail, terminals_report
from ._stamps import blank_message, call_key
from ._state import Doubt, NodeState, Ticket, failed_messages

if TYPE_CHECKING:
    from ._runtime import Runtime

RUNS_AT_ONCE = 500


class OpenWait(NamedTuple):
    """A wait for a signal, and where it is."""

    asked: Asked
    row: RunRow
    node_id: str
    ticket: Ticket

    @property
    def place(self) -> tuple[float, str]:
        """In a list of waits. Those that opened together are in the order of their messages."""
        _, offset = self.ticket
        return self.asked.since, f"{self.row.id}.{offset:012}.{self.asked.wait_id}"


async def find_row(store: Store, execution_id: str) -> RunRow:
    """A run that is not live. If it has only just ended, this waits for that to be stored."""
    row = await store.runs.get(execution_id)
    if row is None or row.status in UNFINISHED:
        await store.confirm()
        row = await store.runs.get(execution_id)
    if row is None:
        raise NotFound(f"Execution not found: {execution_id}")
    return row


async def newest_of(store: Store, row: RunRow) -> RunRow:
    """The last of the runs that continue this one, or itself."""
    while row.continued_by is not None:
        row = await find_row(store, row.continued_by)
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


async def load_ended(runtime: "Runtime", row: RunRow) -> RunRecord:
    [record] = await load_records(runtime, [row])
    return record


async def stored_waits(runtime: "Runtime", session_id: str | None) -> list[OpenWait]:
    """The open waits of runs that are live on another server, each with its node and run."""
    rows = [
        row for row in await runtime.store.runs.unfinished() if session_id in (None, row.session_id)
    ]
    waits = []
    for start in range(0, len(rows), RUNS_AT_ONCE):
        for record in await load_records(runtime, rows[start : start + RUNS_AT_ONCE]):
            for node_id, ledger in (await load_ledgers(record.journal, record.states)).items():
                waits += [
                    OpenWait(note, record.row, node_id, ticket)
                    for ticket, _, note in ledger.entries()
                    if isinstance(note, Asked)
                ]
    return waits


async def load_ledgers(
    journal: Journal, states: dict[str, NodeState], *, also_ended: bool = False
) -> dict[str, Ledger]:
    """Of the nodes that have not ended, unless `also_ended`."""
    ledgers = {}
    for node_id, state in states.items():
        if also_ended or not state.has_ended:
            ledger = ledgers[node_id] = Ledger(journal, LEDGER + node_id)
            await ledger.load(state)
    return ledgers


async def inputs_of(
    record: RunRecord, node_id: str, tickets: Iterable[Ticket]
) -> dict[Ticket, Message]:
    """The messages that a node has in hand, as far as its parents' output is still kept."""
    found: dict[Ticket, Message] = {}
    wanted = set(tickets)
    for ticket in sorted(wanted):
        source, offset = ticket
        if not source:
            found[ticket] = blank_message(record.origin_of(node_id), node_id)
        elif ticket not in found:
            for page in await record.journal[OUTPUT + source].read(offset, wanted=1):
                messages = enumerate(decode_columns(page).messages(), page.position)
                found |= {(source, at): each for at, each in messages if (source, at) in wanted}
    return found


async def cut_off_calls(record: RunRecord, ledgers: dict[str, Ledger]) -> list[Doubt]:
    """The calls that have an intent and no outcome."""
    doubts = []
    for node_id, ledger in ledgers.items():
        intents = [entry for entry in ledger.entries() if isinstance(entry[2], Intent)]
        inputs = await inputs_of(record, node_id, (ticket for ticket, _, _ in intents))
        for ticket, step, note in intents:
            assert isinstance(note, Intent)
            key = ledger.new_key(ticket, step) or call_key(
                record.origin_of(node_id), node_id, note.seed, note.index, note.path, step
            )
            payload = inputs[ticket].payload if ticket in inputs else None
            message = message_id(note.seed, note.index)
            doubts.append(Doubt(record.id, node_id, message, key, payload, note.target))
    return doubts


async def stored_ending(store: Store, row: RunRow) -> Ending:
    ending = Ending()
    detail = decode_detail(row.detail)
    ending.status, ending.error, ending.doubts = row.status, detail.error, detail.in_doubt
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
    return Outcome(
        execution_id=execution_id,
        status=ending.status,
        results=results[: int(limit)] if len(results) > limit else results,
        has_more=trimmed or len(results) > limit,
        error=ending.error,
        report=terminals_report(ending.states),
        failed_messages=failed_messages(ending.status, ending.states),
        in_doubt=bool(ending.doubts),
    )


def _payloads(lines: bytes) -> list[Json]:
    payloads = []
    for line in decode_results(lines):
        if isinstance(line, Reached):
            payloads += line.payloads
    return payloads
