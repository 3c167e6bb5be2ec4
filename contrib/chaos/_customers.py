"""Callers who start runs over REST and see each to its end, whatever becomes of the server."""

import random
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

import httpx

from tests.support.workflows import SESSION
from yukta.model import Json, JsonObject

from ._shop import ITEMS, Shop, is_right

_PATIENCE = 60.0  # For one order, once the server is left in peace.
_TRY_LATER = (httpx.codes.SERVICE_UNAVAILABLE, httpx.codes.TOO_MANY_REQUESTS)


class Fault(Exception):
    """A broken promise: its kind, and the details."""


class Address:
    """Where the servers listen. Nobody calls a lone one while it is down, and has no port."""

    def __init__(
        self, key: str | None = None, timeout: float = 30, keeps_connections: bool = True
    ) -> None:
        self.urls: Sequence[str] = ()
        self.boots = 0
        self.is_up = threading.Event()
        self.closes_at: float | None = None  # Once set, no new orders; open ones end by then.
        self.may_settle = threading.Event()  # Clear while a call in doubt may be yet to arrive.
        self.may_settle.set()
        self._timeout = timeout
        self._headers = {"authorization": f"Bearer {key}"} if key else {}
        if not keeps_connections:  # So that requests reach each of the processes behind a port.
            self._headers["connection"] = "close"

    def new_client(self) -> httpx.Client:
        return httpx.Client(trust_env=False, timeout=self._timeout, headers=self._headers)

    def open(self, *urls: str) -> None:
        self.urls, self.boots = urls, self.boots + 1
        self.is_up.set()

    def close(self, patience: float = _PATIENCE) -> None:
        self.closes_at = time.monotonic() + patience


@dataclass
class Order:
    name: str
    runs: list[str] = field(default_factory=list)  # The first, then one for each repair.
    outcomes: dict[tuple[str, str], str] = field(default_factory=dict)  # By run and call key.
    failures: set[str] = field(default_factory=set)  # The runs that ended FAILURE.
    is_approved: bool = False
    is_done: bool = False
    was_interrupted: bool = False


class Customer(threading.Thread):
    """Places one order after another."""

    workflow = "main"
    poll = 0.03

    def __init__(self, number: int, address: Address, shop: Shop) -> None:
        super().__init__(name=f"c{number}", daemon=True)
        self.orders: list[Order] = []
        self.faults = defaultdict[str, list[str]](list)
        self._address, self._shop = address, shop
        self._client = address.new_client()

    def run(self) -> None:
        with self._client:
            for number in count():
                if self._address.closes_at is not None:
                    return
                self.orders.append(order := Order(f"{self.name}-{number}"))
                try:
                    self._see_through(order)
                except Fault as fault:
                    kind, details = fault.args
                    self.faults[kind].append(f"Order {order.name}, runs {order.runs}: {details}")

    def _payload(self, order: Order) -> JsonObject:
        return {"order": order.name, "items": [*range(ITEMS)]}

    def _is_right(self, order: Order, results: list[JsonObject]) -> bool:
        return is_right(order.name, results)

    def _settlement(self, key: str) -> JsonObject:
        return self._shop.settlement(key)

    def _start(self, order: Order) -> str:
        body = {"sessionId": SESSION, "workflowId": self.workflow, "payload": self._payload(order)}
        headers = {"Idempotency-Key": order.name}
        return str(self._ask("POST", "workflow/start", json=body, headers=headers)["executionId"])

    def _see_through(self, order: Order) -> None:
        order.runs.append(self._start(order))
        boots = self._address.boots
        while not self._attend(order, self._ask("GET", f"executions/{order.runs[-1]}")):
            time.sleep(self.poll)
        order.was_interrupted = self._address.boots > boots
        events = self._ask("GET", f"sessions/{SESSION}/executions/{order.runs[-1]}/results")[
            "events"
        ]
        results = [event["payload"] for event in events if event["kind"] == "RESULT"]
        if not self._is_right(order, results):
            raise Fault("wrong", results)
        if [event["kind"] for event in events] != ["RESULT", "NODE_END", "EXECUTION_END"]:
            raise Fault("wrong", events)
        order.is_done = True

    def _attend(self, order: Order, snapshot: JsonObject) -> bool:
        """Do what the run needs of a person, and say whether it has succeeded."""
        status = snapshot["status"]
        if status == "FAILURE" or (status == "ABORTED" and snapshot["inDoubt"]):
            self._repair(order, snapshot)
        elif status not in ("QUEUED", "RUNNING", "SUCCESS"):
            raise Fault("wrong", f"{status}: {snapshot.get('error')}")
        elif any(t["nodeId"] == "approve" and t["status"] == "RUNNING" for t in snapshot["tasks"]):
            self._approve(order)
        return bool(status == "SUCCESS")

    def _approve(self, order: Order) -> None:
        signal = {"name": "go", "decision": "approve"}
        if self._ask("POST", f"executions/{order.runs[-1]}/nodes/approve/signal", json=signal):
            if order.is_approved:
                raise Fault("lost", "An approval that was acknowledged was asked for again")
            order.is_approved = True

    def _repair(self, order: Order, snapshot: JsonObject) -> None:
        """Go on in a new run, and settle each call in doubt by asking the shop."""
        if successor := snapshot.get("continuedBy"):  # The answer to an earlier try was lost.
            order.runs.append(successor)
            return
        run, has_failed = order.runs[-1], snapshot["status"] == "FAILURE"
        if has_failed:
            order.failures.add(run)
            if len(order.failures) > [*order.outcomes.values()].count("fail"):
                raise Fault("wrong", f"FAILURE that no settlement explains: {snapshot['error']}")
        keys = [doubt["callKey"] for doubt in snapshot["inDoubt"]]
        self._address.may_settle.wait()
        doubts = {key: self._settlement(key) for key in keys}
        order.outcomes |= {(run, key): doubts[key]["outcome"] for key in keys}
        command = "retry" if has_failed or len(order.runs) % 2 == 0 else "recover"
        if repaired := self._ask("POST", f"executions/{run}/{command}", json={"doubts": doubts}):
            order.runs.append(repaired["executionId"])

    def _ask(self, method: str, path: str, **arguments: Json) -> Json:
        """Until there is an answer. 409 gives `None`: an earlier try may have got through."""
        address = self._address
        while address.closes_at is None or time.monotonic() < address.closes_at:
            if not address.is_up.wait(self.poll):
                continue
            url = f"{random.choice(address.urls)}/api/{path}"
            try:
                response = self._client.request(method, url, **arguments)
            except httpx.TransportError:
                continue
            if response.is_success:
                body = response.json()
                return body.get("data", body)
            if response.status_code == httpx.codes.CONFLICT:
                return None
            if response.status_code not in _TRY_LATER:
                is_lost = response.status_code == httpx.codes.NOT_FOUND
                raise Fault("lost" if is_lost else "wrong", f"{method} {path}: {response.text}")
            time.sleep(self.poll)
        raise Fault("stuck", f"Still at {method} {path}")


def faults_of(customers: Sequence[Customer]) -> defaultdict[str, list[str]]:
    """By kind. Every order is either done or accounted for here."""
    faults = defaultdict[str, list[str]](list, lost=[], stuck=[], wrong=[])
    for customer in customers:
        for kind, found in customer.faults.items():
            faults[kind] += found
    undone = sum(not order.is_done for customer in customers for order in customer.orders)
    if unaccounted := undone - sum(map(len, faults.values())):
        faults["wrong"].append(f"{unaccounted} orders got an answer that made no sense")
    return faults
