"""Boot: every unfinished run goes on, is aborted, or is kept until its plugins are back.

A run and the children below it are one tree, and share one fate.
"""

import logging
from collections import defaultdict
from typing import NamedTuple

import trio
from msgspec import MsgspecError

from yukta.engine.definitions import Catalogue
from yukta.engine.journal import (
    RUNS_AT_ONCE,
    ChildStarted,
    Doubt,
    Input,
    Ledger,
    Recorder,
    RunDetail,
    RunRecord,
    cut_off_calls,
    load_ledgers,
    load_record,
)
from yukta.engine.runs import Admission, Launcher, RunDirectory
from yukta.graph import Graph, OnDoubt
from yukta.model import Invalid, NotFound, Status, StopMode, Workflow, reach
from yukta.plugin import threads_are_busy
from yukta.store import Journal, RunRow

_POLL = 0.01
_POLLS_WITHOUT_PROGRESS = 100

log = logging.getLogger("yukta.engine")


class Damaged(Invalid):
    """A run whose journal does not decode. It must not keep the others from going on."""


class _Definition(NamedTuple):
    workflow: Workflow
    graph: Graph | Invalid


class _Loaded(NamedTuple):
    record: RunRecord
    graph: Graph | Invalid
    ledgers: dict[str, Ledger]
    doubts: list[Doubt]


async def recover(
    directory: RunDirectory, admission: Admission, launcher: Launcher, mode: str
) -> None:
    """`mode` is the setting `recovery.mode`."""
    store = directory.store
    rows = await store.runs.unfinished()
    hashes = {row.content_hash for row in rows}
    definitions = {key: await _definition(directory.catalogue, key) for key in hashes}
    trees: defaultdict[str, list[_Loaded]] = defaultdict(list)
    for start in range(0, len(rows), RUNS_AT_ONCE):
        some = rows[start : start + RUNS_AT_ONCE]
        journals = await store.journals([row.id for row in some])
        for row in some:
            definition, journal = definitions[row.content_hash], journals[row.id]
            trees[row.root_id].append(await _load(directory.recorder, row, definition, journal))

    reach("boot.loaded")
    for tree in trees.values():
        tree.sort(key=lambda loaded: loaded.record.detail.depth)
        _decide(directory, launcher, tree, mode)
    store.clear_restored_mark()
    admission.dispatch()
    reach("boot.launched")
    await _let_waits_reopen(directory)


async def _definition(catalogue: Catalogue, content_hash: str) -> _Definition:
    workflow = await catalogue.workflow(content_hash)
    try:
        return _Definition(workflow, await catalogue.graph(content_hash, workflow))
    except Invalid as refusal:
        return _Definition(workflow, refusal)


async def _load(
    recorder: Recorder, row: RunRow, definition: _Definition, journal: Journal
) -> _Loaded:
    try:
        record = await load_record(recorder, row, definition.workflow, journal)
        ledgers = await load_ledgers(journal, record.states)
        return _Loaded(record, definition.graph, ledgers, await cut_off_calls(record, ledgers))
    except (MsgspecError, NotFound, RecursionError) as error:
        blank = RunRecord(recorder, row, RunDetail(row.id), definition.workflow, journal, Input({}))
        return _Loaded(
            blank, Damaged(f"What is stored of run {row.id} cannot be read: {error}"), {}, []
        )


