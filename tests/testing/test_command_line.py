"""`yukta test` and `yukta init`."""

import json
import shlex
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.support.command_line import invoke
from tests.support.workflows import chain, node, session

GATE = node("gate", "FILTER", condition="true", discardPort="no")
ASK = node("ask", "WAIT_FOR_SIGNAL", signal="go")


@pytest.fixture
def yukta(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return partial(invoke, capfd)


def write(test, workflow=None):
    Path("flow.json").write_text(json.dumps(workflow or chain()))
    Path("flow.test.yaml").write_bytes(test.encode())


def test_the_starter_passes_its_test_and_runs_as_init_suggests(yukta):
    suggested = yukta("init", "my orders").out.splitlines()[1:]
    tested, ran = (yukta(*shlex.split(line)[1:]) for line in suggested)
    assert (tested.code, tested.out.splitlines()[-1]) == (0, "3 tests passed")
    assert ran.json == {"item": "desk", "total": 240}


def test_init_writes_nothing_if_one_of_its_files_exists(yukta):
    Path("order.test.yaml").write_text("mine")
    ran = yukta("init")
    assert (ran.code, "order.test.yaml" in ran.err) == (1, True)
    assert {file.name: file.read_text() for file in Path().iterdir()} == {"order.test.yaml": "mine"}


def test_a_difference_is_shown_at_its_line_and_the_other_cases_still_run(yukta):
    write("""\
cases:
  - name: wrong
    payload: {a: 1}
    expect:
      results: [{a: 2}]
  - name: right
""")
    ran = yukta("test")
    assert [line.split(" (")[0] for line in ran.out.splitlines()] == [
        "FAIL flow.test.yaml: wrong",
        "  flow.test.yaml:5:18: expect.results[0].a: expected 2, got 1",
        "PASS flow.test.yaml: right",
    ]
    assert (ran.code, ran.err) == (1, "error: 1 of 2 tests failed\n")
    assert [case["passed"] for case in yukta("test", "-k", "RIGHT", "-o", "json").json] == [True]


def test_every_malformed_key_is_located(yukta):
    write("""\
cases:
  - name: one
    expcet: {}
    stopAfter: 1d
  - stubs: {in: {payload: 1, error: no}}
  - {name: three, startsAt: 2025-01-01}
""")
    lines = yukta("test").out.splitlines()[1:]
    assert [line.split()[0] for line in lines] == [
        f"flow.test.yaml:{place}:" for place in ("3:5", "4:5", "5:5", "5:13", "6:19")
    ]
    assert lines[0].endswith("did you mean 'expect'?")


def test_every_name_that_means_nothing_is_located(yukta):
    test = """\
workflow: main
stubs: {gat: {}}
cases:
  - name: one
    stubs:
      gate: [{}, {outputs: [{port: yes}]}]
      ask: {}
    rounds: {gate: {}}
    signals: [{node: child/ask, decision: deny}]
    expect: {nodes: {batch: {calls: 1}, nobody: {}}}
  - {name: two, workflow: chlid}
"""
    write(test, session(chain(GATE, node("batch", "AGGREGATE", size=2)), child=chain(ASK)))
    ran = yukta("test")
    assert ran.code == 1
    assert [(line.split(":")[1], line.split(": ")[-1]) for line in ran.out.splitlines()[1:]] == [
        ("2", "there is no node 'gat'; did you mean 'gate'?"),
        ("6", "the node has no port 'yes'; give one of default, no"),
        ("7", "there is no node 'ask'; did you mean 'child/ask'?"),
        ("8", "'gate' is no loop; put it under `stubs`"),
        ("9", "expected one of approve, reject, not 'deny'"),
        ("10", "AGGREGATE is not called per message; look at the next node"),
        ("10", "there is no node 'nobody'"),
        ("11", "there is no workflow 'chlid'; did you mean 'child'?"),
    ]


@pytest.mark.parametrize(
    ("test", "told"),
    [
        ("", "flow.test.yaml:1:1: the document is empty"),
        ("[]", "this is not a test"),
        ("cases: []", "flow.test.yaml:1:1: cases: its length must be at least 1"),
        ("cases: [{name: a}]\nfile: gone.json", ":2:1: file: Cannot read gone.json"),
        ("cases: [{name: a}]\nplugins: [gone.py]", ":2:1: plugins: Cannot load the plugin gone.py"),
        ("cases: [{name: a}]\nsettings: {colour: red}", ":2:1: settings: colour: unknown setting"),
        ("cases: [{name: a, env: {a=b: c}}]", "env['a=b']: cannot be an environment variable"),
        ("cases:\n- name: a\n  expect:\n    results:\n", ":4:5: cases[0].expect.results: has no"),
        ("cases: [{name: a, payload: {yukta.depth: 1}}]", "is reserved"),
    ],
)
def test_a_file_that_cannot_be_used_fails_with_the_cause(yukta, test, told):
    write(test)
    ran = yukta("test")
    assert (ran.code, told in ran.out) == (1, True), ran.out


def test_a_fault_in_the_workflow_is_located_in_the_workflows_file(yukta):
    write("cases: [{name: a}]", chain(node("odd", "MAPER")))
    assert "\n  flow.json:1:" in yukta("test").out


def test_finding_nothing_to_run_is_a_failure(yukta):
    assert yukta("test").code == 1
    write("cases: [{name: a}]")
    assert [yukta("test", *more).code for more in ([], ["-k", "b"], ["flow.json"])] == [0, 1, 1]


def test_a_folder_is_searched_for_yaml_and_json_but_not_in_hidden_folders(yukta):
    write("\ufeffcases:\r\n  - name: a\r\n")
    for folder in map(Path, ("deep/er", ".venv")):
        folder.mkdir(parents=True)
        test = {"file": "../../flow.json", "cases": [{"name": "b"}]}
        (folder / "other.test.json").write_text(json.dumps(test))
    files = [case["file"] for case in yukta("test", "-o", "json").json]
    assert files == ["deep/er/other.test.json", "flow.test.yaml"]


def test_a_test_never_opens_the_store_that_its_settings_or_the_machine_name(yukta, monkeypatch):
    monkeypatch.setenv("YUKTA_DATA_DIR", "data")
    write("cases: [{name: a}]\nsettings: {yukta.session.store-type: file, data-dir: data}")
    assert yukta("test").code == 0
    assert not Path("data").exists()
