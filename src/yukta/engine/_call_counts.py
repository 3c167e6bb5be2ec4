"""How many `once` calls a run has made, which is what a repair keeps or a restart repeats."""

from typing import TYPE_CHECKING

from yukta.graph import Graph
from yukta.model import Invalid, NotFound

from ._ledger import Ledger
from ._notes import MAIN, ChildFailed, Done, Returned, Settled, Spawned
from ._record import RunRecord
from ._stored import find_row, load_ended, load_ledgers, newest_of

if TYPE_CHECKING:
    from ._runtime import Runtime


async def calls_by_node(runtime: "Runtime", record: RunRecord) -> dict[str, int]:
    """Those that succeeded, in steps and child runs too. The run may be live."""
    await runtime.store.confirm()
    journal = (await runtime.store.journals([record.id]))[record.id]
    ledgers = await load_ledgers(journal, record.states, also_ended=True)
    acting = await _nodes_that_act(runtime, record)
    counts = {}
    for node_id, state in record.states.items():
        # Format 0001 kept no count, and there each message that did not fail was one call.
        settled = state.calls or (max(0, state.settled - state.failed) * (node_id in acting))
        counts[node_id] = settled + await _in_hand(runtime, ledgers[node_id], node_id in acting)
    return counts


async def _nodes_that_act(runtime: "Runtime", record: RunRecord) -> set[str]:
    try:
        graph: Graph = await runtime.catalogue.graph(record.row.content_hash)
    except Invalid:  # Its plugins are gone, so any node might have.
        return set(record.states)
    return {name for name, vertex in graph.vertices.items() if vertex.plugin.effect == "once"}


async def _in_hand(runtime: "Runtime", ledger: Ledger, acts: bool) -> int:
    count = 0
    for ticket in ledger.notes:
        for _, note in [(MAIN, ledger.find(ticket, MAIN)), *ledger.steps(ticket)]:
            match note:
                case Returned():
                    count += acts
                case Settled(_, settlement):
                    count += settlement.outcome == "done"
                case Done():
                    count += note.calls
                case Spawned(child_id) | ChildFailed(child_id):
                    count += await calls_of_child(runtime, child_id)
    return count


async def calls_of_child(runtime: "Runtime", execution_id: str) -> int:
    try:
        record = runtime.unfinished(execution_id)
        row = record.row if record else await find_row(runtime.store, execution_id)
        row = await newest_of(runtime.store, row)
        record = runtime.unfinished(row.id) or await load_ended(runtime, row)
    except NotFound:
        return 0
    return sum((await calls_by_node(runtime, record)).values())
