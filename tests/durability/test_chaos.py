import socket

import pytest

from contrib.chaos import Report, wreak_havoc
from contrib.chaos import _limits as limits
from contrib.chaos._cluster import needless_aborts
from contrib.chaos._shop import Shop
from contrib.chaos._strikes import Strike
from tests.support.http_mock import HttpMock


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_few_real_signals_under_load_break_no_promise(tmp_path, request, store):
    postgres = request.getfixturevalue("postgres") if store == "postgres" else None
    report = wreak_havoc(tmp_path, kills=3, seed=1, clients=8, postgres=postgres)
    assert not report.failures, report
    assert report.figures["SIGTERM under load"] == report.figures["SIGINT under load"] == 1


def test_a_chaos_run_in_which_little_happened_does_not_pass():
    idle = Report({"runs finished": 100, "calls in doubt": 0}, {}, {"calls in doubt": 2})
    assert idle.failures == ["Too few calls in doubt to mean anything: 0"]


def test_the_shop_knows_of_calls_whose_sender_is_gone_and_of_each_repeat():
    request = "POST /charge?order=o&item={} HTTP/1.1\r\nIdempotency-Key: {}\r\n\r\n"
    with HttpMock() as mock:
        shop = Shop(mock)
        for item, key in [(0, "twice"), (0, "twice"), (1, "refused"), (2, "once")]:
            with socket.create_connection(("127.0.0.1", mock.port)) as sender:
                sender.sendall(request.format(item, key).encode())
        shop.catch_up()
        outcomes = [shop.settlement(key)["outcome"] for key in ("once", "refused", "unsent")]
    assert outcomes == ["done", "fail", "fail"]
    assert [*shop.repeats()] == ["Call twice was made 2 times"]


def call(began, ended, path, order, item="a0", key=None, **more):
    query = {"order": order, "item": item, **more}
    return limits.Call(began, ended, path, query, key or f"{path} {order} {item}")


def test_runs_at_once_are_counted_without_the_calls_of_a_server_that_lost_them():
    calls = [call(0, 9, "/charge", "one", item) for item in "12"]
    calls += [call(1, 3, "/enter", "two"), call(4, 5, "/enter", "three")]
    calls += [call(2, 6, "/enter", "fenced", key="doubt"), *[call(2, 6, "/price", "again")] * 2]
    assert limits.most_at_once(calls, {"doubt"})[0] == 2
    assert limits.most_at_once(calls, set())[0] == 3


def test_the_cluster_run_notices_a_broken_key_counter_or_tick_and_a_needless_abort():
    first = [call(0, 1, "/enter", "one"), call(4, 5, "/leave", "one", count="1")]
    for began, count, faults in ((6, "2", 0), (2, "1", 1)):
        calls = [*first, call(began, began + 1, "/leave", "two", count=count)]
        assert len([*limits.overlapping_transfers(calls)]) == faults
        assert len([*limits.miscounts(calls, transfers=2, total=2)]) == faults

    tick = call(0, 1, "/tick", "1", "2030-01-01T00:00:01.001Z")
    for number, second, faults in (("2", 2, 0), ("1", 2, 1), ("2", 1, 1), ("3", 3, 1)):
        other = call(0, 1, "/tick", number, f"2030-01-01T00:00:0{second}.900Z")
        assert len([*limits.wrong_ticks([tick, tick, other])]) == faults

    strikes = [Strike("kills", 0, may_abort=True), Strike("rolling restarts", 10, may_abort=False)]
    aborted = {"executionId": "e", "workflowId": "main", "status": "ABORTED"}
    runs = [aborted | {"endTime": f"1970-01-01T00:00:{second}Z"} for second in ("05", "15")]
    [fault] = needless_aborts(runs, strikes)
    assert fault.endswith("00:00:15.000, during the rolling restarts")
