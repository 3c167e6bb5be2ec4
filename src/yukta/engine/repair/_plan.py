"""Works out how an ended run is to go on, and changes nothing. A dry run stops here.

Every call of the old run ends up in one of four ways. One that succeeded is kept. One that failed
is made again, under a new key only if it was edited. One in doubt is settled as the repair says,
and else stays in doubt. A child run is continued, by a plan of its own.
"""

from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct, structs

from yukta.commands import Settlement
from yukta.engine.journal import (
    KEY,
    MAIN,
    NO_PLUGIN_STATE,
    OUTPUT,
    RETRY_RESET,
    AttemptFailed,
    AttemptPending,
    CallReturned,
    ChildFailed,
    ChildStarted,
    Doubt,
    DoubtSettled,
    InputId,
    Intent,
    Ledger,
    NodeState,
    Note,
    Rekeyed,
    RetryReset,
    RunRecord,
    StepDone,
    ValveState,
    call_key,
    enclosing_steps,
    inputs_of,
    load_ledgers,
)
from yukta.engine.runs import Launcher, RunDirectory
from yukta.graph import Graph, OnDoubt
from yukta.model import (
    COMPLETED,
    FAILED_ITSELF,
    UNFINISHED,
    Conflict,
    Message,
    NotFound,
    Status,
    derived_id,
)

from ._call_counts import calls_by_node
from ._doubts import current_doubts, load_for_repair
from ._edits import Comparison, Edits, downstream
from ._recompute import Replacements, recompute

_REPEAT = Settlement("repeat")


class Repair(Struct, frozen=True, kw_only=True):
    """What is asked for."""

    node_id: str | None = None  # Only this node's failed messages get new attempts.
    restart_from: str | None = None
    latest: bool = False
    settlements: dict[str, Settlement] = {}  # By call key.
    # Of the doubts that have no settlement: those of no node, of the nodes that failed, or of all.
    repeats: Literal["none", "failed", "all"] = "none"
    shown: frozenset[str] | None = None  # If it is a person's, the only doubts that they know of.


class Plan(Struct, kw_only=True):
    """All that the new run needs."""

    old: RunRecord
    graph: Graph
    is_recovery: bool  # It stands where the old one stood, pauses and stops included.
    states: dict[str, NodeState] = {}  # A node that is not here starts afresh.
    ledgers: dict[str, Ledger] = {}
    notes: list[tuple[str, InputId, str, Note]] = []  # To write on top of the old ones.
    replaced: Replacements = {}
    calls_kept: int = 0
    calls_repeated: int = 0

    # These cover its child runs too.
    open_doubts: dict[str, Settlement | None] = {}  # Those whose message is still in hand.
    superseded_doubts: set[str] = set()  # Those that a child's own retry is seeing to.
    takes_edit: bool = False
    refused_edits: list[str] = []  # Why a child that failed keeps its old definition.

    def doubts_left(self, repair: Repair) -> list[Doubt]:
        """Those of the old run that neither this repair nor another has settled for good."""

        def is_left(key: str) -> bool:
            if key in self.open_doubts:
                return self.open_doubts[key] in (None, _REPEAT)
            is_settled = repair.settlements.get(key, _REPEAT) != _REPEAT
            return not (is_settled or repair.restart_from or key in self.superseded_doubts)

        return [doubt for doubt in self.old.detail.in_doubt if is_left(doubt.call_key)]


async def plan_repair(
    directory: RunDirectory, launcher: Launcher, old: RunRecord, repair: Repair
) -> Plan:
    """Raises `Conflict` for an edit that the run cannot take, and `NotFound` for trimmed input."""
    row, catalogue = old.row, directory.catalogue
    if repair.latest:
        graph, _ = await catalogue.prepare(row.session_id, row.workflow_id)
    else:
        graph = await catalogue.graph(row.content_hash)
    if (named := repair.node_id or repair.restart_from) and named not in graph.vertices:
        raise Conflict(f"The current definition has no node {named}")
    # A recovery leaves a node that has failed as it is, where an edit is meant to mend it.
    mends = repair.latest and any(each.status in FAILED_ITSELF for each in old.states.values())
    plan = Plan(
        old=old, graph=graph, is_recovery=row.status is Status.ABORTED and not (named or mends)
    )
    await _Planner(directory, launcher, plan, repair).fill_in()
    return plan


