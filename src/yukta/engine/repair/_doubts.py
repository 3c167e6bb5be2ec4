"""The calls that an ended run has in doubt now, which a child's own retry may have changed."""

from yukta.engine.journal import (
    ChildFailed,
    ChildStarted,
    Doubt,
    RunRecord,
    decode_detail,
    load_ledgers,
)
from yukta.engine.runs import RunDirectory
from yukta.model import NotFound
from yukta.store import RunRow


async def load_for_repair(directory: RunDirectory, row: RunRow) -> RunRecord:
    """The run's record. If it has ended, its list of doubts is brought up to date."""
    record = await directory.record(row)
    if record.has_ended and row.continued_by is None:
        record.detail.in_doubt = await current_doubts(directory, record)
    return record


async def current_doubts(directory: RunDirectory, record: RunRecord) -> list[Doubt]:
    """Its own, and for each child that it still waits for, those of that child's newest run."""
    doubts = {doubt.call_key: doubt for doubt in record.detail.in_doubt}
    if not record.has_ended:
        return [*(record.detail.repeating | doubts).values()]
    for ledger in (await load_ledgers(record.journal, record.states, also_ended=True)).values():
        for *_, note in ledger.entries():
            if not isinstance(note, ChildStarted | ChildFailed):
                continue
            try:
                known = await directory.row(note.execution_id)
                newest = await directory.record(await directory.newest(known))
            except NotFound:  # Retention has removed it, so what was listed stands.
                continue
            now = {doubt.call_key: doubt for doubt in await current_doubts(directory, newest)}
            if isinstance(note, ChildStarted) and newest.id == known.id:
                # An earlier repair has settled these, though the child has not yet heard of it.
                said = note.settlements
                settled = {key for key in said if said[key].outcome != "repeat"}
                now = {key: doubt for key, doubt in now.items() if key not in settled}
            for doubt in decode_detail(known.detail).in_doubt:
                if doubt.call_key not in now:
                    doubts.pop(doubt.call_key, None)
            doubts |= {key: doubt for key, doubt in now.items() if key not in doubts}
    return [*doubts.values()]
