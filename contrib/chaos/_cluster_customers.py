"""Callers of a cluster, who send each request to any server."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from tests.support.server import events_in
from yukta.model import JsonObject

from ._customers import Address, Customer, Fault, Order
from ._fleet import Fleet
from ._limits import ACCOUNTS
from ._shop import Shop

PARK_AFTER = 0.5
_UNFINISHED = ("PENDING", "QUEUED", "RUNNING")


class _ClusterCustomer(Customer):
    poll = 0.1

    def _start(self, order: Order) -> str:
        """Twice at once, so that two servers race for the idempotency key."""
        with ThreadPoolExecutor() as threads:
            first, second = threads.map(super()._start, [order, order])
        if first != second:
            raise Fault("idempotency keys broken", f"One key started {first} and {second}")
        return first


class Buyer(_ClusterCustomer):
    """Leaves every other approval until it should be parked."""

    def __init__(self, number: int, address: Address, shop: Shop, fleet: Fleet) -> None:
        super().__init__(number, address, shop)
        self.parked: set[str] = set()  # The orders that were, just before their approval.
        self._fleet = fleet

    def _approve(self, order: Order) -> None:
        if len(self.orders) % 2 and not order.is_approved and order.name not in self.parked:
            time.sleep(4 * PARK_AFTER)
            if self._fleet.is_parked(order.runs[-1]):
                self.parked.add(order.name)
        super()._approve(order)


class Payer(_ClusterCustomer):
    """Makes transfers in accounts that it shares with the others."""

    workflow = "transfer"

    def _payload(self, order: Order) -> JsonObject:
        return {"order": order.name, "account": f"a{random.Random(order.name).randrange(ACCOUNTS)}"}

    def _is_right(self, order: Order, results: list[JsonObject]) -> bool:
        receipt = f"/leave {order.name} {self._payload(order)['account']}"
        return [result["body"] for result in results] == [receipt]

    def _settlement(self, key: str) -> JsonObject:
        """A failed run would let go of its account halfway."""
        settlement = super()._settlement(key)
        return {"outcome": "repeat"} if settlement["outcome"] == "fail" else settlement


class FeedReader(threading.Thread):
    """Follows the event feed of one server after another. Two owners would each end a run."""

    def __init__(self, address: Address) -> None:
        super().__init__(daemon=True)
        self.ends = 0
        self.doubled: list[str] = []
        self._address = address

    def run(self) -> None:
        with self._address.new_client() as client:
            while self._address.closes_at is None:
                url = f"{random.choice(self._address.urls)}/api/events/stream"
                with suppress(httpx.TransportError), client.stream("GET", url) as response:
                    self._follow(response)
                time.sleep(0.1)

    def _follow(self, response: httpx.Response) -> None:
        seen = Counter[tuple[str, str | None]]()
        for item in (sent.data for sent in events_in(response)):
            event = item.get("event")
            if self._address.closes_at is not None:
                return
            if item["type"].endswith("StatusChanged") and event["status"] not in _UNFINISHED:
                run, node = what = event["executionId"], event.get("nodeId")
                self.ends += 1
                seen[what] += 1
                if seen[what] > 1:
                    self.doubled.append(f"Run {run} told twice of the end of {node or 'itself'}")
