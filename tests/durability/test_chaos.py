import pytest

from contrib.chaos import Report, wreak_havoc


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_few_real_kills_under_load_break_no_promise(tmp_path, request, store):
    postgres = request.getfixturevalue("postgres") if store == "postgres" else None
    report = wreak_havoc(tmp_path, kills=3, seed=1, clients=8, postgres=postgres)
    assert not report.failures, report


def test_a_chaos_run_in_which_little_happened_does_not_pass():
    idle = {"kills under load": 8, "runs finished": 100, "runs interrupted": 8, "calls in doubt": 0}
    assert Report(idle, {}).failures == ["Too few calls in doubt to mean anything: 0"]
