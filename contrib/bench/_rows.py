"""What is measured, on whom, and what Yukta must reach."""

import os
from collections.abc import Mapping, Sequence

import attrs

from ._environments import Environment, Program


@attrs.frozen(eq=False)
class Contender:
    """A module of `contenders`, with the arguments that make it this variant of its product."""

    name: str
    module: str
    environment: Environment = Environment()
    arguments: Mapping[str, object] = attrs.Factory(dict)


@attrs.frozen
class Target:
    """A bound on one of Yukta's figures: as a multiple of the best peer's, if the row has peers."""

    figure: str
    bound: float
    higher_is_better: bool

    def best(self, values: Sequence[float]) -> float:
        return max(values) if self.higher_is_better else min(values)

    def is_met_by(self, value: float) -> bool:
        return value >= self.bound if self.higher_is_better else value <= self.bound


def at_least(bound: float, figure: str) -> Target:
    return Target(figure, bound, higher_is_better=True)


def at_most(bound: float, figure: str) -> Target:
    return Target(figure, bound, higher_is_better=False)


@attrs.frozen(kw_only=True, eq=False)
class Row:
    name: str
    title: str
    workload: str  # A function that each contender's module has.
    arguments: Mapping[str, object]
    ours: Contender
    peers: Sequence[Contender] = ()
    for_scale: Sequence[Contender] = ()  # Shown, but no part of the ratio.
    targets: Sequence[Target]
    time_limit: int = 180  # Seconds for one measurement.
    is_long: bool = False  # Measured only once.
    is_unsteady: bool = False  # Measured three times as often.

    @property
    def contenders(self) -> list[Contender]:
        return [self.ours, *self.peers, *self.for_scale]


_LANGGRAPH = Environment(pypi=("langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.2.0"))
_DBOS = Environment(pypi=("dbos==3.9.0",))
_TEMPORAL = Environment(
    pypi=("temporalio==1.38.0",), programs=(Program("temporal", "temporalio-cli=1.7.0"),)
)
_NODE = Program("node", "nodejs=22.22.3", oldest_major=22)
_NODE_RED = Environment(npm=("node-red@5.0.7",), programs=(_NODE,))
_RESTATE = Environment(
    pypi=("restate-sdk==1.5.5", "hypercorn==0.18.0", "uvloop==0.24.0"),
    npm=("@restatedev/restate-server@1.8.1",),
    programs=(_NODE,),
    is_offline=True,  # At each start it asks GitHub for its newest release.
)


def _server(name: str, store: str, processes: int | str) -> Contender:
    return Contender(name, "yukta_server", arguments={"store": store, "processes": processes})


YUKTA = Contender("Yukta on SQLite", "yukta", arguments={"store": "sqlite"})
YUKTA_ON_POSTGRES = Contender("Yukta on PostgreSQL", "yukta", arguments={"store": "postgres"})
YUKTA_IN_MEMORY = Contender("Yukta in memory", "yukta", arguments={"store": "memory"})
SERVER = attrs.evolve(YUKTA, module="yukta_server")
SERVER_ON_POSTGRES = attrs.evolve(YUKTA_ON_POSTGRES, module="yukta_server")
LANGGRAPH = Contender("LangGraph on SQLite", "langgraph", _LANGGRAPH, {"durable": True})
LANGGRAPH_IN_MEMORY = Contender("LangGraph in memory", "langgraph", _LANGGRAPH, {"durable": False})
DBOS_ON_POSTGRES = Contender("DBOS on PostgreSQL", "dbos", _DBOS, {"database": "postgres"})
DBOS_ON_SQLITE = Contender("DBOS on SQLite", "dbos", _DBOS, {"database": "sqlite"})
TEMPORAL = Contender("Temporal dev server", "temporal", _TEMPORAL)
BYTEWAX = Contender("Bytewax", "bytewax", Environment(pypi=("bytewax==0.21.1",)))
NODE_RED = Contender("Node-RED (not durable)", "node_red", _NODE_RED)
RESTATE = Contender("Restate, one worker", "restate", _RESTATE, {"workers": 1})
RESTATE_ON_ALL_CORES = Contender(
    "Restate, a worker for each core", "restate", _RESTATE, {"workers": os.cpu_count()}
)
ONE_PROCESS = _server("Yukta, one process", "sqlite", 1)
TWO_PROCESSES = _server("Yukta, two processes", "sqlite", 2)