def _decide(directory: RunDirectory, launcher: Launcher, tree: list[_Loaded], mode: str) -> None:
    root = tree[0].record
    refusal = next((each.graph for each in tree if isinstance(each.graph, Invalid)), None)
    is_damaged = any(isinstance(each.graph, Damaged) for each in tree)
    if not is_damaged:  # That is left as it was found.
        _list_doubts(tree)
    if directory.store.is_restored and not is_damaged:
        why = (
            "The store is a restored copy, which does not know of later calls. Check, then recover"
        )
        _end(directory, tree, Status.ABORTED, why)
    elif refusal is not None:
        _keep_unloadable(directory, tree, refusal)
    elif root.detail.stop in (StopMode.CANCEL, StopMode.KILL):
        _end(directory, tree, Status.STOPPED, root.detail.error)
    elif mode == "manual":
        _end(directory, tree, Status.ABORTED, "The server went down; recover the run to go on")
    elif mode == "always":
        for ledger in _unrouted_doubts(tree):
            ledger.repeat_doubts()
        _go_on(directory, launcher, tree)
    elif _unrouted_doubts(tree):
        why = "The server went down with a call in doubt; check it, then recover the run"
        _end(directory, tree, Status.ABORTED, why)
    else:
        _go_on(directory, launcher, tree)


def _unrouted_doubts(tree: list[_Loaded]) -> list[Ledger]:
    """The ledgers with a call in doubt that no `onDoubt: ROUTE` covers, at its node or above."""
    covered_runs: set[str] = set()
    unrouted = []
    for record, graph, ledgers, doubts in tree:
        assert isinstance(graph, Graph)
        doubting = {doubt.node_id for doubt in doubts}
        for node_id, ledger in ledgers.items():
            if (
                record.id in covered_runs
                or graph.vertices[node_id].policy.on_doubt is OnDoubt.ROUTE
            ):
                notes = (note for *_, note in ledger.entries())
                covered_runs.update(
                    note.execution_id for note in notes if isinstance(note, ChildStarted)
                )
            elif node_id in doubting:
                unrouted.append(ledger)
    return unrouted


def _list_doubts(tree: list[_Loaded]) -> None:
    """Each on its own run, and on all above it."""
    records = {each.record.id: each.record for each in tree}
    for each in tree:
        record: RunRecord | None = each.record
        while each.doubts and record is not None:
            record.add_doubts(each.doubts)
            record = records.get(record.detail.parent_id or "")


def _end(directory: RunDirectory, tree: list[_Loaded], status: Status, why: str | None) -> None:
    for record, graph, *_ in tree:
        directory.unloadable[record.id] = record  # Observers look it up there as it ends.
        for vertex in graph.vertices.values() if isinstance(graph, Graph) else ():
            record.count_leftovers(vertex)
    end_unloaded(directory, [each.record for each in tree], status, why)


def end_unloaded(
    directory: RunDirectory, tree: list[RunRecord], status: Status, why: str | None
) -> None:
    """End runs that are not live, given root first."""
    for record in reversed(tree):
        own = Status.CANCELLED if status is Status.STOPPED and record is not tree[0] else status
        if record is not tree[0] and record.detail.repeating:
            tree[0].add_doubts(record.detail.repeating.values())
        record.finish(own, why, nodes=own)
        del directory.unloadable[record.id]
    log.warning("Run %s is %s: %s", tree[0].id, status, why)


def _keep_unloadable(directory: RunDirectory, tree: list[_Loaded], refusal: Invalid) -> None:
    why = f"The run is kept until it can be loaded again. {refusal}"
    log.error("Run %s cannot go on. %s", tree[0].record.id, why)
    for record, *_ in tree:
        directory.unloadable[record.id] = record
        record.detail.error = why


def _go_on(directory: RunDirectory, launcher: Launcher, tree: list[_Loaded]) -> None:
    for record, graph, ledgers, _ in tree:
        assert isinstance(graph, Graph)
        parent = directory.live.get(record.detail.parent_id or "")
        run = launcher.new_run(record, graph, parent, ledgers).go_live()
        run.restore()
        if parent is None:
            launcher.launch([run])


async def _let_waits_reopen(directory: RunDirectory) -> None:
    """So that the first request after a boot finds every approval that was open."""
    fewest, stalled = None, 0
    while stalled < _POLLS_WITHOUT_PROGRESS:
        left = sum(max(0, run.waits_to_reopen) for run in directory.live.values())
        if not left:
            return
        stalled = stalled + 1 if left == fewest and not threads_are_busy() else 0
        fewest = left
        await trio.sleep(_POLL)
