"""A run's past snapshots, rebuilt from the changes in its journal."""

import math
from collections.abc import Iterator
from itertools import islice

from msgspec import structs

from yukta.engine.journal import Logged, NodeChanged, NodeState, RunChanged, decode_events
from yukta.model import UNFINISHED, Status
from yukta.store import Page

from ._views import Snapshot, Task, node_metadata, task_of


class Timeline:
    """The changes of status that have been read so far, without the log lines between them."""

    def __init__(self) -> None:
        self.changes: list[tuple[int, RunChanged | NodeChanged]] = []
        self.end = 0
        self._kept_since = -math.inf  # What happened earlier has been trimmed from the journal.

    def extend(self, page: Page) -> None:
        events = decode_events(page.body)
        if page.position > self.end:
            self.changes, self._kept_since = [], events[0].time
        self.changes += [
            (position, event)
            for position, event in enumerate(events, page.position)
            if position >= self.end and not isinstance(event, Logged)
        ]
        self.end = max(self.end, page.position + page.length)

    def snapshots(
        self, present: Snapshot, states: dict[str, NodeState], after: int, limit: int
    ) -> list[tuple[int, Snapshot]]:
        """How the run stood at each change from position `after` on."""
        return list(islice(self._replay(present, states, after), limit))

    def _replay(
        self, present: Snapshot, states: dict[str, NodeState], after: int
    ) -> Iterator[tuple[int, Snapshot]]:
        latest = {task.node_id: task for task in present.tasks}
        tasks = {name: task_of(name, self._at_first(state)) for name, state in states.items()}
        status = Status.PENDING if self._kept_since == -math.inf else Status.RUNNING
        run = RunChanged(0, status, None, None)
        for position, change in self.changes:
            if isinstance(change, NodeChanged):
                tasks[change.node_id] = _task_after(change, latest[change.node_id])
            else:
                run = change
            if position >= after:
                yield position, _snapshot_after(run, list(tasks.values()), present)

    def _at_first(self, state: NodeState) -> NodeState:
        if state.ended_at is not None and state.ended_at <= self._kept_since:
            return state
        if state.started_at is not None and state.started_at <= self._kept_since:
            return NodeState(state.type, Status.RUNNING, state.started_at)
        return NodeState(state.type)


def _task_after(change: NodeChanged, latest: Task) -> Task:
    return structs.replace(
        latest,
        status=change.status,
        end_time=None if change.status in UNFINISHED else latest.end_time,
        metadata=node_metadata(change.counts, change.report, change.error),
    )


def _snapshot_after(change: RunChanged, tasks: list[Task], present: Snapshot) -> Snapshot:
    if change.status not in UNFINISHED:
        return present
    return structs.replace(
        present,
        status=change.status,
        control_state=change.control_state,
        error=change.error,
        waiting_for=present.waiting_for if change.status is present.status else None,
        tasks=tasks,
        failed_messages=sum(task.metadata["failed"] for task in tasks),
        end_time=None,
        in_doubt=[],
        paused=present.paused and change.control_state is present.control_state,
        continued_by=None,
        recovered_by=None,
        unresolved=False,
        dismissed=None,
        outcome=None,
    )
