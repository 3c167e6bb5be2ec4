"""A new run that goes on from an ended one. RECOVER, restart-from-node and retry are all this.

The new run gets a copy of what the old one recorded, less the nodes that start afresh. From there
it is the same replay as after a crash.
"""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from yukta.graph import Graph, OnDoubt
from yukta.model import COMPLETED, NotFound, Status, encode_json, reach
from yukta.store import Feed, RunRow

from ._feeds import LEDGER, OUTPUT, RESULTS, SPILL, Reached, decode_results
from ._ledger import Ledger
from ._record import RunRecord
from ._run import Run
from ._state import NO_MEMORY, NodeState, RunDetail, ValveState
from ._stored import find_row, load_ledgers, load_records

if TYPE_CHECKING:
    from ._runtime import Runtime


class Plan(NamedTuple):
    """What becomes of each node. One that is not named goes on, unless it had completed."""

    graph: Graph
    afresh: Collection[str] = ()
    pardoned: str | None = None
    recovering: bool = False  # Only aborted nodes go on.
    repeats_doubts: bool = False


class Continuation(NamedTuple):
    """A run that is stored but hidden, until it is made live."""

    record: RunRecord
    graph: Graph
    ledgers: dict[str, Ledger]

    def make_live(self, runtime: "Runtime", parent: Run | None = None) -> Run:
        run = Run(runtime, self.record, self.graph, parent, self.ledgers)
        run.pick_up()
        return run


async def load_ended(runtime: "Runtime", row: RunRow) -> RunRecord:
    [record] = await load_records(runtime, [row])
    return record


def downstream(graph: Graph, node_ids: Iterable[str]) -> set[str]:
    """These nodes and all that follow them."""
    found = set(node_ids)
    for vertex in graph.vertices.values():
        if any(link.source in found for link in vertex.inbound):
            found.add(vertex.id)
    return found


async def continue_run(
    runtime: "Runtime", old: RunRecord, new_id: str, plan: Plan, parent: Run | None = None
) -> Continuation:
    kept = _kept_states(old, plan)
    if not plan.recovering:
        _require_inputs(old, plan.graph, kept)
    detail = _new_detail(old.detail, old.id, new_id, plan)
    record = runtime.new_record(new_id, old.row.session_id, plan.graph, old.input, detail, parent)
    record.save()
    ledgers = await load_ledgers(old.journal, kept)

    for node_id, state in kept.items():
        await _copy(runtime, old.journal[OUTPUT + node_id], record.journal[OUTPUT + node_id])
        notes = LEDGER + node_id  # Also of a node that failed, which may yet be retried.
        await _copy(runtime, old.journal[notes], record.journal[notes], start=state.ledger_from)
        record.adopt(node_id, state)
    for name, feed in list(old.journal.items()):
        if name.startswith(SPILL) and name.split("/")[1] in kept:
            await _copy(runtime, feed, record.journal[name])
    for node_id, ledger in ledgers.items():
        ledger.move_to(record.journal)
        if plan.repeats_doubts:
            ledger.repeat_doubts(own=plan.graph.vertices[node_id].policy.on_doubt is OnDoubt.ABORT)
        elif node_id == plan.pardoned:
            ledger.pardon()
    await _copy_results(runtime, old.journal[RESULTS], record.journal[RESULTS], kept)
    reach("continuation.copied")
    await runtime.store.confirm()
    await find_row(runtime.store, old.id)  # Had retention taken it meanwhile, the copy had gaps.
    return Continuation(record, plan.graph, ledgers)


def _kept_states(old: RunRecord, plan: Plan) -> dict[str, NodeState]:
    kept: dict[str, NodeState] = {}
    for node_id, vertex in plan.graph.vertices.items():
        if node_id in plan.afresh:
            continue
        state = structs.replace(old.states[node_id], origin=old.origin_of(node_id))
        if plan.recovering:
            goes_on = state.status is Status.ABORTED
        elif old.detail.valves.get(node_id, ValveState()).stop:
            goes_on = False
        else:
            is_fed = any(not kept[link.source].has_ended for link in vertex.inbound)
            never_ran = old.row.status is Status.SKIPPED
            goes_on = is_fed or never_ran or state.status not in COMPLETED
        kept[node_id] = _reopened(state, plan.recovering) if goes_on else state
    return kept


def _reopened(state: NodeState, recovering: bool) -> NodeState:
    state = structs.replace(
        state, status=Status.PENDING, started_at=None, ended_at=None, error=None, in_hand=0
    )
    if not recovering:
        state.spent, state.run_spent, state.failures = 0, 0, []
        if state.exhausted:  # What it remembered has left, in its last output.
            state.exhausted, state.memory = False, NO_MEMORY
    return state


def _new_detail(old: RunDetail, old_id: str, new_id: str, plan: Plan) -> RunDetail:
    if plan.recovering:
        return structs.replace(old, continued_from=old_id, in_doubt=[], error=None)
    return RunDetail(
        origin=new_id,  # For the nodes that start afresh; the others keep their own.
        project_path=old.project_path,
        continued_from=old_id,
        priority=old.priority,
        concurrency_key=old.concurrency_key,
        tallies=old.tallies,
        valves={
            node_id: ValveState(skipping=valve.skipping, stop=valve.stop)
            for node_id, valve in old.valves.items()
            if node_id not in plan.afresh and (valve.skipping or valve.stop)
        },
    )


def _require_inputs(old: RunRecord, graph: Graph, kept: dict[str, NodeState]) -> None:
    """Refuse rather than replay part of a node's input."""
    for node_id, vertex in graph.vertices.items():
        state = kept.get(node_id)
        for source in (link.source for link in vertex.inbound if link.source in kept):
            feed, emitted = old.journal[OUTPUT + source], kept[source].emitted
            first = state.first_unsettled(source) if state else 0
            is_needed = first < emitted and not (state and state.has_ended)
            if is_needed and (feed.start > first or feed.end < emitted):
                raise NotFound(
                    f"Execution {old.id} can no longer go on at node {node_id}: only part of the "
                    f"output of {source} was kept. Restart from an earlier node, or the whole run."
                )


async def _copy(runtime: "Runtime", source: Feed, target: Feed, start: int = 0) -> None:
    async for page in source.pages(start, source.end):
        target.skip_to(page.position)
        target.append(page.body, page.length)
        await runtime.store.make_room()
    target.skip_to(source.end)


async def _copy_results(
    runtime: "Runtime", source: Feed, target: Feed, kept: dict[str, NodeState]
) -> None:
    target.skip_to(source.start)  # So that what was trimmed still shows as missing.
    async for page in source.pages(0, source.end):
        for line in decode_results(page.body):
            state = kept.get(line.node_id or "")
            if state is not None and isinstance(line, Reached):
                target.append(encode_json(line), len(line.payloads))
            elif state is not None and state.has_ended:
                target.append(encode_json(line))
        await runtime.store.make_room()
