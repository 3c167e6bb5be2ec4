"""Boot: every unfinished run goes on, is aborted, or is kept until its plugins are back.

A run and the children below it are one tree, and share one fate.
"""

import logging
from collections import defaultdict
from typing import NamedTuple

import trio
from msgspec import MsgspecError

from yukta.graph import Graph, OnDoubt
from yukta.model import Invalid, NotFound, Status, StopMode, Workflow, reach
from yukta.plugin import threads_are_busy
from yukta.store import Journal, RunRow

from ._ledger import Ledger
from ._record import RunRecord
from ._run import Run
from ._runtime import Runtime
from ._state import Input, RunDetail
from ._stored import RUNS_AT_ONCE, doubts_in, load_ledgers, load_record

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


async def recover(runtime: Runtime) -> None:
    rows = await runtime.store.runs.unfinished()
    definitions = {
        key: await _definition(runtime, key) for key in {row.content_hash for row in rows}
    }
    trees: defaultdict[str, list[_Loaded]] = defaultdict(list)
    for start in range(0, len(rows), RUNS_AT_ONCE):
        some = rows[start : start + RUNS_AT_ONCE]
        journals = await runtime.store.journals([row.id for row in some])
        for row in some:
            loaded = await _load(runtime, row, definitions[row.content_hash], journals[row.id])
            trees[row.root_id].append(loaded)

    reach("boot.loaded")
    for tree in trees.values():
        tree.sort(key=lambda loaded: loaded.record.detail.depth)
        _decide(runtime, tree)
    runtime.admission.dispatch()
    reach("boot.launched")
    await _let_waits_reopen(runtime)


async def _definition(runtime: Runtime, content_hash: str) -> _Definition:
    workflow = await runtime.catalogue.workflow(content_hash)
    try:
        return _Definition(workflow, await runtime.catalogue.graph(content_hash, workflow))
    except Invalid as refusal:
        return _Definition(workflow, refusal)


async def _load(
    runtime: Runtime, row: RunRow, definition: _Definition, journal: Journal
) -> _Loaded:
    try:
        record = await load_record(runtime, row, definition.workflow, journal)
        return _Loaded(record, definition.graph, await load_ledgers(journal, record.states))
    except (MsgspecError, NotFound, RecursionError) as error:
        blank = RunRecord(runtime, row, RunDetail(row.id), definition.workflow, journal, Input({}))
        return _Loaded(
            blank, Damaged(f"What is stored of run {row.id} cannot be read: {error}"), {}
        )


def _decide(runtime: Runtime, tree: list[_Loaded]) -> None:
    root, mode = tree[0].record, runtime.settings.recovery.mode
    refusal = next((graph for _, graph, _ in tree if isinstance(graph, Invalid)), None)
    if not any(isinstance(graph, Damaged) for _, graph, _ in tree):  # That is left as it was found.
        _list_doubts(tree)
    if refusal is not None:
        _strand(runtime, tree, refusal)
    elif root.detail.stop in (StopMode.CANCEL, StopMode.KILL):
        _end(runtime, tree, Status.STOPPED, root.detail.error)
    elif mode == "manual":
        _end(runtime, tree, Status.ABORTED, "The server went down; recover the run to go on")
    elif mode == "safe" and any(map(_must_ask, tree)):
        why = "The server went down with a call in doubt; check it, then recover the run"
        _end(runtime, tree, Status.ABORTED, why)
    else:
        _go_on(runtime, tree)


def _must_ask(loaded: _Loaded) -> bool:
    return any(doubts_in(loaded.record, _aborting_on_doubt(loaded)))


def _aborting_on_doubt(loaded: _Loaded) -> dict[str, Ledger]:
    assert isinstance(loaded.graph, Graph)
    vertices = loaded.graph.vertices
    return {
        node_id: ledger
        for node_id, ledger in loaded.ledgers.items()
        if vertices[node_id].policy.on_doubt is OnDoubt.ABORT
    }


def _list_doubts(tree: list[_Loaded]) -> None:
    """Each on its own run, and on the root."""
    for record, _, ledgers in tree:
        if doubts := list(doubts_in(record, ledgers)):
            for listing in {record, tree[0].record}:
                listing.add_doubts(doubts)


def _end(runtime: Runtime, tree: list[_Loaded], status: Status, why: str | None) -> None:
    for record, graph, _ in tree:
        assert isinstance(graph, Graph)
        runtime.stranded[record.id] = record  # Where observers find it while it ends.
        for vertex in graph.vertices.values():
            record.count_leftovers(vertex)
    end_stranded(runtime, [record for record, _, _ in tree], status, why)


def end_stranded(runtime: Runtime, tree: list[RunRecord], status: Status, why: str | None) -> None:
    """End runs that are not live, given root first."""
    for record in reversed(tree):
        own = Status.CANCELLED if status is Status.STOPPED and record is not tree[0] else status
        record.finish(own, why, nodes=own)
        del runtime.stranded[record.id]
    log.warning("Run %s is %s: %s", tree[0].id, status, why)


def _strand(runtime: Runtime, tree: list[_Loaded], refusal: Invalid) -> None:
    why = f"The run is kept until it can be loaded again. {refusal}"
    log.error("Run %s cannot go on. %s", tree[0].record.id, why)
    for record, _, _ in tree:
        runtime.stranded[record.id] = record
        record.detail.error = why


def _go_on(runtime: Runtime, tree: list[_Loaded]) -> None:
    for loaded in tree:
        record, graph, ledgers = loaded
        assert isinstance(graph, Graph)
        if _must_ask(loaded):  # And so was told, by the recovery mode.
            for ledger in _aborting_on_doubt(loaded).values():
                ledger.repeat_doubts()
        parent = runtime.live.get(record.detail.parent_id or "")
        run = Run(runtime, record, graph, parent, ledgers)
        run.pick_up()
        if parent is None:
            runtime.launch([run])


async def _let_waits_reopen(runtime: Runtime) -> None:
    """So that the first request after a boot finds every approval that was open."""
    fewest, stalled = None, 0
    while stalled < _POLLS_WITHOUT_PROGRESS:
        left = sum(max(0, run.waits_to_reopen) for run in runtime.live.values())
        if not left:
            return
        stalled = stalled + 1 if left == fewest and not threads_are_busy() else 0
        fewest = left
        await trio.sleep(_POLL)
