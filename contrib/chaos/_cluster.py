"""The cluster run, and its reckoning."""

import random
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from contrib.postgres import postgres_server
from tests.support.http_mock import HttpMock
from tests.support.server import Server
from tests.support.workflows import SESSION
from yukta.model import JsonObject

from . import _limits as limits
from ._cluster_customers import PARK_AFTER, Buyer, FeedReader, Payer
from ._customers import Address, Customer, faults_of
from ._fleet import KEY, Fleet, Machines, Processes, wait_until
from ._network import DATABASE, MOCK, Network
from ._pooler import pooled
from ._report import Report
from ._shop import orders
from ._strikes import Strike, Striker

_BUYERS, _PAYERS = 5, 6
_LOGGED_ERROR = re.compile(r".*\nTraceback \(most recent call last\):\n(?: .*\n)*.*")


def strike_a_cluster(
    folder: Path, seconds: float, seed: int, lease: float, network: Network | None, pooler: bool
) -> Report:
    """With a `network`, in whose router this process must be, on PostgreSQL. Else on SQLite."""
    with (
        HttpMock(MOCK) if network else HttpMock() as mock,
        _open_fleet(folder, lease, network, pooler) as fleet,
    ):
        shop, session = limits.TimedShop(mock), orders(mock.url)
        session["workflows"] |= limits.more_workflows(mock.url)
        fleet.servers[0].apply(session)
        address = Address(KEY, timeout=lease, keeps_connections=False)
        address.open(*(server.url for server in fleet.servers))
        buyers = [Buyer(number, address, shop, fleet) for number in range(_BUYERS)]
        payers = [Payer(_BUYERS + number, address, shop) for number in range(_PAYERS)]
        customers: list[Customer] = [*buyers, *payers]
        reader, striker = FeedReader(address), Striker(fleet, address, lease, random.Random(seed))
        stalls = []
        for thread in (*customers, reader):
            thread.start()
        try:
            striker.strike_for(seconds)
            address.close()
        except TimeoutError as error:
            stalls.append(f"{error}, during the {striker.strikes[-1].name}")
            address.close()
        except BaseException:
            address.close(patience=0)
            raise
        finally:
            for customer in customers:
                customer.join()
        fleet.restore()
        runs, total = _final_state(fleet.servers[0])

    placed = [order for customer in customers for order in customer.orders]
    doubts = Counter(outcome for order in placed for outcome in order.outcomes.values())
    peak, peak_at = limits.most_at_once(
        shop.calls, {key for order in placed for _, key in order.outcomes}
    )
    transfers = sum(len(payer.orders) for payer in payers)
    faults = faults_of(customers)
    faults["stuck"] += stalls + [f"Run {_name(run)} never ended" for run in runs if _is_open(run)]
    faults["owned twice"] += [*shop.repeats(), *reader.doubled]
    faults["idempotency keys broken"] += _unknown_runs(runs, {r for o in placed for r in o.runs})
    faults |= {
        "execution.max-concurrent exceeded": [f"{peak} runs were active at {_clock(peak_at)}"]
        if peak > limits.MAX_CONCURRENT
        else [],
        "concurrency keys broken": [*limits.overlapping_transfers(shop.calls)],
        "counters wrong": [*limits.miscounts(shop.calls, transfers, total)],
        "ticks doubled or lost": [*limits.wrong_ticks(shop.calls)],
        "runs aborted with no server lost": [*needless_aborts(runs, striker.strikes)],
        "servers lost for no cause": striker.bystanders,
        "tracebacks logged": [error for log in fleet.logs for error in _LOGGED_ERROR.findall(log)],
    }
    figures = {
        **dict(sorted(Counter(strike.name for strike in striker.strikes).items())),
        "ms for the slowest shutdown": round(1000 * striker.longest_shutdown),
        "orders finished": sum(order.is_done for buyer in buyers for order in buyer.orders),
        "approvals answered while parked": sum(len(buyer.parked) for buyer in buyers),
        "transfers finished": sum(order.is_done for payer in payers for order in payer.orders),
        "ticks": len(limits.ticks_of(shop.calls)),
        "runs aborted": sum(run["status"] == "ABORTED" for run in runs),
        "calls in doubt": doubts.total(),
        "POSTs": shop.writes.total(),
        "most runs with calls in flight": peak,
        "ends of nodes and runs on the event feed": reader.ends,
    }
    least = dict.fromkeys(figures, 1.0) | {"most runs with calls in flight": limits.MAX_CONCURRENT}
    timeline = [f"{_clock(strike.began_at)} {strike.name}" for strike in striker.strikes]
    (folder / "run.log").write_text("\n".join([*timeline, *fleet.logs]))
    return Report(figures, faults, least)


def needless_aborts(runs: list[JsonObject], strikes: list[Strike]) -> Iterator[str]:
    for run in runs:
        if run["status"] == "ABORTED":
            ended = datetime.fromisoformat(run["endTime"]).timestamp()
            last = max((s for s in strikes if s.began_at <= ended), key=lambda s: s.began_at)
            if not last.may_abort:
                yield f"Run {_name(run)} ended at {_clock(ended)}, during the {last.name}"


@contextmanager
def _open_fleet(
    folder: Path, lease: float, network: Network | None, pooler: bool
) -> Iterator[Fleet]:
    flags = [
        f"--server.lease={lease}s",
        f"--execution.park-after={PARK_AFTER}s",
        f"--execution.max-concurrent={limits.MAX_CONCURRENT}",
    ]
    with ExitStack() as stack:
        fleet: Fleet
        if network is None:
            fleet = Processes(folder, flags)
        else:
            postgres = stack.enter_context(postgres_server(DATABASE))
            url = postgres.new_database()
            given = stack.enter_context(pooled(postgres, url)) if pooler else url
            fleet = Machines(folder, flags, network, postgres, (url, given))
        stack.callback(fleet.stop)
        fleet.restore()
        yield fleet


def _final_state(server: Server) -> tuple[list[JsonObject], int | None]:
    """Every run, once the last tick has had time to end, and the counter."""
    server.post(f"/api/sessions/{SESSION}/workflows/ticker/schedule/suspend")
    total = server.start_run(workflow="total")
    with suppress(TimeoutError):
        wait_until("all runs had ended", lambda: not any(map(_is_open, _all_runs(server))))
    events = server.client.get(f"/api/sessions/{SESSION}/executions/{total}/results").json()[
        "events"
    ]
    values = (event["payload"]["value"] for event in events if event["kind"] == "RESULT")
    return [*_all_runs(server)], next(values, None)


def _all_runs(server: Server) -> Iterator[JsonObject]:
    cursor: dict[str, str] = {}
    while True:
        page = server.client.get(f"/api/workflow/{SESSION}/history", params={"limit": 500} | cursor)
        yield from page.raise_for_status().json()["data"]
        if not (position := page.headers.get("x-next-cursor")):
            return
        cursor = {"cursor": position}


def _unknown_runs(runs: list[JsonObject], known: set[str]) -> list[str]:
    return [
        f"No customer was told of run {_name(run)}"
        for run in runs
        if run["workflowId"] in ("main", "transfer") and run["executionId"] not in known
    ]


def _is_open(run: JsonObject) -> bool:
    return run.get("endTime") is None


def _name(run: JsonObject) -> str:
    return f"{run['executionId']} ({run['workflowId']}, {run['status']})"


def _clock(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).time().isoformat("milliseconds")
