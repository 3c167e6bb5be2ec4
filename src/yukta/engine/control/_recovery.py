"""What becomes of runs that this server has claimed: each goes on, is aborted, or cannot be loaded.

A run and the children below it are one tree, and share one fate.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from msgspec import MsgspecError

from yukta.engine.definitions import Catalogue
from yukta.engine.journal import (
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
from yukta.graph import Graph, OnDoubt, OnLimit
from yukta.model import Invalid, NotFound, Status, StopMode, Workflow
from yukta.store import AbortReason, Journal, RunRow, Ticket

_WHY_ABORTED = {
    AbortReason.MANUAL: "The server went down; recover the run to go on",
    AbortReason.RESTORED: "The store is a restored copy, which does not know of later calls. "
    "Check, then recover",
}
_JOURNALS_AT_ONCE = 500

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


Tree: TypeAlias = list[_Loaded]  # Parents first.


async def load_trees(directory: RunDirectory, rows: Sequence[RunRow]) -> dict[str, Tree]:
    """By the ids of their roots."""
    hashes = dict.fromkeys(row.content_hash for row in rows)
    definitions = {key: await _definition(directory.catalogue, key) for key in hashes}
    trees = defaultdict[str, Tree](list)
    for start in range(0, len(rows), _JOURNALS_AT_ONCE):
        some = rows[start : start + _JOURNALS_AT_ONCE]
        journals = await directory.store.journals([row.id for row in some])
        for row in some:
            definition, journal = definitions[row.content_hash], journals[row.id]
            trees[row.root_id].append(await _load(directory.recorder, row, definition, journal))
    for tree in trees.values():
        tree.sort(key=lambda loaded: (loaded.record.detail.depth, loaded.record.row.started_at))
    return trees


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


class Recovery:
    """`mode` is the setting `recovery.mode`."""

    def __init__(
        self, directory: RunDirectory, admission: Admission, launcher: Launcher, mode: str
    ) -> None:
        self._directory, self._admission, self._launcher = directory, admission, launcher
        self._mode = mode
        self._offered: dict[str, RunRecord] = {}  # Unloadable roots that another server might load.

    def take_up(self, tree: Tree, ticket: Ticket | None) -> None:
        root = tree[0].record
        refusal = next((each.graph for each in tree if isinstance(each.graph, Invalid)), None)
        is_damaged = any(isinstance(each.graph, Damaged) for each in tree)
        if not is_damaged:  # That is left as it was found.
            _list_doubts(tree)
        if root.row.abort_reason == AbortReason.RESTORED and not is_damaged:
            self._end(tree, Status.ABORTED, _WHY_ABORTED[AbortReason.RESTORED])
        elif refusal is not None:
            self._keep_unloadable(tree, refusal, is_damaged)
        elif root.detail.stop in (StopMode.CANCEL, StopMode.KILL):
            self._end(tree, Status.STOPPED, root.detail.error)
        elif root.row.abort_reason:
            self._end(tree, Status.ABORTED, _WHY_ABORTED[AbortReason.MANUAL])
        elif self._mode == "always":
            for ledger in _unrouted_doubts(tree):
                ledger.repeat_doubts()
            self._go_on(tree, ticket)
        elif _unrouted_doubts(tree):
            why = "The server went down with a call in doubt; check it, then recover the run"
            self._end(tree, Status.ABORTED, why)
        else:
            self._go_on(tree, ticket)

    def pass_on_unloadable(self) -> None:
        """Give each such tree to a server that has not tried it yet, if there is one."""
        directory, members = self._directory, self._directory.store.members
        passed = set()
        for root in self._offered.values():
            refused_by = root.detail.refused_by = [*{*root.detail.refused_by, members.me.epoch}]
            if untried := [s for s in members.others if s.is_ready and s.epoch not in refused_by]:
                root.save()
                self._admission.pass_on(root.id, untried[0].epoch)
                passed.add(root.id)
        for record in [*directory.unloadable.values()] if passed else ():
            if record.row.root_id in passed:
                self._offered.pop(record.id, None)
                del directory.unloadable[record.id]
                record.let_go()

    def stop_unloadable(self, root_id: str, why: str | None) -> None:
        tree = [each for each in self._directory.unloadable.values() if each.row.root_id == root_id]
        self._offered.pop(root_id, None)
        self._end_records(tree, Status.STOPPED, why)
        self._admission.leave([root_id])

    def _go_on(self, tree: Tree, ticket: Ticket | None) -> None:
        for record, graph, ledgers, _ in tree:
            assert isinstance(graph, Graph)
            parent = self._directory.live.get(record.detail.parent_id or "")
            run = self._launcher.new_run(record, graph, parent, ledgers).go_live()
            if parent is None:
                self._admission.follow(run, ticket)
            run.restore()
            if parent is None:
                self._launcher.launch([run])

    def _keep_unloadable(self, tree: Tree, refusal: Invalid, is_damaged: bool) -> None:
        root, why = tree[0].record, f"The run is kept until it can be loaded again. {refusal}"
        log.error("Run %s cannot go on here. %s", root.id, why)
        for record, *_ in tree:
            self._directory.add_unloadable(record)
            record.detail.hold_reasons = [why]
            if not is_damaged:
                record.save()
        self._admission.rest(root.id)
        if not is_damaged:
            self._offered[root.id] = root

    def _end(self, tree: Tree, status: Status, why: str | None) -> None:
        for record, graph, *_ in tree:
            self._directory.add_unloadable(record)  # Observers look it up there as it ends.
            for vertex in graph.vertices.values() if isinstance(graph, Graph) else ():
                record.count_leftovers(vertex)
        root, graph, *_ = tree[0]
        cap = graph.concurrency if isinstance(graph, Graph) else None
        had_begun = root.row.status is Status.RUNNING or root.detail.continued_from
        self._end_records([each.record for each in tree], status, why)
        if status is Status.ABORTED and had_begun and cap and cap.on_limit is OnLimit.QUEUE:
            self._admission.hold_key(root.id)
        else:
            self._admission.leave([root.id])

    def _end_records(self, tree: list[RunRecord], status: Status, why: str | None) -> None:
        for record in reversed(tree):
            own = Status.CANCELLED if status is Status.STOPPED and record is not tree[0] else status
            if record is not tree[0] and record.detail.repeating:
                tree[0].add_doubts(record.detail.repeating.values())
            record.finish(own, why, nodes=own)
            self._directory.store.waits.remove_all_of(record.id)
            del self._directory.unloadable[record.id]
        log.warning("Run %s is %s: %s", tree[0].id, status, why)


def _unrouted_doubts(tree: Tree) -> list[Ledger]:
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


def _list_doubts(tree: Tree) -> None:
    """Each on its own run, and on all above it."""
    records = {each.record.id: each.record for each in tree}
    for each in tree:
        record: RunRecord | None = each.record
        while each.doubts and record is not None:
            record.add_doubts(each.doubts)
            record = records.get(record.detail.parent_id or "")