class _Planner:
    def __init__(
        self, directory: RunDirectory, launcher: Launcher, plan: Plan, repair: Repair
    ) -> None:
        self._directory, self._launcher = directory, launcher
        self._plan, self._repair, self._old = plan, repair, plan.old
        states = plan.old.states
        failed = {name for name, state in states.items() if state.status in FAILED_ITSELF}
        self._failed = {named} if (named := repair.node_id or repair.restart_from) else failed
        self._listed = {doubt.call_key for doubt in plan.old.detail.in_doubt}

    async def fill_in(self) -> None:
        plan, old = self._plan, self._old
        ledgers = await load_ledgers(old.journal, old.states, also_ended=True)
        calls = await calls_by_node(self._directory, old)
        edits = self._edits(Comparison(old, ledgers, calls, plan.graph), ledgers)
        plan.takes_edit = plan.graph.content_hash != old.row.content_hash
        plan.calls_repeated = sum(calls.get(name, 0) for name in edits.afresh)
        plan.calls_kept = sum(calls.values()) - plan.calls_repeated
        self._keep_states(edits, ledgers)
        if plan.takes_edit or not plan.is_recovery:
            _require_inputs(old, plan.graph, plan.states)
        scratch = self._launcher.new_run(old, plan.graph)
        try:
            wanted = {*edits.recomputed, *edits.recomputed_if_possible} - edits.afresh
            plan.replaced = await recompute(scratch, wanted, plan.states)
        except Conflict:
            plan.replaced = await recompute(scratch, edits.recomputed, plan.states)
        # Also at a node that stays failed: what is said of its doubts holds for a later retry.
        for node_id, ledger in plan.ledgers.items():
            if not plan.graph.vertices[node_id].plugin.type.takes_stream:
                for input_id, message in (await inputs_of(old, node_id, ledger.notes)).items():
                    new = plan.replaced.get(input_id[0], {}).get(input_id[1], message)
                    is_edited = node_id in edits.changed_calls or _differ(message, new)
                    await self._plan_message(node_id, input_id, message, is_edited)

    def _edits(self, comparison: Comparison, ledgers: Mapping[str, Ledger]) -> Edits:
        graph, states, restart_from = self._plan.graph, self._old.states, self._repair.restart_from
        unfinished = [name for name, state in states.items() if state.status not in COMPLETED]
        at_work = [name for name in unfinished if ledgers[name].notes]
        restarted = downstream(graph, [restart_from] if restart_from else [])
        edits = comparison.edits(self._failed or at_work or unfinished, restarted)
        # An aggregate that has ended without a failed node's output starts over, if it can.
        # Otherwise its output has had effects, so it gives the rest as a further batch.
        for name in downstream(graph, self._failed & graph.vertices.keys()) & states.keys():
            is_stale = states[name].exhausted and not self._plan.is_recovery
            if is_stale and comparison.can_start_over(name):
                edits.afresh |= downstream(graph, [name])
        return edits

    def _keep_states(self, edits: Edits, ledgers: Mapping[str, Ledger]) -> None:
        plan, old = self._plan, self._old
        types = {node.node_id: node.type for node in plan.graph.workflow.nodes}
        for name, vertex in plan.graph.vertices.items():
            if name in edits.afresh or name not in old.states:
                continue
            state = structs.replace(old.states[name], type=types[name], origin=old.origin_of(name))
            parents = [plan.states.get(link.source) for link in vertex.inbound]
            is_fed = any(parent is None or not parent.has_ended for parent in parents)
            if old.detail.valves.get(name, ValveState()).stop and not plan.is_recovery:
                goes_on = False
            elif plan.is_recovery:
                goes_on = state.status is Status.ABORTED or None in parents
            else:
                goes_on = (
                    is_fed or old.row.status is Status.SKIPPED or state.status not in COMPLETED
                )
            plan.states[name] = _reopened(state, plan.is_recovery, is_fed) if goes_on else state
            if name in edits.spliced or name in edits.recomputed:
                plan.states[name].intent, plan.states[name].ledger_from = None, 0
            else:
                plan.ledgers[name] = ledgers[name]
        for name, parent in edits.spliced.items():
            self._splice(name, parent)

    def _splice(self, name: str, parent: str) -> None:
        """The new nodes between the two take only what has not yet reached `name`."""
        graph, state = self._plan.graph, self._plan.states[name]
        mark, taken = state.watermarks.get(parent, 0), state.settled + state.bypassed
        state.watermarks, state.bypassed = {}, -state.settled
        for link in graph.vertices[parent].outbound:
            if link.target not in self._old.states and name in downstream(graph, [link.target]):
                new = NodeState(graph.vertices[link.target].plugin.type.name, bypassed=taken)
                self._plan.states.setdefault(link.target, new).watermarks[parent] = mark

    async def _plan_message(
        self, node_id: str, input_id: InputId, message: Message, is_edited: bool
    ) -> None:
        plan, repair, ledger = self._plan, self._repair, self._plan.ledgers[node_id]
        vertex, pending = plan.graph.vertices[node_id], _unfinished_calls(ledger, input_id)
        is_retried = not (plan.is_recovery or repair.restart_from) and repair.node_id in (
            None,
            node_id,
        )
        is_culprit = is_retried and repair.repeats == "failed" and node_id in self._failed
        repeats = (
            is_culprit or repair.repeats == "all"
        ) and vertex.policy.on_doubt is OnDoubt.ABORT
        repeats &= not plan.states[node_id].has_ended
        attempt = max(
            getattr(note, "attempt", 1) for note in ledger.notes[input_id].values() or [None]
        )
        notes: dict[str, Note] = {}
        rekeyed: dict[str, Note] = {}
        for name, note in pending.items():
            if isinstance(note, ChildStarted | ChildFailed):
                if passed_down := await self._plan_child(note, is_retried, repeats, is_edited):
                    notes[name] = passed_down
                continue
            key = ledger.new_key(input_id, name) or _key_of(self._old, node_id, message, name)
            if isinstance(note, Intent) or key in self._listed:
                may_repeat = repeats and (repair.shown is None or key in repair.shown)
                settlement = repair.settlements.get(key, _REPEAT if may_repeat else None)
                plan.open_doubts[key] = settlement
                if is_edited and settlement in (None, _REPEAT):
                    self._require_same_key(node_id, name, key)
                if settlement is None and name == MAIN:
                    return
                if settlement is not None:
                    is_repeat = settlement == _REPEAT
                    notes[name] = (
                        AttemptPending(attempt) if is_repeat else DoubtSettled(attempt, settlement)
                    )
                if settlement is None or settlement.outcome != "fail":
                    continue
            if is_edited and (name or vertex.plugin.effect != "none"):
                rekeyed[KEY + name] = Rekeyed(derived_id(f"{key}/{self._old.id}"))

        has_failed = any(isinstance(note, AttemptFailed | ChildFailed) for note in pending.values())
        was_cut_off = isinstance(pending.get(MAIN), Intent)
        if (is_retried and (has_failed or was_cut_off)) or (notes and has_failed):
            main = notes.get(MAIN, AttemptPending(attempt))
            assert isinstance(main, AttemptPending | DoubtSettled)
            notes |= {
                RETRY_RESET: RetryReset(attempt),
                MAIN: structs.replace(main, attempt=attempt + 1),
            }
        plan.notes += [(node_id, input_id, name, note) for name, note in (rekeyed | notes).items()]

    def _require_same_key(self, node_id: str, step: str, key: str) -> None:
        """Another type may make the call in a step or a child run, which has another key."""
        before, after = self._old.states[node_id].type, self._plan.states[node_id].type
        has_no_call = step == MAIN and self._plan.graph.vertices[node_id].plugin.effect == "none"
        if before != after or has_no_call:
            raise Conflict(
                f"Node {node_id} has the call {key} in doubt, and as it is now it could not repeat "
                "that call under the same key. Settle the call as done or fail, or undo the edit"
            )

    async def _plan_child(
        self, note: ChildStarted | ChildFailed, is_retried: bool, repeats: bool, is_edited: bool
    ) -> ChildStarted | None:
        """The note that passes the repair down, if it concerns this child."""
        plan, directory = self._plan, self._directory
        first = await directory.row(note.execution_id)
        row = await directory.newest(first)
        earlier = note if isinstance(note, ChildStarted) and row is first else ChildStarted(row.id)
        child = await load_for_repair(directory, row)
        if row.status in UNFINISHED:
            keys = {doubt.call_key for doubt in await current_doubts(directory, child)}
            _require_no_clash(child, keys, self._repair)
            plan.superseded_doubts |= keys
        if row.status in UNFINISHED or row.status is Status.SUCCESS:
            return ChildStarted(row.id, request=note.request, retry=True) if is_retried else None

        # What an earlier repair said of a call stands, though the child has not yet heard of it.
        said = {key: each for key, each in earlier.settlements.items() if each != _REPEAT}
        repair = Repair(
            latest=self._repair.latest or earlier.latest,
            settlements=earlier.settlements | self._repair.settlements | said,
            repeats="all" if repeats or earlier.repeat_doubts else "none",
            shown=self._repair.shown,
        )
        try:
            below = await plan_repair(directory, self._launcher, child, repair)
        except (Conflict, NotFound) as refusal:
            if not repair.latest:
                raise
            repair = structs.replace(repair, latest=False)
            below = await plan_repair(directory, self._launcher, child, repair)
            if row.status in FAILED_ITSELF:
                below.refused_edits.append(f"In the child run {row.id}: {refusal}")

        was_cut_off = isinstance(note, ChildStarted) and row.status in (
            Status.ABORTED,
            Status.CANCELLED,
        )
        is_settled = not below.open_doubts.keys().isdisjoint(self._repair.settlements)
        if not (is_retried or was_cut_off or is_settled or earlier.retry):
            return None
        plan.open_doubts |= below.open_doubts
        plan.superseded_doubts |= below.superseded_doubts
        plan.takes_edit |= below.takes_edit
        plan.refused_edits += below.refused_edits
        listed = {doubt.call_key for doubt in child.detail.in_doubt}
        settlements = {key: each for key, each in repair.settlements.items() if key in listed}
        settlements |= {key: each for key, each in below.open_doubts.items() if each}
        is_edited |= earlier.is_edited
        return ChildStarted(
            row.id, False, note.request, True, settlements, repair.latest, is_edited
        )


