"""Prometheus meters. What the engine counts anyway is read only when someone scrapes."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import trio
from sqlalchemy.exc import SQLAlchemyError

from yukta.engine import Event, NodeChanged, RunChanged
from yukta.model import UNFINISHED, Json, Status, Unavailable
from yukta.store import RunRow
from yukta.supervisors import Supervision

from ._board import Family, MeterBoard, added_up

if TYPE_CHECKING:
    from prometheus_client import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_REFRESH = "meters"
_STORE_PATIENCE = 1.0
_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0, 3600.0, 86_400.0)
_REJECTIONS = (
    "shutdown",
    "limit",
    "queue_full",
    "workflow_queue_full",
    "key_queue_full",
    "queue_timeout",
)
_OUTCOMES = ("applied", "rejected", "recorded", "rate_limited")

Value = TypeVar("Value")
_Labels: TypeAlias = dict[str, str]
_Series: TypeAlias = list[tuple[_Labels, float]]


class Timer:
    """A histogram of seconds. The library's takes two locks for each value, and we need none."""

    __slots__ = ("counts", "total")

    def __init__(self) -> None:
        self.counts = [0] * (len(_BOUNDS) + 1)
        self.total = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(_BOUNDS, seconds)] += 1
        self.total += max(seconds, 0)  # Wall time can step back.


class _InStore(NamedTuple):
    queued: int = 0
    parked: int = 0
    unresolved: int = 0
    size: int = 0


class _Scrape:
    """What the library takes in place of a registry."""

    def __init__(self, families: list[Family]) -> None:
        self._families = families

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import Metric

        for family in self._families:
            metric = Metric(family.name.replace(".", "_"), family.doc, family.kind)
            for suffix, labels, value in family.samples:
                metric.add_sample(metric.name + suffix, labels, value or 0)
            yield metric


