"""The workflows that a cluster adds to the shop's, and what the shop can tell of its limits."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import parse_qsl

from tests.support.http_mock import Answer, HttpMock, Received
from tests.support.workflows import chain, line, node
from yukta.model import JsonObject

from ._shop import Shop

MAX_CONCURRENT = 4
ACCOUNTS = 4
_LATENCIES = {"/enter": 0.15, "/leave": 0.15}  # Long enough for calls to overlap.
_USUAL_LATENCY = 0.03


def more_workflows(url: Callable[[str], str]) -> JsonObject:
    """`transfer` counts in the store between two calls, one run at a time for each account."""

    def call(name: str, method: str, query: str) -> JsonObject:
        return node(name, "HTTP_REQUEST", url=url(f"/{name}?{query}"), method=method)

    which = "order=${start.order}&item=${start.account}"
    return {
        "transfer": chain(
            call("enter", "POST", which),
            node("count", "KV_STORE", op="incr", key="transfers"),
            call("leave", "POST", which + "&count=${payload.value}"),
            concurrency={"key": "payload.account", "limit": 1},
        ),
        "total": chain(node("count", "KV_STORE", op="get", key="transfers")),
        "ticker": line(
            node("in", "SCHEDULE_TRIGGER", runPerTick=True, cron="* * * * * *"),
            call("tick", "GET", "order=${payload.tick}&item=${payload.firedAt}"),
            node("out", "CONSOLE_TERMINAL"),
        ),
    }


class Call(NamedTuple):
    """From its arrival to just before its answer, so its run was active all that time."""

    began: float
    ended: float
    path: str
    query: dict[str, str]
    key: str


class TimedShop(Shop):
    def __init__(self, mock: HttpMock) -> None:
        super().__init__(mock)
        self.calls: list[Call] = []
        for path in ("/enter", "/leave", "/tick"):
            mock.on(path, self._answer)

    def _answer(self, request: Received) -> Answer:
        began, answer = time.time(), super()._answer(request)
        if not answer.hang_up:
            time.sleep(_LATENCIES.get(request.path, _USUAL_LATENCY))
            query, key = dict(parse_qsl(request.target.partition("?")[2])), "Idempotency-Key"
            self.calls.append(Call(began, time.time(), request.path, query, request.headers[key]))
        return answer


def most_at_once(calls: list[Call], in_doubt: Collection[str]) -> tuple[int, float]:
    """The most runs that had calls in flight together, and when.

    A server that has lost its runs may still have calls out. Those are in doubt or, if they only
    read, are made again, and neither kind is counted.
    """
    times_read = Counter(call.key for call in calls if call.path in ("/price", "/tick"))
    changes = [
        (moment, change, call.query["order"])
        for call in calls
        if call.key not in in_doubt and times_read[call.key] < 2
        for moment, change in ((call.began, 1), (call.ended, -1))
    ]
    in_flight, peak = Counter[str](), (0, 0.0)
    for moment, change, order in sorted(changes):
        in_flight = +(in_flight + Counter({order: change}))
        peak = max(peak, (len(in_flight), moment))
    return peak


def overlapping_transfers(calls: list[Call]) -> Iterator[str]:
    """A transfer holds its account from its first call to its last, even while it is aborted."""
    transfers = defaultdict[tuple[str, str], list[Call]](list)
    for call in calls:
        if call.path in ("/enter", "/leave"):
            transfers[call.query["item"], call.query["order"]].append(call)
    spans = sorted(
        (account, min(call.began for call in own), max(call.ended for call in own), order)
        for (account, order), own in transfers.items()
    )
    for (account, _, ended, first), (other, began, _, second) in pairwise(spans):
        if account == other and began < ended:
            yield f"The transfers {first} and {second} were both in account {account}"


def miscounts(calls: list[Call], transfers: int, total: int | None) -> Iterator[str]:
    counts = sorted(int(call.query["count"]) for call in calls if call.path == "/leave")
    if counts != [*range(1, transfers + 1)] or total != transfers:
        twice = [count for count, times in Counter(counts).items() if times > 1]
        yield f"{transfers} transfers left the counter at {total}, and were given {twice} twice"


def ticks_of(calls: list[Call]) -> set[tuple[int, str, str]]:
    """The number, the second and the call key of each run of the ticker."""
    return {
        (int(call.query["order"]), call.query["item"][: len("2000-01-01T00:00:00")], call.key)
        for call in calls
        if call.path == "/tick"
    }


def wrong_ticks(calls: list[Call]) -> Iterator[str]:
    for earlier, later in pairwise(sorted(ticks_of(calls))):
        if later[0] != earlier[0] + 1 or later[1] <= earlier[1]:
            yield f"Tick {earlier[0]} at {earlier[1]} was followed by {later[0]} at {later[1]}"
