"""Callers who start runs over REST and see each to its end, whatever becomes of the server."""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count

import httpx

from tests.support.workflows import SESSION
from yukta.model import Json, JsonObject

from ._shop import ITEMS, Shop, is_right

_POLL = 0.03
_PATIENCE = 60.0  # For one order, once the server is left in peace.
_TRY_LATER = (httpx.codes.SERVICE_UNAVAILABLE, httpx.codes.TOO_MANY_REQUESTS)


class Fault(Exception):
    """A broken promise: its kind, and the details."""


class Address:
    """Where the server listens. Nobody calls while it is down, when the port is not its own."""

    def __init__(self) -> None:
        self.url = ""
        self.boots = 0
        self.is_up = threading.Event()
        self.closes_at: float | None = None  # Once set, no new orders; open ones end by then.

    def open(self, url: str) -> None:
        self.url, self.boots = url, self.boots + 1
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

    def __init__(self, number: int, address: Address, shop: Shop) -> None:
        super().__init__(name=f"c{number}", daemon=True)
        self.orders: list[Order] = []
        self.faults = defaultdict[str, list[str]](list)
        self._address, self._shop = address, shop
        self._client = httpx.Client(trust_env=False, timeout=30)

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

    def _see_through(self, order: Order) -> None:
        payload = {"order": order.name, "items": [*range(ITEMS)]}
        body = {"sessionId": SESSION, "workflowId": "main", "payload": payload}
        started = self._ask(
            "POST", "workflow/start", json=body, headers={"Idempotency-Key": order.name}
        )
        order.runs.append(started["executionId"])
        boots = self._address.boots
        while not self._attend(order, self._ask("GET", f"executions/{order.runs[-1]}")):
            time.sleep(_POLL)
        order.was_interrupted = self._address.boots > boots
        events = self._ask("GET", f"sessions/{SESSION}/executions/{order.runs[-1]}/results")[
            "events"
        ]
        results = [event["payload"] for event in events if event["kind"] == "RESULT"]
        if not is_right(order.name, results):
            raise Fault("wrong", results)
        order.is_done = True

    def _attend(self, order: Order, snapshot: JsonObject) -> bool:
        """Do what the run needs of a person, and say whether it has succeeded."""
        run, status = order.runs[-1], snapshot["status"]
        if status == "FAILURE" or (status == "ABORTED" and snapshot["inDoubt"]):
            self._repair(order, snapshot)
        elif status not in ("RUNNING", "SUCCESS"):
            raise Fault("wrong", f"{status}: {snapshot.get('error')}")
        elif any(t["nodeId"] == "approve" and t["status"] == "RUNNING" for t in snapshot["tasks"]):
            signal = {"name": "go", "decision": "approve"}
            if self._ask("POST", f"executions/{run}/nodes/approve/signal", json=signal):
                if order.is_approved:
                    raise Fault("lost", "An approval that was acknowledged was asked for again")
                order.is_approved = True
        return bool(status == "SUCCESS")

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
        doubts = {key: self._shop.settlement(key) for key in keys}
        order.outcomes |= {(run, key): doubts[key]["outcome"] for key in keys}
        command = "retry" if has_failed or len(order.runs) % 2 == 0 else "recover"
        if repaired := self._ask("POST", f"executions/{run}/{command}", json={"doubts": doubts}):
            order.runs.append(repaired["executionId"])

    def _ask(self, method: str, path: str, **arguments: Json) -> Json:
        """Until there is an answer. 409 gives `None`: an earlier try may have got through."""
        address = self._address
        while address.closes_at is None or time.monotonic() < address.closes_at:
            if not address.is_up.wait(_POLL):
                continue
            try:
                response = self._client.request(method, f"{address.url}/api/{path}", **arguments)
            except httpx.TransportError:
                continue
            if response.is_success:
                body = response.json()
                return body.get("data", body)
            if response.status_code == httpx.codes.CONFLICT:
                return None
            if response.status_code not in _TRY_LATER:
                is_lost = response.status_code == httpx.codes.NOT_FOUND
                raise Fault("lost" if is_lost else "wrong", response.text)
            time.sleep(_POLL)
        raise Fault("stuck", f"Still at {method} {path}")