class Meters:
    """The figures of one server since it booted or, with a board, of all processes on its port."""

    def __init__(
        self, supervision: Supervision, board: MeterBoard | None = None, index: int = 0
    ) -> None:
        self.mcp_calls = defaultdict[tuple[str, str], Timer](Timer)  # By tool and outcome.
        self.worker_capacities: Callable[[], list[int]] = list
        self._supervision = supervision
        self._engine = supervision.engine
        self._node_ends = defaultdict[tuple[str, Status], int](int)
        self._dropped_messages = Counter[str]()
        self._node_times = defaultdict[str, Timer](Timer)
        self._run_times = defaultdict[Status, Timer](Timer)
        self._queue_waits = Timer()
        self._in_store = _InStore()
        self._board, self._index = board, index
        self._inherited = [f for f in board.read(index) if f.kind != "gauge"] if board else []
        self._engine.observers.append(self._observe)
        self._engine.peers.answerers[_REFRESH] = self._on_scrape_elsewhere

    def _observe(self, row: RunRow, event: Event) -> None:
        if type(event) is NodeChanged:
            if event.status not in UNFINISHED and (run := self._engine.live_run(row.id)):
                state = run.states[event.node_id]
                self._node_ends[state.type, event.status] += 1
                if state.started_at is not None:
                    self._node_times[state.type].add(event.time - state.started_at)
                if event.counts.dropped:
                    self._dropped_messages[state.type] += event.counts.dropped
        elif type(event) is RunChanged:
            self._observe_run(row, event)

    def _observe_run(self, row: RunRow, event: RunChanged) -> None:
        run = self._engine.unfinished_run(row.id)
        if run is not None and run.previous_status is Status.QUEUED:
            self._queue_waits.add(event.time - row.started_at)
        if event.status not in UNFINISHED:
            self._run_times[event.status].add(event.time - row.started_at)

    async def render(self) -> bytes:
        """The text that Prometheus scrapes."""
        from prometheus_client import generate_latest

        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._count_in_store)
            if self._board is not None:
                peers = self._engine.peers
                beside = list(filter(peers.members.is_beside_me, peers.members.others))
                await peers.ask_all(_REFRESH, servers=beside)
                self.write_to_board()
        own = added_up(self._board.read_all()) if self._board else self._families()
        return generate_latest(_Scrape([*own, *_gauges(self._store_gauges())]))

    async def _count_in_store(self) -> None:
        store = self._engine.store
        # The last figures will do: in an outage the other meters are wanted most.
        with trio.move_on_after(_STORE_PATIENCE), suppress(SQLAlchemyError, Unavailable):
            if store.outage is None:
                self._in_store = _InStore(
                    queued=await store.queue.length(),
                    parked=await store.runs.count_parked(),
                    unresolved=await store.runs.count_unresolved(),
                    size=await store.maintain(store.backend.used_bytes),
                )

    async def _on_scrape_elsewhere(self, _: Json) -> None:
        self.write_to_board()

    def write_to_board(self) -> None:
        if self._board is not None:
            self._board.write(self._index, added_up([*self._families(), *self._inherited]))

    def _families(self) -> list[Family]:
        """Those that are this process's own."""
        counters = (
            Family(name, doc, "counter", [("_total", labels, value) for labels, value in series])
            for name, (doc, series) in self._counters().items()
        )
        histograms = (
            Family(f"{name}.seconds", doc, "histogram", list(_histogram(timers)))
            for name, (doc, timers) in self._timers().items()
        )
        return [*counters, *_gauges(self._own_gauges()), *histograms]

    def _counters(self) -> dict[str, tuple[str, _Series]]:
        figures, supervision = self._engine.figures(), self._supervision
        rejections = {**dict.fromkeys(_REJECTIONS, 0), **figures.rejections}
        drops: _Series = [
            ({"type": "log"}, figures.dropped_log_lines),
            ({"kind": "supervisor"}, supervision.feed.dropped),
        ]
        commands: _Series = [
            ({"id": summary.id, "outcome": outcome}, getattr(summary, outcome))
            for summary in supervision.summaries()
            if summary.kind == "SUPERVISOR"
            for outcome in _OUTCOMES
        ]
        counters: dict[str, tuple[str, _Series]] = {
            "yukta.node.executions": ("Nodes that ended", _by(self._node_ends, "module", "status")),
            "yukta.node.retries": ("Calls tried again", _by(figures.retries, "module")),
            "yukta.executions.rejected": ("Starts refused", _by(rejections, "reason")),
            "yukta.tracker.dropped": ("Log lines and feed events dropped", drops),
            "yukta.messages.dropped": ("Messages dropped", _by(self._dropped_messages, "module")),
            "yukta.checkpoint.errors": (
                "Failed commits",
                [({}, self._engine.store.failed_commits)],
            ),
            "yukta.supervisor.commands": ("Commands from supervisors", commands),
        }
        for (name, labels), value in figures.counters.items():
            counters.setdefault(name, ("Counted by nodes", []))[1].append((dict(labels), value))
        return counters

    def _own_gauges(self) -> dict[str, tuple[str, float]]:
        figures, capacities = self._engine.figures(), self.worker_capacities()
        return {
            "yukta.executions.running": ("Runs that hold a slot", figures.running),
            "yukta.tracker.queue.depth": (
                "Events not yet handed out",
                self._supervision.feed.depth,
            ),
            "yukta.workers": ("Workers that are connected", len(capacities)),
            "yukta.worker.slots": ("Attempts that they can make at once", sum(capacities)),
        }

    def _store_gauges(self) -> dict[str, tuple[str, float]]:
        """They are the same on every server, so they are not added up."""
        counts, servers = self._in_store, 1 + len(self._engine.store.members.others)
        return {
            "yukta.executions.queued": ("Runs that wait in the queue", counts.queued),
            "yukta.executions.parked": ("Runs that wait outside memory", counts.parked),
            "yukta.executions.unresolved": (
                "Runs that need a repair or a dismissal",
                counts.unresolved,
            ),
            "yukta.checkpoint.bytes": ("Size of the store", counts.size),
            "yukta.servers": ("Server processes that share the store", servers),
        }

    def _timers(self) -> dict[str, tuple[str, list[tuple[_Labels, Timer]]]]:
        return {
            "yukta.node.duration": ("A node's start to its end", _by(self._node_times, "module")),
            "yukta.execution.duration": (
                "A run's start to its end",
                _by(self._run_times, "status"),
            ),
            "yukta.execution.queue.wait": ("Waits in the queue", [({}, self._queue_waits)]),
            "yukta.mcp.call": ("MCP tool calls", _by(self.mcp_calls, "tool", "outcome")),
        }


def _by(values: Mapping[Any, Value], *names: str) -> list[tuple[_Labels, Value]]:
    """Each value with its labels, which are its key or the parts of its key."""
    return [
        (dict(zip(names, key if len(names) > 1 else [key], strict=True)), value)
        for key, value in values.items()
    ]


def _gauges(values: Mapping[str, tuple[str, float]]) -> list[Family]:
    return [Family(name, doc, "gauge", [("", {}, value)]) for name, (doc, value) in values.items()]


def _histogram(timers: list[tuple[_Labels, Timer]]) -> Iterator[tuple[str, _Labels, float]]:
    for labels, timer in timers:
        for bound, count in zip(
            (*map(str, _BOUNDS), "+Inf"), accumulate(timer.counts), strict=True
        ):
            yield "_bucket", {**labels, "le": bound}, count
        yield "_count", labels, sum(timer.counts)
        yield "_sum", labels, timer.total
