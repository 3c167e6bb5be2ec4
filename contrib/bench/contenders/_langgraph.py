"""LangGraph on threads, which is faster than its async API in every workload here.

Durable means its SQLite checkpointer, with each checkpoint written before the next step starts.
"""

import operator
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from ._processes import own_function, start_and_idle, stay_ready
from ._workload import STEPS, Figures, Job, Payload, bump, payload, runs_on_threads


class Counter(TypedDict):
    n: int
    name: str


class Scatter(TypedDict):
    count: int
    results: Annotated[list[Payload], operator.add]


def runs(durable: bool, in_flight: int) -> Figures:
    with _compiled(_chain(), durable) as invoke:
        return runs_on_threads(invoke, in_flight)


def fan_out(durable: bool, count: int, at_once: int, sleep: float) -> Figures:
    def nap(state: Counter) -> Payload:
        time.sleep(sleep)
        return {"results": [bump(dict(state))]}

    def scatter(state: Scatter) -> list[Send]:
        return [Send("nap", payload(n)) for n in range(state["count"])]

    builder = StateGraph(Scatter).add_node(nap).add_conditional_edges(START, scatter)
    with _compiled(builder, durable, max_concurrency=at_once) as invoke:
        for job in Job.warm_up_then_measured(count):
            figures = job.finish(invoke({"count": job.count})["results"], steps=1)
    return figures


def start_up(durable: bool) -> Figures:
    return start_and_idle(own_function("langgraph", "idle", durable=durable))


def idle(durable: bool) -> None:
    with _compiled(_chain(), durable):
        stay_ready()


def _chain() -> Any:
    steps: list[tuple[str, Any]] = [(f"step{number}", bump) for number in range(STEPS)]
    return StateGraph(Counter).add_sequence(steps).add_edge(START, "step0")


@contextmanager
def _compiled(builder: Any, durable: bool, **config: int) -> Iterator[Callable[[Payload], Payload]]:
    if not durable:
        graph = builder.compile()
        yield lambda start: graph.invoke(start, config)
        return
    with SqliteSaver.from_conn_string("checkpoints.sqlite") as saver:
        graph = builder.compile(checkpointer=saver)
        yield lambda start: graph.invoke(
            start, {**config, "configurable": {"thread_id": uuid.uuid4().hex}}, durability="sync"
        )
