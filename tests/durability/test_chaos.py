import socket

import pytest

from contrib.chaos import Report, wreak_havoc
from contrib.chaos._shop import Shop
from tests.support.http_mock import HttpMock


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_few_real_signals_under_load_break_no_promise(tmp_path, request, store):
    postgres = request.getfixturevalue("postgres") if store == "postgres" else None
    report = wreak_havoc(tmp_path, kills=3, seed=1, clients=8, postgres=postgres)
    assert not report.failures, report
    assert report.figures["SIGTERM under load"] == report.figures["SIGINT under load"] == 1


def test_a_chaos_run_in_which_little_happened_does_not_pass():
    idle = {
        "SIGKILL under load": 8,
        "runs finished": 100,
        "runs interrupted": 8,
        "calls in doubt": 0,
    }
    assert Report(idle, {}).failures == ["Too few calls in doubt to mean anything: 0"]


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
