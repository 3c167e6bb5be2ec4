"""Reading a run back from the store."""

from collections.abc import Iterable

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
from ._keys import blank_message, call_key
from ._ledger import Ledger
from ._notes import Intent
from ._record import Recorder, RunEnd, RunRecord, decode_detail, terminals_report
from ._state import Doubt, InputId, NodeState


async def find_row(store: Store, execution_id: str) -> RunRow:
    """A run that is not live. If it has only just ended, this waits for that to be stored."""
    newest = store.newest
    may_be_stale = newest is not None and not newest.done.is_set()
    row = await store.runs.get(execution_id)
    if (may_be_stale or store.newest is not newest) and (row is None or row.status in UNFINISHED):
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
    record: RunRecord, node_id: str, input_ids: Iterable[InputId]
) -> dict[InputId, Message]:
    """The messages that a node has in hand, as far as its parents' output is still kept."""
    found: dict[InputId, Message] = {}
    wanted = set(input_ids)
    for input_id in sorted(wanted):
        source, offset = input_id
        if not source:
            found[input_id] = blank_message(record.origin_of(node_id), node_id)
        elif input_id not in found:
            for page in await record.journal[OUTPUT + source].read(offset, wanted=1):
                messages = enumerate(decode_columns(page).messages(), page.position)
                found |= {(source, at): each for at, each in messages if (source, at) in wanted}
    return found


async def cut_off_calls(record: RunRecord, ledgers: dict[str, Ledger]) -> list[Doubt]:
    """The calls that have an intent and no outcome."""
    doubts = []
    for node_id, ledger in ledgers.items():
        intents = [entry for entry in ledger.entries() if isinstance(entry[2], Intent)]
        inputs = await inputs_of(record, node_id, (input_id for input_id, _, _ in intents))
        for input_id, step, note in intents:
            assert isinstance(note, Intent)
            key = ledger.new_key(input_id, step) or call_key(
                record.origin_of(node_id), node_id, note.seed, note.index, note.path, step
            )
            payload = inputs[input_id].payload if input_id in inputs else None
            message = message_id(note.seed, note.index)
            doubts.append(Doubt(record.id, node_id, message, key, payload, note.target))
    return doubts


async def stored_ending(store: Store, row: RunRow) -> RunEnd:
    ending = RunEnd()
    detail = decode_detail(row.detail)
    ending.status, ending.error, ending.doubts = row.status, detail.error, detail.in_doubt
    ending.states, ending.results = await final_states(store.new_journal(row.id)), None
    ending.report, ending.failed_messages = terminals_report(ending.states), detail.failed_messages
    ending.known.set()
    return ending


async def outcome_of(store: Store, execution_id: str, ending: RunEnd, limit: float) -> Outcome:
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
        report=dict(ending.report),
        failed_messages=ending.failed_messages,
        in_doubt=bool(ending.doubts),
    )


def _payloads(lines: bytes) -> list[Json]:
    payloads = []
    for line in decode_results(lines):
        if isinstance(line, Reached):
            payloads += line.payloads
    return payloads
