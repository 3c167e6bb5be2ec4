"""How many `once` calls a run has made, which is what a repair keeps or a restart repeats."""

from yukta.engine.journal import (
    MAIN,
    CallReturned,
    ChildFailed,
    ChildStarted,
    DoubtSettled,
    Ledger,
    RunRecord,
    StepDone,
    load_ledgers,
)
from yukta.engine.runs import RunDirectory
from yukta.model import Invalid, NotFound


async def calls_by_node(directory: RunDirectory, record: RunRecord) -> dict[str, int]:
    """Those that succeeded, in steps and child runs too. The run may be live."""
    await directory.store.confirm()
    journal = (await directory.store.journals([record.id]))[record.id]
    ledgers = await load_ledgers(journal, record.states, also_ended=True)
    acting = await _nodes_that_act(directory, record)
    counts = {}
    for node_id, state in record.states.items():
        # Format 0001 kept no count, and there each message that did not fail was one call.
        settled = state.calls or (max(0, state.settled - state.failed) * (node_id in acting))
        counts[node_id] = settled + await _in_hand(directory, ledgers[node_id], node_id in acting)
    return counts


async def _nodes_that_act(directory: RunDirectory, record: RunRecord) -> set[str]:
    try:
        graph = await directory.catalogue.graph(record.row.content_hash)
    except Invalid:  # Its plugins are gone, so any node might have.
        return set(record.states)
    return {name for name, vertex in graph.vertices.items() if vertex.plugin.effect == "once"}


async def _in_hand(directory: RunDirectory, ledger: Ledger, acts: bool) -> int:
    count = 0
    for input_id in ledger.notes:
        for _, note in [(MAIN, ledger.find(input_id, MAIN)), *ledger.steps(input_id)]:
            match note:
                case CallReturned():
                    count += acts
                case DoubtSettled(_, settlement):
                    count += settlement.outcome == "done"
                case StepDone():
                    count += note.calls
                case ChildStarted(child_id) | ChildFailed(child_id):
                    count += await calls_of_child(directory, child_id)
    return count


async def calls_of_child(directory: RunDirectory, execution_id: str) -> int:
    try:
        record = await directory.record(await directory.newest(await directory.row(execution_id)))
    except NotFound:
        return 0
    return sum((await calls_by_node(directory, record)).values())
