"""What a changed definition means for a run that is to go on.

A node that changed goes on from the message that it had reached, so nothing that succeeded is made
again. The rest of this module is for the changes with which that alone would be wrong.
"""

from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct

from yukta.engine.journal import (
    NO_PLUGIN_STATE,
    CallReturned,
    Ledger,
    NodeState,
    RunRecord,
    has_acted,
)
from yukta.graph import Graph
from yukta.model import Conflict, Edge, Node, Workflow, encode_json

_NOT_OF_THE_CALL = ("engine", "timeout", "timeoutSeconds", "concurrency")


class Edits(Struct):
    """By node id."""

    afresh: set[str] = set()  # They start over, on their recorded input.
    changed_calls: set[str] = set()  # They now send something else for the same message.
    # Their output is worked out again, where it is still to be taken: ahead of the failure, and
    # behind it as far as that can be done.
    recomputed: set[str] = set()
    recomputed_if_possible: set[str] = set()
    # Each reads from new nodes in place of this parent, and those begin where it had got to.
    spliced: dict[str, str] = {}


def downstream(graph: Graph, node_ids: Iterable[str]) -> set[str]:
    """These nodes and all that follow them."""
    found = set(node_ids)
    for vertex in graph.vertices.values():
        if any(link.source in found for link in vertex.inbound):
            found.add(vertex.id)
    return found


def upstream(graph: Graph, node_ids: Iterable[str]) -> set[str]:
    """These nodes and all that lead to them."""
    found = set(node_ids)
    for vertex in reversed([*graph.vertices.values()]):
        if vertex.id in found:
            found.update(link.source for link in vertex.inbound)
    return found


