"""The examples are valid and pass their own tests, whose stubs are true to the real nodes."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import trio

import yukta
from tests.support.command_line import YUKTA, invoke
from tests.support.http_mock import Answer, HttpMock
from tests.support.programs import program
from yukta.graph import parse_document
from yukta.testing import find_tests, load_tests

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "contrib" / "examples"
TESTS = find_tests(EXAMPLES)
WORKFLOWS = sorted(
    file for file in EXAMPLES.rglob("*") if file.suffix in (".json", ".yaml") and file not in TESTS
)


@pytest.fixture
def mock(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with HttpMock() as server:
        yield server


def changed(name, node_id, change):
    """A copy of an example with one node's config changed, so that a real run need not wait."""
    session = parse_document((EXAMPLES / name).read_bytes(), name)
    [workflow] = session["workflows"].values()
    [node] = [node for node in workflow["nodes"] if node["nodeId"] == node_id]
    node["config"] = change(node["config"])
    Path("example.json").write_text(json.dumps(session))
    return "example.json"


@pytest.mark.parametrize("file", WORKFLOWS, ids=lambda file: file.name)
def test_an_example_is_valid_without_warnings_and_has_a_test(file, capfd):
    assert invoke(capfd, "validate", file).out == f"{file}: valid\n"
    assert file.with_suffix(".test.yaml") in TESTS


@pytest.mark.parametrize("file", TESTS, ids=lambda file: file.name)
def test_an_example_passes_its_test(file):
    assert [(case, found) for case in load_tests(file) if (found := case.failures())] == []


def test_the_export_polls_a_real_server(mock, capfd):
    running = Answer(body={"id": 7, "state": "running"})
    mock.on("/exports", running)
    mock.on("/exports/7", running, Answer(502), Answer(body={"state": "ready", "url": "there"}))
    file = changed("poll-export.yaml", "poll", lambda config: config | {"delayInterval": "PT0S"})
    ran = invoke(capfd, "run", file, "--payload", '{"report": "a"}', f"--var.api={mock.url('')}")
    assert ran.json_lines == [{"report": "a", "url": "there"}]
    assert mock.count("/exports/7") == 3


def test_the_release_runs_a_real_makefile(mock, monkeypatch):
    program("make")
    monkeypatch.setenv("YUKTA_SECRET_CHAT_WEBHOOK", mock.url("/chat"))
    Path("Makefile").write_text("lint test publish:\n\techo $@ $$VERSION >> done\n")
    file = changed("release.yaml", "approval", lambda config: config | {"acceptEarly": True})

    async def release():
        async with yukta.open_engine(None, settings={"process.allowed-commands": "make"}) as engine:
            await engine.apply(json.loads(await trio.Path(file).read_text()))
            run = await engine.start("ci", "release", {"version": "1.4.0"})
            await engine.command(
                run.id, yukta.commands.SignalNode("approval", "release", "approve"), "ops"
            )
            return await run.wait()

    assert trio.run(release).status == "SUCCESS"
    assert Path("done").read_text().splitlines() == ["lint", "test", "publish 1.4.0"]
    assert [request.json for request in mock.requests] == [
        {"text": "Released 1.4.0, approved by ops"}
    ]


def test_the_example_plugin_is_found_once_it_is_installed(tmp_path):
    source = shutil.copytree(ROOT / "contrib" / "example-plugin", tmp_path / "source")
    (tmp_path / "a.txt").write_bytes(b"abc")
    files = [{"name": "a.txt", "sha256": "00"}]

    def command(*arguments):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.run(
            [*YUKTA, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert "Plugin not found for type: CHECKSUM" in command("test", source).stdout
    uv = program(ROOT / ".tools/bin/uv", "uv")
    target = ("--python", sys.executable, "--target", tmp_path / "site")
    subprocess.run([uv, "pip", "install", "--quiet", "--no-deps", *target, source], check=True)

    assert command("test", source).stdout.endswith("1 test passed\n")
    ran = command("run", source / "verify.yaml", "--payload", json.dumps({"files": files}))
    assert json.loads(ran.stdout)["found"] == hashlib.sha256(b"abc").hexdigest()