ROWS = [
    Row(
        name="http-runs",
        title="Durable runs of five steps over HTTP, 32 connections, every core",
        workload="durable_runs",
        arguments={"connections": 32},
        ours=_server("Yukta on SQLite", "sqlite", "auto"),
        peers=[RESTATE, RESTATE_ON_ALL_CORES],
        for_scale=[ONE_PROCESS, _server("Yukta on PostgreSQL", "postgres", "auto")],
        targets=[at_least(2.5, "runs/s")],
        is_unsteady=True,
    ),
    Row(
        name="two-processes",
        title="Durable runs of five steps over HTTP, two processes against one",
        workload="durable_runs",
        arguments={"connections": 32},
        ours=TWO_PROCESSES,
        peers=[ONE_PROCESS],
        for_scale=[
            _server("Yukta on PostgreSQL, two", "postgres", 2),
            _server("Yukta on PostgreSQL, one", "postgres", 1),
        ],
        targets=[at_least(1.6, "runs/s")],
        is_unsteady=True,
    ),
    *(
        Row(
            name=name,
            title=f"Durable runs of five steps over HTTP, one at a time, {processes}",
            workload="durable_runs",
            arguments={"connections": 1},
            ours=ours,
            peers=[RESTATE],
            targets=[at_most(0.5, "ms a run")],
        )
        for name, processes, ours in (
            ("http-latency", "one process", ONE_PROCESS),
            ("http-latency-two", "two processes", TWO_PROCESSES),
        )
    ),
    Row(
        name="durable-runs",
        title="Durable runs of five steps with side effects, 32 in flight",
        workload="runs",
        arguments={"in_flight": 32},
        ours=YUKTA,
        peers=[DBOS_ON_POSTGRES, DBOS_ON_SQLITE, LANGGRAPH, TEMPORAL],
        for_scale=[YUKTA_ON_POSTGRES],
        targets=[at_least(5, "runs/s")],
        is_unsteady=True,
    ),
    Row(
        name="durable-latency",
        title="Durable runs of five steps with side effects, one at a time",
        workload="runs",
        arguments={"in_flight": 1},
        ours=YUKTA,
        peers=[DBOS_ON_POSTGRES, DBOS_ON_SQLITE, LANGGRAPH],
        for_scale=[YUKTA_ON_POSTGRES],
        targets=[at_most(0.7, "ms a run")],
    ),
    Row(
        name="memory-runs",
        title="Runs of five mappers in memory, 32 in flight",
        workload="runs",
        arguments={"in_flight": 32},
        ours=attrs.evolve(YUKTA_IN_MEMORY, arguments={"store": "memory", "effects": False}),
        peers=[LANGGRAPH_IN_MEMORY],
        targets=[at_least(3, "runs/s")],
    ),
    Row(
        name="memory-stream",
        title="100,000 messages through five mappers, in memory",
        workload="stream",
        arguments={"count": 100_000},
        ours=YUKTA_IN_MEMORY,
        peers=[BYTEWAX],
        targets=[at_least(0.5, "messages/s")],
    ),
    Row(
        name="durable-stream",
        title="100,000 messages through five mappers, every result stored",
        workload="stream",
        arguments={"count": 100_000},
        ours=YUKTA,
        peers=[NODE_RED],
        for_scale=[YUKTA_ON_POSTGRES],
        targets=[at_least(10, "messages/s")],
    ),
    Row(
        name="fan-out",
        title="1,000 durable sleeps of 50 ms, 256 at once",
        workload="fan_out",
        arguments={"count": 1_000, "at_once": 256, "sleep": 0.05},
        ours=YUKTA,
        for_scale=[
            DBOS_ON_POSTGRES,
            DBOS_ON_SQLITE,
            LANGGRAPH,
            YUKTA_ON_POSTGRES,
            LANGGRAPH_IN_MEMORY,
        ],
        targets=[at_most(0.25, "seconds")],  # 1.25 times the floor, which is four sleeps in a row.
    ),
    Row(
        name="rest",
        title="REST starts that wait for five mappers, 32 connections",
        workload="rest",
        arguments={"connections": 32},
        ours=SERVER,
        peers=[Contender("Empty handler, same server", "bare", arguments={"is_tuned": True})],
        for_scale=[
            SERVER_ON_POSTGRES,
            Contender("Empty handler, stock Hypercorn", "bare", arguments={"is_tuned": False}),
            NODE_RED,
        ],
        targets=[at_least(0.45, "runs/s")],
        is_unsteady=True,
    ),
    Row(
        name="rest-batch",
        title="3,000 durable runs of five mappers, started over REST 1,000 at a time",
        workload="many_runs",
        arguments={"count": 3_000},
        ours=attrs.evolve(SERVER, name="Yukta over REST"),
        peers=[attrs.evolve(YUKTA, name="Yukta in process, 32 in flight")],
        targets=[at_least(0.8, "runs/s")],
        is_unsteady=True,
    ),
    *(
        Row(
            name=f"{kind.lower()}-calls",
            title=f"1,000 durable {kind} calls to a 50 ms mock, 256 at once",
            workload="calls",
            arguments={"to_model": kind == "model", "count": 1_000, "at_once": 256, "delay": 0.05},
            ours=YUKTA,
            peers=[Contender("A bare httpx2 script", "bare")],
            targets=[at_most(1.5, "seconds")],
        )
        for kind in ("HTTP", "model")
    ),
    Row(
        name="start-up",
        title="The first start, on an empty store",
        workload="start_up",
        arguments={},
        ours=SERVER,
        for_scale=[DBOS_ON_SQLITE, LANGGRAPH, NODE_RED, TEMPORAL],
        targets=[
            at_most(1, "seconds to ready"),
            at_most(100, "MB when idle"),
            at_most(0.15, "seconds for --help"),
        ],
    ),
    Row(
        name="parked",
        title="A million runs waiting for approval (2,000 started, then copied), against 100",
        workload="parked_runs",
        arguments={"count": 1_000_000, "started": 2_000},
        ours=SERVER,
        targets=[
            at_most(250, "MB"),
            at_most(0.5, "% of a core when idle"),
            at_most(2, "seconds to ready"),
            at_most(2, "seconds to stop"),
            at_most(2, "times as long for a page of approvals"),
            at_most(2, "times as long for an answer"),
            at_most(2, "times as long for a start"),
        ],
        time_limit=900,
        is_long=True,
    ),
    Row(
        name="keyed-queue",
        title="4,000 queued runs with distinct concurrency keys, against none",
        workload="keyed_queue",
        arguments={"count": 4_000, "slots": 8},
        ours=YUKTA,
        targets=[at_most(1.5, "times as long as with no keys")],
    ),
    Row(
        name="busy",
        title="REST calls, 50 of each kind a second, while a million messages stream",
        workload="calls_beside_stream",
        arguments={"count": 1_000_000, "calls_per_second": 50},
        ours=SERVER,
        targets=[
            at_most(50, "ms for a status, 99th percentile"),
            at_most(50, "ms for a start, 99th percentile"),
        ],
    ),
    Row(
        name="open-streams",
        title="REST starts beside 1,000 open event streams, each on a waiting run",
        workload="open_streams",
        arguments={"count": 1_000, "connections": 32},
        ours=SERVER,
        targets=[at_least(0.8, "of the rate with none open")],
    ),
    Row(
        name="more-messages",
        title="A durable stream of a million messages, against 100,000",
        workload="more_messages",
        arguments={"count": 1_000_000},
        ours=YUKTA,
        targets=[at_most(12, "times as long as a tenth"), at_most(1.2, "times the peak memory")],
    ),
    Row(
        name="more-nodes",
        title="Applying and running a line of 500 nodes, against 50",
        workload="more_nodes",
        arguments={"count": 500},
        ours=YUKTA,
        targets=[at_most(12, "times as long as a tenth")],
    ),
    Row(
        name="more-runs",
        title="100,000 stored runs, with reads set against 100 stored",
        workload="stored_runs",
        arguments={"count": 100_000},
        ours=SERVER,
        for_scale=[SERVER_ON_POSTGRES],
        targets=[
            at_most(12, "times as long to store as a tenth"),
            at_most(2, "times as long for a status"),
            at_most(2, "times as long for a page of history"),
        ],
        is_long=True,
    ),
]