class Comparison:
    """A run as it ended, beside the definition that it is to go on with."""

    def __init__(
        self, old: RunRecord, ledgers: Mapping[str, Ledger], calls: Mapping[str, int], graph: Graph
    ) -> None:
        self._states, self._ledgers, self._calls, self._graph = old.states, ledgers, calls, graph
        self._before = {node.node_id: node for node in old.workflow.nodes}
        self._after = {node.node_id: node for node in graph.workflow.nodes}
        self._edges_before, self._edges_after = _inbound(old.workflow), _inbound(graph.workflow)

    def edits(self, failed: Collection[str], restarted: Collection[str]) -> Edits:
        """Raises `Conflict` if the run cannot go on from the `failed` nodes in this way."""
        before, after, graph = self._before, self._after, self._graph
        added, removed = after.keys() - before.keys(), before.keys() - after.keys()
        both = [name for name in graph.vertices if name in before and name not in restarted]
        changed = {name for name in both if encode_json(before[name]) != encode_json(after[name])}
        rewired = {name for name in both if self._edges_before[name] != self._edges_after[name]}
        orphans = {name for name in rewired if not self._lost_parents(name).isdisjoint(failed)}
        origins = (after.keys() & set(failed)) | orphans
        behind = downstream(graph, origins) | set(restarted)
        ahead = upstream(graph, origins) - behind

        inserted = {name for name in added & ahead if graph.vertices[name].plugin.effect == "none"}
        if others := (changed - ahead | rewired | added - inserted) - behind:
            raise Conflict(
                f"These nodes changed, and are neither behind the failure ({_listed(failed)}) nor "
                f"mappers ahead of it: {_listed(others)}"
            )
        if acted := [name for name in removed if self._has_acted(name) and not restarted]:
            raise Conflict(
                f"These nodes have made calls and are gone: {_listed(acted)}. Under a new id a "
                "node would make them again, so keep its id, or restart the run"
            )

        edits = Edits(afresh=set(restarted))
        edits.changed_calls = {
            name for name in changed if _call(before[name]) != _call(after[name])
        }
        edits.recomputed = downstream(graph, changed & ahead) & ahead
        if misfits := [name for name in edits.recomputed if not self._is_one_for_one(name)]:
            raise Conflict(
                f"Nodes ahead of the failure changed: {_listed(changed & ahead)}. From there to "
                "the failure, each must give one message for each and have no effect. These do "
                f"not: {_listed(misfits)}"
            )
        for name in both:
            vertex = graph.vertices[name]
            sent_anew = edits.recomputed | edits.recomputed_if_possible
            is_stale = name in changed or any(link.source in sent_anew for link in vertex.inbound)
            is_mapper = vertex.is_inline and vertex.outbound and self._is_one_for_one(name)
            if is_stale and is_mapper and name not in rewired:
                edits.recomputed_if_possible.add(name)
        for name in both:
            if name not in edits.afresh and self._lost_parents(name):
                self._rewire(name, added, edits)
            if name not in edits.afresh and name in changed & behind:
                self._change(name, edits)
        return edits

    def can_start_over(self, node_id: str) -> bool:
        """Whether it and all behind it could do their work again, with nothing to show for it."""
        return all(
            vertex.is_inline or vertex.plugin.type.takes_stream or self._is_untouched(name)
            for name in downstream(self._graph, [node_id])
            if (vertex := self._graph.vertices[name])
        )

    def _is_one_for_one(self, name: str) -> bool:
        vertex, state = self._graph.vertices[name], self._states.get(name)
        plugin = vertex.plugin
        is_pure = plugin.effect == "none" and not (plugin.question or plugin.type.takes_stream)
        if not (state and is_pure and len(vertex.inbound) == 1 and _was_one_for_one(state)):
            return False
        return not any(map(self._ledgers[name].has_steps, self._ledgers[name].notes))

    def _rewire(self, name: str, added: Collection[str], edits: Edits) -> None:
        lost, state = self._lost_parents(name), self._states[name]
        new_ahead = upstream(self._graph, [name]) & set(added)
        parents = {edge.source for each in new_ahead for edge in self._edges_after[each]}
        has_one_parent = len({edge.source for edge in self._edges_before[name]}) == 1
        if self.can_start_over(name):
            edits.afresh |= downstream(self._graph, [name])
        elif has_one_parent and lost <= parents and not (state.unacked or self._holds_calls(name)):
            [edits.spliced[name]] = lost
        else:
            raise Conflict(
                f"Node {name} no longer follows {_listed(lost)}, so the calls that were made from "
                "there on could not be told from new ones. Keep the edge, or restart the run"
            )

    def _change(self, name: str, edits: Edits) -> None:
        state, takes_stream = (
            self._states[name],
            self._graph.vertices[name].plugin.type.takes_stream,
        )
        is_other_type = self._before[name].type != self._after[name].type
        if not (is_other_type or takes_stream):
            return
        if not (state.emitted or self._has_acted(name)):
            edits.afresh.add(name)
        elif is_other_type and (takes_stream or self._has_work_of_its_type(name)):
            raise Conflict(
                f"Node {name} was a {state.type}, and another type cannot take over its "
                "unfinished work. Keep the type, or restart the run from that node"
            )

    def _lost_parents(self, name: str) -> set[str]:
        before, after = self._edges_before[name], self._edges_after[name]
        return {edge.source for edge in before} - {edge.source for edge in after}

    def _has_acted(self, name: str) -> bool:
        return bool(self._calls[name]) or self._holds_calls(name)

    def _holds_calls(self, name: str) -> bool:
        notes = (note for *_, note in self._ledgers[name].entries())
        return any(isinstance(note, CallReturned) or has_acted(note) for note in notes)

    def _has_work_of_its_type(self, name: str) -> bool:
        ledger = self._ledgers[name]
        return self._states[name].plugin_state is not NO_PLUGIN_STATE or any(
            map(ledger.has_steps, ledger.notes)
        )

    def _is_untouched(self, name: str) -> bool:
        state = self._states.get(name)
        return state is None or not (state.settled or state.emitted or self._ledgers[name].notes)


def _was_one_for_one(state: NodeState) -> bool:
    has_extras = state.dropped or state.failed or state.calls or state.unacked
    is_plain = len(state.by_port) <= 1 and state.plugin_state is NO_PLUGIN_STATE and not has_extras
    return is_plain and state.settled == state.emitted


def _call(node: Node) -> bytes:
    """Its policies and timeouts decide how a call is made, and not what it says."""
    config = {key: value for key, value in node.config.items() if key not in _NOT_OF_THE_CALL}
    return encode_json([node.type, config])


def _inbound(workflow: Workflow) -> dict[str, set[Edge]]:
    edges: dict[str, set[Edge]] = {node.node_id: set() for node in workflow.nodes}
    for edge in workflow.edges:
        edges[edge.target].add(edge)
    return edges


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))
