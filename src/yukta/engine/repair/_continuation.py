"""A new run that goes on from an ended one, as a plan says.

The new run gets a copy of what the old one recorded, less the nodes that start afresh. From there
it is the same replay as after a crash.
"""

from collections.abc import Mapping

from msgspec import structs

from yukta.engine.journal import (
    LEDGER,
    OUTPUT,
    RESULTS,
    SPILL,
    Columns,
    NodeState,
    Packed,
    Reached,
    RunDetail,
    ValveState,
    decode_columns,
    decode_results,
    find_row,
)
from yukta.engine.runs import Launcher, Run
from yukta.model import Message, encode_json, new_id, reach
from yukta.store import Feed, Page, Store

from ._plan import Plan, Repair


async def copy_run(
    launcher: Launcher, store: Store, plan: Plan, repair: Repair, parent: Run | None = None
) -> Run:
    """The new run, which is stored but hidden. It is not yet live."""
    old, execution_id = plan.old, new_id()
    detail = _new_detail(plan, repair, execution_id)
    record = launcher.new_record(
        execution_id,
        old.row.session_id,
        plan.graph,
        old.input,
        detail,
        parent=parent,
        continues=old.row,
    )
    record.save()
    for node_id, state in plan.states.items():
        name, replaced = OUTPUT + node_id, plan.replaced.get(node_id, {})
        await _copy(store, old.journal[name], record.journal[name], 0, replaced)
        record.adopt(node_id, state)
    for node_id, ledger in plan.ledgers.items():  # Also of a node that may be retried later.
        name, start = LEDGER + node_id, plan.states[node_id].ledger_from
        await _copy(store, old.journal[name], record.journal[name], start)
        ledger.move_to(record.journal)
    for name, feed in list(old.journal.items()):
        if name.startswith(SPILL) and name.split("/")[1] in plan.ledgers:
            await _copy(store, feed, record.journal[name])
    for node_id, input_id, name, note in plan.notes:
        plan.ledgers[node_id].write(input_id, name, note)
    await _copy_results(store, old.journal[RESULTS], record.journal[RESULTS], plan.states)
    reach("continuation.copied")
    await store.confirm()
    await find_row(store, old.id)  # Had retention taken it meanwhile, the copy had gaps.
    ledgers = {name: each for name, each in plan.ledgers.items() if not plan.states[name].has_ended}
    return launcher.new_run(record, plan.graph, parent, ledgers)


def _new_detail(plan: Plan, repair: Repair, execution_id: str) -> RunDetail:
    old, doubts = plan.old.detail, plan.doubts_left(repair)
    valves = {name: valve for name, valve in old.valves.items() if name in plan.states}
    if plan.is_recovery:
        detail = structs.replace(old, valves=valves, parent_id=None, has_children=False)
        detail.error = detail.dismissal = detail.outcome = detail.parked = None
        detail.is_withdrawn = False
        detail.clocks, detail.refused_by, detail.hold_reasons = {}, [], []
    else:
        detail = RunDetail(
            origin=execution_id,
            project_path=old.project_path,
            priority=old.priority,
            concurrency_key=old.concurrency_key,
            tallies=old.tallies,
            # What a drain has dropped does not come back, so the run cannot succeed.
            cut_short=any(
                state.was_cut_short and not valves.get(name, ValveState()).stop
                for name, state in plan.states.items()
            ),
            valves={
                name: ValveState(skipping=valve.skipping, stop=valve.stop, early=valve.early)
                for name, valve in valves.items()
                if valve.skipping or valve.stop or valve.early
            },
        )
    detail.origin = execution_id  # For the nodes that start afresh; the others keep their own.
    detail.continued_from = plan.old.id
    detail.in_doubt = [doubt for doubt in doubts if doubt.call_key not in plan.open_doubts]
    detail.repeating = {each.call_key: each for each in doubts if each.call_key in plan.open_doubts}
    return detail


async def _copy(
    store: Store,
    source: Feed,
    target: Feed,
    start: int = 0,
    replaced: Mapping[int, Message] | None = None,
) -> None:
    async for page in source.pages(start, source.end):
        target.skip_to(page.position)
        target.append(_with_replacements(page, replaced) if replaced else page.body, page.length)
        await store.wait_for_capacity()
    target.skip_to(source.end)


def _with_replacements(page: Page, replaced: Mapping[int, Message]) -> bytes:
    if replaced.keys().isdisjoint(range(page.position, page.position + page.length)):
        return page.body
    messages = enumerate(decode_columns(page).messages(), page.position)
    return encode_json(Packed.of(Columns.of([replaced.get(at, each) for at, each in messages])))


async def _copy_results(
    store: Store, source: Feed, target: Feed, kept: dict[str, NodeState]
) -> None:
    target.skip_to(source.start)  # So that what was trimmed still shows as missing.
    async for page in source.pages(0, source.end):
        for line in decode_results(page.body):
            state = kept.get(line.node_id or "")
            if state is not None and isinstance(line, Reached):
                target.append(encode_json(line), len(line.payloads))
            elif state is not None and state.has_ended:
                target.append(encode_json(line))
        await store.wait_for_capacity()