def _require_no_clash(child: RunRecord, keys: Iterable[str], repair: Repair) -> None:
    """A child that was retried by itself would not hear what is said of its doubts now."""
    for key in keys:
        if repair.settlements.get(key, _REPEAT) != _REPEAT:
            raise Conflict(
                f"The call {key} cannot be settled here: its child run was retried by itself, "
                f"and is still active as {child.id}. Let that end, or stop it, and then retry"
            )


def _unfinished_calls(ledger: Ledger, input_id: InputId) -> dict[str, Note]:
    """The call for a message and its steps, less those whose outcome its code has gone on with."""
    steps, main = dict(ledger.steps(input_id)), ledger.find(input_id, MAIN)
    if isinstance(main, CallReturned) or _is_done(main):
        return {}
    return {
        name: note
        for name, note in ({MAIN: main} | steps).items()
        if isinstance(
            note,
            Intent | AttemptPending | AttemptFailed | DoubtSettled | ChildStarted | ChildFailed,
        )
        and not (_is_closed(note) or _is_done(note))
        and not any(isinstance(steps.get(outer), StepDone) for outer in enclosing_steps(name))
    }


def _is_closed(note: Note) -> bool:
    is_handled = isinstance(note, AttemptFailed) and note.is_handled
    return is_handled or (isinstance(note, ChildFailed) and note.is_closed)


def _is_done(note: Note | None) -> bool:
    return isinstance(note, DoubtSettled) and note.settlement.outcome == "done"


def _key_of(old: RunRecord, node_id: str, message: Message, step: str) -> str:
    seed, path = message.envelope.seed, message.envelope.path
    return call_key(old.origin_of(node_id), node_id, seed, message.index, path, step)


def _differ(old: Message, new: Message) -> bool:
    return (old.payload, old.metadata) != (new.payload, new.metadata)


def _reopened(state: NodeState, is_recovery: bool, is_fed: bool) -> NodeState:
    state = structs.replace(
        state, status=Status.PENDING, started_at=None, ended_at=None, error=None, in_hand=0
    )
    state.lets_children_finish, state.failed_in_hand = False, 0
    if not is_recovery:
        state.spent, state.run_spent, state.failures = 0, 0, []
        if state.exhausted and is_fed:  # What it remembered has left, in its last output.
            state.exhausted, state.plugin_state = False, NO_PLUGIN_STATE
    return state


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
