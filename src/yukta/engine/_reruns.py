"""The commands that make a new run out of an old one."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from yukta import commands
from yukta.graph import Graph
from yukta.model import (
    FAILED_ITSELF,
    UNFINISHED,
    Conflict,
    ControlState,
    Invalid,
    NotFound,
    Overloaded,
    Status,
    StopMode,
    Unavailable,
    Workflow,
    encode_json,
    new_id,
    reach,
)
from yukta.store import RunRow

from ._catalogue import Prepared
from ._continuation import Plan, continue_run, downstream, load_ended
from ._holds import save_steering, stop_run
from ._record import RunRecord
from ._run import Run
from ._runtime import Runtime
from ._starts import Order, Starter
from ._stored import find_row


class Reruns:
    """Each method returns the new run's id."""

    def __init__(self, runtime: Runtime, starter: Starter) -> None:
        self._runtime = runtime
        self._starter = starter
        self.by_command: dict[type, Callable[[RunRow, Any], Awaitable[str]]] = {
            commands.Restart: self._restart,
            commands.RestartFromNode: self._restart_from,
            commands.RetryNode: self._retry,
            commands.Recover: self._recover,
        }

    async def _restart(self, row: RunRow, _: commands.Restart) -> str:
        graph = await self._runtime.catalogue.graph(row.content_hash)
        old = await self._ended(row)
        order = Order(row.session_id, row.workflow_id, continued_from=row.id)
        [new] = await self._starter.launch(
            order, [(Prepared(graph, old.detail.project_path), old.input)]
        )
        self._supersede(old.row, new.id)
        return new.id

    async def _restart_from(self, row: RunRow, command: commands.RestartFromNode) -> str:
        graph = await self._runtime.catalogue.graph(row.content_hash)
        if command.node_id not in graph.vertices:
            raise Invalid(f"The workflow has no node {command.node_id}")
        if run := self._runtime.live.get(row.id):
            _require_earlier_nodes_ended(run, command.node_id)
        return await self._continue(
            await self._ended(row), Plan(graph, downstream(graph, [command.node_id]))
        )

    async def _retry(self, row: RunRow, command: commands.RetryNode) -> str:
        node_id, catalogue = command.node_id, self._runtime.catalogue
        old = self._runtime.unfinished(row.id) or await self._ended(row)
        if node_id not in old.states:
            raise NotFound(f"Node not found: {node_id}")
        if (status := old.states[node_id].status) not in FAILED_ITSELF:
            raise Invalid(
                f"Only a node that failed or timed out can be retried; {node_id} is {status}"
            )
        if not old.has_ended:
            raise Conflict(
                f"Execution {row.id} is still active; let it end, or stop it, and then retry"
            )

        await self._refuse_a_second_retry(old.row)

        if command.latest:
            graph, _ = await catalogue.prepare(row.session_id, row.workflow_id)
        else:
            graph = await catalogue.graph(row.content_hash)
        if node_id not in graph.vertices:
            raise Conflict(f"The current definition has no node {node_id}")
        behind = downstream(graph, [node_id])
        changed = _changed_nodes(old, graph)
        if others := changed - behind:
            raise Conflict(
                f"Not only {node_id} and what follows it changed: {', '.join(sorted(others))}"
            )
        # An aggregate that completed without the failed node's output has to start over.
        stale = {name for name in behind - changed if old.states[name].exhausted}
        return await self._continue(
            old, Plan(graph, downstream(graph, changed | stale), pardoned=node_id)
        )

    async def _refuse_a_second_retry(self, row: RunRow) -> None:
        """Only a retry that did not succeed may be followed by another, so no call is doubled."""
        earlier = row.recovered_by and await self._runtime.store.runs.get(row.recovered_by)
        if earlier and earlier.status in (*UNFINISHED, Status.SUCCESS, Status.ABORTED):
            raise Conflict(f"Execution {row.id} was already continued, as {earlier.id}")

    async def _recover(self, row: RunRow, _: commands.Recover) -> str:
        if row.status is not Status.ABORTED:
            raise Conflict(f"Only an ABORTED run can be recovered; {row.id} is {row.status}")
        if row.root_id != row.id:
            raise Conflict(f"A child run is recovered with its root: recover {row.root_id}")
        if row.recovered_by is not None:
            raise Conflict(f"Execution {row.id} was already continued, as {row.recovered_by}")
        graph = await self._runtime.catalogue.graph(row.content_hash)
        plan = Plan(graph, recovering=True, repeats_doubts=True)
        return await self._continue(await self._ended(row), plan)

    async def _ended(self, row: RunRow) -> RunRecord:
        """The run as it ended, cancelling it first if it is active."""
        if run := self._runtime.live.get(row.id):
            if run.parent is not None:
                raise Conflict(
                    f"A child run cannot be restarted while it is active; restart {row.root_id}"
                )
            self._runtime.admission.require_room_in_place_of(run)
            stop_run(run, StopMode.CANCEL)
            save_steering(run, ControlState.STOPPING)
            await run.record.ending.known.wait()
        return await load_ended(self._runtime, await find_row(self._runtime.store, row.id))

    async def _continue(self, old: RunRecord, plan: Plan) -> str:
        runtime, row, execution_id = self._runtime, old.row, new_id()
        require_room = partial(
            runtime.admission.require_room, row.session_id, plan.graph, [old.detail.concurrency_key]
        )
        require_room()
        continuation = await continue_run(runtime, old, execution_id, plan)
        try:
            require_room()
        except Overloaded:
            await runtime.store.retention.clear_out([execution_id])
            raise
        self._supersede(row, execution_id, is_retry=plan.pardoned is not None)
        reach("continuation.launched")
        try:
            await self._starter.make_known([continuation.make_live(runtime)])
        except Unavailable:
            if row.recovered_by == execution_id:
                row.recovered_by = None
                runtime.store.runs.save(row)
            raise
        return execution_id

    def _supersede(self, row: RunRow, successor: str, is_retry: bool = False) -> None:
        """An aborted run is dealt with once, which also lets retention remove it."""
        awaits_recovery = row.status is Status.ABORTED and row.recovered_by is None
        if is_retry or (awaits_recovery and row.root_id == row.id):
            row.recovered_by = successor
            self._runtime.store.runs.save(row)


def _require_earlier_nodes_ended(run: Run, node_id: str) -> None:
    earlier = {link.source for link in run.nodes[node_id].vertex.inbound}
    for node in reversed(run.nodes.values()):
        if node.id in earlier:
            if not node.state.has_ended:
                raise Invalid(f"The run is active, and the earlier node {node.id} has not finished")
            earlier.update(link.source for link in node.vertex.inbound)


def _changed_nodes(old: RunRecord, graph: Graph) -> set[str]:
    before, after = _fingerprints(old.workflow), _fingerprints(graph.workflow)
    return {node_id for node_id in after if before.get(node_id) != after[node_id]}


def _fingerprints(workflow: Workflow) -> dict[str, set[object]]:
    """A node is the same if its config, its inputs and the ports that it is heard on are."""
    prints: dict[str, set[object]] = {node.node_id: {encode_json(node)} for node in workflow.nodes}
    for edge in workflow.edges:
        prints[edge.target].add(edge)
        prints[edge.source].add(edge.source_port)
    return prints
