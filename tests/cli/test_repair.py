"""Repairing runs from the command line, with each call counted at the other side."""

import json
import re
import signal
import subprocess

import pytest

from tests.support.charges import ITEMS, LOST, REFUSED, charges, charging, second_charge_is
from tests.support.command_line import YUKTA, Terminal
from tests.support.http_mock import Answer, HttpMock
from tests.support.server import Server
from tests.support.workflows import chain, node, session

EXECUTIONS = ("workflow", "executions")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def mock():
    with HttpMock() as mock:
        yield mock


@pytest.fixture
def failed(server, mock, monkeypatch):
    monkeypatch.setenv("YUKTA_SERVER_URL", server.url)

    def run(answer=REFUSED):
        second_charge_is(mock, answer)
        server.apply(session(charging(mock)))
        return server.wait_for(server.start_run(ITEMS))["executionId"]

    return run


def advised(text):
    return re.search(r"(?:To go on|continued): yukta ([^(\n]+)", text)[1].split()


def test_the_advice_after_a_failure_is_a_command_that_repairs_it(yukta, server, mock, failed):
    status = ("workflow", "status", "test", failed())
    newer = yukta(*advised(yukta(*status, "--watch").err)).rows[0][-1]
    assert server.wait_for(newer)["status"] == "SUCCESS"
    assert charges(mock) == [[1], [2, 2], [3]]
    assert advised(yukta(*status).err) == ["workflow", "status", "test", newer]


@pytest.mark.parametrize(
    ("options", "result"),
    [
        ("--doubts done", {"n": 2}),
        ("--doubt KEY=done", {"n": 2}),
        ('--doubts fail --result KEY={"a":"b=c"}', {"a": "b=c"}),
    ],
)
def test_a_doubt_is_shown_and_settled(yukta, server, mock, failed, options, result):
    shown = yukta("workflow", "status", "test", run := failed(LOST)).out
    assert f'target:  POST {mock.url("/charge")}\n  payload: {{"n":2}}' in shown
    key = re.search(r"The call (\S+)", shown)[1]
    newer = yukta(*EXECUTIONS, "retry", run, *options.replace("KEY", key).split()).rows[0][-1]
    assert server.results(newer)[-2] == result
    assert charges(mock) == [[1], [2], [3]]


@pytest.mark.parametrize(
    "options", ["--doubt k", "--doubt k=maybe", "--result k={", "--doubt k=done --doubt k=fail"]
)
def test_a_malformed_settlement_names_its_option(yukta, options):
    refused = yukta(*EXECUTIONS, "retry", "run", *options.split())
    assert refused.code == 2
    assert f"Invalid value for {options.split()[0]}" in refused.err


def test_a_script_is_told_what_a_restart_repeats_and_is_not_asked(yukta, server, mock, failed):
    restart = (*EXECUTIONS, "restart", failed(), "-o", "json")
    assert yukta(*restart, "--dry-run").json["calls"] == {"kept": 0, "repeated": 1, "inDoubt": 0}
    restarted = yukta(*restart)
    assert "repeats 1 call that succeeded" in restarted.err
    server.wait_for(restarted.json["executionId"])
    assert charges(mock) == [[1], [2], [1], [2], [3]]


@pytest.mark.parametrize(("answer", "code"), [("n", 1), ("y", 0), (None, 0)])
def test_a_person_is_asked_before_a_restart_repeats_calls(server, failed, answer, code):
    run = failed()
    with Terminal(*EXECUTIONS, "restart", run, *([] if answer else ["--yes"])) as terminal:
        terminal.expect("repeats 1 call")
        if answer:
            terminal.expect(r"Restart it\?")
            terminal.type(f"{answer}\n")
        assert terminal.finish() == code
    assert ("continuedBy" in server.get(f"/api/executions/{run}")) == (code == 0)


def test_a_dismissed_run_leaves_the_unresolved_lists(yukta, failed):
    run = failed()
    lists = [("workflow", "history", "test"), ("session", "workflow", "executions", "test", "main")]
    assert all(run in yukta(*each, "--unresolved").out for each in lists)
    assert all(yukta(*each, "--parent", run, "-o", "json").json == [] for each in lists)
    assert yukta(*EXECUTIONS, "dismiss", run, "--reason", "Refunded").code == 0
    assert not any(run in yukta(*each, "--unresolved").out for each in lists)
    assert "Refunded" in yukta("workflow", "status", "test", run).out


def test_an_aborted_run_is_advised_a_recovery_which_settles_its_doubt(yukta, mock, tmp_path):
    second_charge_is(mock, Answer(held=True))
    with Server(tmp_path) as server:
        server.apply(session(charging(mock)))
        run = server.start_run(ITEMS)
        mock.block_until(2)
        url = ("--url", server.restart(signal.SIGKILL).url)
        recover = advised(yukta(*url, "workflow", "status", "test", run).err)
        assert recover == [*EXECUTIONS, "recover", run]
        assert "keeps 1, with 1 in doubt" in yukta(*url, *recover, "--dry-run").out
        ended = server.wait_for(yukta(*url, *recover, "--doubts", "done").rows[0][-1])
    assert (ended["status"], charges(mock)) == ("SUCCESS", [[1], [2], [3]])


def test_a_local_recovery_settles_its_doubt(yukta, mock, saved):
    second_charge_is(mock, Answer(held=True))
    run = ("run", saved(charging(mock)), "--data-dir", "state", "--payload", json.dumps(ITEMS))
    with subprocess.Popen([*YUKTA, *run], stdout=subprocess.DEVNULL) as first:
        mock.block_until(2)
        first.kill()
    assert f"POST {mock.url('/charge')}" in yukta(*run).err
    assert "go with --recover" in yukta(*run, "--doubts", "done").err
    assert yukta(*run, "--recover", "--doubts", "done").code == 0
    assert charges(mock) == [[1], [2], [3]]


@pytest.mark.parametrize("command", ["run", "validate"])
def test_a_file_with_a_mask_is_refused(yukta, mock, saved, command):
    call = node("get", "HTTP_REQUEST", url=mock.url(), headers={"Authorization": "******"})
    refused = yukta(command, saved(chain(call)))
    assert (refused.code, mock.count()) == (1, 0)
    assert re.search(r"flow.json:\d+:\d+.*Authorization", refused.out + refused.err)
