"""The workflow under test, and the service that it calls."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from urllib.parse import parse_qs

from tests.support.http_mock import Answer, HttpMock, Received
from tests.support.workflows import chain, each, graph, node, session
from yukta.model import Json, JsonObject

ITEMS = 3
CALLS_PER_ORDER = 2 * ITEMS + 1
_LATENCY = 0.01
_DECLINED_ITEM = "1"  # Its first charge is answered with 503, so every order has a retry.


def orders(url: Callable[[str], str]) -> JsonObject:
    """Each item is priced (GET) and charged (POST); then an approval, and a child run ships."""

    def call(name: str, method: str, item: str, **more: object) -> JsonObject:
        address = url(f"/{name}?order=${{start.order}}&item={item}")
        return node(name, "HTTP_REQUEST", url=address, method=method, concurrency=2, **more)

    nodes = [
        node("in", "API_TRIGGER"),
        each(),
        call("price", "GET", "${payload}"),
        call("charge", "POST", "${payload}", engine={"retry": {"backoffMs": 20}}),
        node("join", "AGGREGATE", size=100),
        node("approve", "WAIT_FOR_SIGNAL", signal="go"),
        node(
            "child",
            "SUB_WORKFLOW",
            workflowId="shipping",
            payload={"order": "${start.order}", "lines": "${payload.items}"},
        ),
        node("out", "CONSOLE_TERMINAL"),
    ]
    edges = ["in each", "each price", "each charge", "price join", "charge join"]
    edges += ["join approve", "approve child", "child out"]
    ship = call("ship", "POST", "all", body="${payload.lines}")
    return session(graph(nodes, *edges), shipping=chain(ship))


def is_right(order: str, results: list[JsonObject]) -> bool:
    """Whether there is one result, which shipped each item once for its price and its charge."""
    lines = [f"/{step} {order} {item}" for step in ("charge", "price") for item in range(ITEMS)]
    return [[shipped["body"] for shipped in result["results"]] for result in results] == [[lines]]


class Shop:
    """Counts calls by `Idempotency-Key`, and never uses the key to excuse a repeat."""

    def __init__(self, mock: HttpMock) -> None:
        self.arrivals = threading.Semaphore(0)
        self.reads = Counter[str]()
        self.writes = Counter[str]()  # Those that it carried out.
        self.keys = defaultdict[str, set[str]](set)  # By what was asked.
        self.refusals = 0
        self._receipts: dict[str, Json] = {}  # What each call that it carried out was answered.
        self._lock = threading.Lock()
        self._mock = mock
        for path in ("/price", "/charge", "/ship"):
            mock.on(path, self._answer)

    def catch_up(self) -> None:
        """Carry out what a server that has ended left in the sockets."""
        self._mock.drain()

    def settlement(self, key: str) -> JsonObject:
        """What a person who looks this call up in the shop's books tells the server."""
        with self._lock:
            if key not in self._receipts:
                return {"outcome": "fail"}
            reply = {"status": 200, "success": True, "headers": {}, "body": self._receipts[key]}
        return {"outcome": "done", "result": reply}

    def repeats(self) -> Iterator[str]:
        """Each POST that was carried out twice. The same thing under a new key is a repeat too."""
        for key, times in self.writes.items():
            if times > 1:
                yield f"Call {key} was made {times} times"
        for target, keys in self.keys.items():
            if len(keys) > 1:
                yield f"{target} was called under {len(keys)} keys"

    def _answer(self, request: Received) -> Answer:
        if len(request.body) < int(request.headers.get("Content-Length", 0)):
            return Answer(hang_up=True)  # Its sender was killed halfway through.
        key, query = request.headers["Idempotency-Key"], parse_qs(request.target.partition("?")[2])
        [order], [item] = query["order"], query["item"]
        body: Json = f"{request.path} {order} {item}"
        if request.path == "/ship":
            body = sorted(line["body"] for line in request.json)
        with self._lock:
            is_new = request.target not in self.keys
            self.keys[request.target].add(key)
            if is_new and (request.path, item) == ("/charge", _DECLINED_ITEM):
                self.refusals += 1
                return Answer(503)
            (self.reads if request.method == "GET" else self.writes)[key] += 1
            self._receipts[key] = body
        self.arrivals.release()
        time.sleep(_LATENCY)
        return Answer(body=body)
