"""What is measured, on whom, and what Yukta must reach."""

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

    @property
    def contenders(self) -> list[Contender]:
        return [self.ours, *self.peers, *self.for_scale]


_LANGGRAPH = Environment(pypi=("langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.2.0"))
_DBOS = Environment(pypi=("dbos==3.9.0",))
_TEMPORAL = Environment(
    pypi=("temporalio==1.38.0",), programs=(Program("temporal", "temporalio-cli=1.7.0"),)
)
_NODE_RED = Environment(
    npm=("node-red@5.0.7",), programs=(Program("node", "nodejs=22.22.3", oldest_major=22),)
)

YUKTA = Contender("Yukta on SQLite", "yukta", arguments={"durable": True})
YUKTA_IN_MEMORY = Contender("Yukta in memory", "yukta", arguments={"durable": False})
LANGGRAPH = Contender("LangGraph on SQLite", "langgraph", _LANGGRAPH, {"durable": True})
LANGGRAPH_IN_MEMORY = Contender("LangGraph in memory", "langgraph", _LANGGRAPH, {"durable": False})
DBOS_ON_POSTGRES = Contender("DBOS on PostgreSQL", "dbos", _DBOS, {"database": "postgres"})
DBOS_ON_SQLITE = Contender("DBOS on SQLite", "dbos", _DBOS, {"database": "sqlite"})
TEMPORAL = Contender("Temporal dev server", "temporal", _TEMPORAL)
BYTEWAX = Contender("Bytewax", "bytewax", Environment(pypi=("bytewax==0.21.1",)))
NODE_RED = Contender("Node-RED (not durable)", "node_red", _NODE_RED)

ROWS = [
    Row(
        name="durable-runs",
        title="Durable runs of five steps with side effects, 32 in flight",
        workload="runs",
        arguments={"in_flight": 32},
        ours=YUKTA,
        peers=[DBOS_ON_POSTGRES, DBOS_ON_SQLITE, LANGGRAPH, TEMPORAL],
        targets=[at_least(5, "runs/s")],
    ),
    Row(
        name="durable-latency",
        title="Durable runs of five steps with side effects, one at a time",
        workload="runs",
        arguments={"in_flight": 1},
        ours=YUKTA,
        peers=[DBOS_ON_POSTGRES, DBOS_ON_SQLITE, LANGGRAPH],
        targets=[at_most(0.7, "ms a run")],
    ),
    Row(
        name="memory-runs",
        title="Runs of five mappers in memory, 32 in flight",
        workload="runs",
        arguments={"in_flight": 32},
        ours=YUKTA_IN_MEMORY,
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
        targets=[at_least(10, "messages/s")],
    ),
    Row(
        name="fan-out",
        title="1,000 durable sleeps of 50 ms, 256 at once",
        workload="fan_out",
        arguments={"count": 1_000, "at_once": 256, "sleep": 0.05},
        ours=YUKTA,
        peers=[DBOS_ON_POSTGRES, DBOS_ON_SQLITE, LANGGRAPH],
        for_scale=[LANGGRAPH_IN_MEMORY],
        targets=[at_most(0.35, "seconds")],
    ),
    Row(
        name="waiting",
        title="10,000 runs waiting for approval",
        workload="waiting",
        arguments={"count": 10_000},
        ours=YUKTA,
        targets=[
            at_most(50, "KB a run"),
            at_most(0.5, "% of a core when idle"),
            at_most(10, "seconds to be back"),
        ],
    ),
    Row(
        name="busy-starts",
        title="Durable starts beside a busy stream of a million messages",
        workload="starts_beside_stream",
        arguments={"count": 1_000_000, "starts_per_second": 100},
        ours=YUKTA,
        targets=[at_most(50, "ms at the 99th percentile")],
    ),
]
