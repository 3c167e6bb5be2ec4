"""The commands that call a server, against a real one that asks for a key."""

import json
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete

from tests.support.command_line import YUKTA, Terminal
from tests.support.http_mock import Answer, HttpMock
from tests.support.server import Server, eventually
from tests.support.workflows import chain, each, node, session
from yukta.cli import main

KEY = "dummy-key-of-the-command-line-tests"
UNKNOWN = "00000000-0000-4000-8000-000000000000"
INVERT = node("invert", "MAPPER", mode="PROJECTION", mapping={"n": "1 / payload"})
REVIEW = node("review", "WAIT_FOR_SIGNAL", signal="go")
WORKFLOWS = session(
    chain(each(), node("shout", "SHOUT")),
    gated=chain(REVIEW, each(), node("shout", "SHOUT"), INVERT),
    noted=chain(
        REVIEW, node("note", "MAPPER", mode="PROJECTION", mapping={"is": "metadata['signal.data']"})
    ),
    listening=chain(node("listen", "LISTEN")),
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    (folder / "test.json").write_text(json.dumps(WORKFLOWS))
    plugins = ["tests.cli.nodes"]
    with Server(folder, f"--api-key={KEY}", "--load=.", plugins=plugins, key=KEY) as server:
        yield server


@pytest.fixture(autouse=True)
def pointed_at_it(server, monkeypatch):
    monkeypatch.setenv("YUKTA_SERVER_URL", server.url)
    monkeypatch.setenv("YUKTA_TOKEN", KEY)


@pytest.fixture
def waiting(server):
    """Starts a run, and gives its id once it waits for its approval."""

    def start(*items, workflow="gated"):
        run = server.start_run({"items": items}, workflow)
        eventually(lambda: run in str(server.get("/api/sessions/test/approvals")))
        return run

    return start


def approve(server, run):
    server.post(f"/api/executions/{run}/nodes/review/signal", name="go", decision="approve")


def ended(server, *items):
    run = server.start_run({"items": items})
    server.wait_for(run)
    return run


def metadata(server, run, node_id):
    tasks = server.get(f"/api/executions/{run}")["tasks"]
    return next(task["metadata"] for task in tasks if task["nodeId"] == node_id)


def test_a_session_is_applied_from_a_file_or_inline_and_read_back(yukta, saved):
    name = "[red]x[/red] :smile: \x1b[2J"
    document = {**session(chain(), "shop 1?", old=chain()), "name": name}
    assert yukta("session", "apply", saved(document)).out == "Session applied: shop 1?\n"
    document["workflows"].pop("old")
    assert "(removed old)" in yukta("session", "apply", json.dumps(document)).out
    assert ["shop", "1?"] in yukta("session", "list").rows
    assert r"[red]x[/red] :smile: \x1b[2J" in yukta("session", "get", "shop 1?").out
    assert name in [summary.get("name") for summary in yukta("session", "summaries").json]


def test_a_lone_workflow_with_no_file_to_name_its_session_is_refused(yukta):
    ran = yukta("session", "apply", json.dumps(chain()))
    assert ran.code == 1
    assert "needs a file to name its session" in ran.err
    assert ["argument"] not in yukta("session", "list").rows


def test_a_file_may_have_the_name_that_stands_for_standard_input(yukta, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stdin").write_text(json.dumps(chain()))
    assert yukta("session", "apply", "stdin").code == 0


def test_the_servers_objections_are_placed_in_the_file(yukta, saved):
    ran = yukta("session", "apply", saved(chain(node("odd", "FILTR"))))
    assert ran.code == 1
    assert "flow.json:10:7: nodes[1].type: " in ran.err
    assert "argument:1:15" in yukta("session", "apply", '{"sessionId": ').err


def test_a_workflow_is_read_as_json(yukta, server):
    run = ended(server)
    assert yukta("session", "workflow", "get", "test", "main").json["workflowId"] == "main"
    assert yukta("session", "workflow", "graph", "test", "main").json["topologicalOrder"][0] == "in"
    assert yukta("session", "workflow", "executions", "test", "main").json[0]["executionId"] == run


def test_waiting_prints_the_id_and_then_every_result(yukta):
    items = [10**30, "a\u2028b"]
    start = ("workflow", "start", "test", "main", "--payload", json.dumps({"items": items}))
    first, *results = yukta(*start, "--wait").out.split("\n")
    assert first.startswith("Workflow started with execution ID: ")
    assert list(map(json.loads, results[:-1])) == items
    assert yukta(*start, "--wait", "-o", "json").json["results"] == items
    once = (*start, "--idempotency-key", "k")
    assert yukta("-o", "json", *once).json == {"executionId": yukta(*once).rows[0][-1]}


def test_status_is_a_table_or_the_whole_snapshot(yukta, server):
    run = ended(server, 1, 2)
    rows = yukta("workflow", "status", "test", run).rows
    assert ["status", "SUCCESS"] in rows
    assert ["each", "SPLITTER", "SUCCESS", "1", "2", "0", "0"] in rows
    whole = yukta("workflow", "-o", "json", "status", "test", run).json
    assert whole == server.get(f"/api/executions/{run}")


def test_history_says_when_there_is_more(yukta, server):
    _, newest = ended(server), ended(server)
    ran = yukta("workflow", "history", "test", "--status", "success", "--limit", "1")
    assert [row[:3] for row in ran.rows[1:]] == [[newest, "main", "SUCCESS"]]
    assert "--limit" in ran.err


def test_the_streams_of_a_run_end_with_it(yukta, server):
    run = ended(server, "one\x1b[31m")
    assert r"[WARN] [shout/SHOUT] STDOUT: one\x1b[31m" in yukta("logs", "test", run).out
    entries = yukta("logs", "test", run, "--entries").json_lines
    assert "one\x1b[31m" in [entry["message"] for entry in entries]
    events = yukta("result", "test", run, "--node", "out").json_lines
    assert [event["kind"] for event in events] == ["RESULT", "NODE_END", "EXECUTION_END"]
    snapshots = yukta("workflow", "status-stream", "test", run, "--include-history").json_lines
    assert (snapshots[0]["status"], snapshots[-1]["status"]) == ("RUNNING", "SUCCESS")


@pytest.mark.parametrize(("data", "seen"), [('{"by": 7}', {"by": 7}), ("007", "007")])
def test_an_approval_is_listed_and_answered(yukta, server, waiting, data, seen):
    run = waiting("refund", workflow="noted")
    assert '{"items":["refund"]}' in yukta("approvals", "test").out
    answer = ("--name", "go", "--decision", "approve", "--data", data)
    assert yukta("workflow", "node", "signal", run, "review", *answer).code == 0
    assert server.results(run) == [{"is": seen}]


def test_a_run_is_paused_resumed_restarted_and_stopped(yukta, server, waiting):
    run = waiting()
    assert yukta("workflow", "pause", "test", run).out == f"Execution paused: {run}\n"
    assert server.get(f"/api/executions/{run}")["controlState"] == "PAUSED"
    assert yukta("workflow", "resume", "test", run).out == f"Execution resumed: {run}\n"
    again = yukta("workflow", "executions", "restart", run).rows[0][-1]
    assert yukta("workflow", "executions", "stop", again, "--mode", "kill").code == 0
    assert server.wait_for(again)["status"] == "STOPPED"
    last = waiting()
    assert last in yukta("workflow", "stop", "test", "gated", "-o", "json").json["executionIds"]


def test_a_run_of_another_session_is_not_steered(yukta, server, waiting):
    run = waiting()
    assert yukta("workflow", "pause", "other", run).code == 1
    assert server.get(f"/api/executions/{run}")["controlState"] is None


@pytest.mark.parametrize(
    ("flag", "on", "off"),
    [
        ("paused", "pause test {} shout", "resume test {} shout"),
        ("skipping", "skip test {} shout", "skip test {} shout --skip=false"),
        ("stepping", "step enable test {} shout", "step disable test {} shout"),
        (
            "breakpoint",
            "breakpoint {} shout --field payload --equals 2",
            "breakpoint {} shout --clear",
        ),
    ],
)
def test_a_node_is_steered_and_released(yukta, server, waiting, flag, on, off):
    run = waiting()
    assert yukta("workflow", "node", *on.format(run).split()).code == 0
    assert flag in metadata(server, run, "shout")
    assert flag in yukta("workflow", "status", "test", run).out
    assert yukta("workflow", "node", *off.format(run).split()).code == 0
    assert flag not in metadata(server, run, "shout")


def test_a_node_is_stepped_and_stopped(yukta, server, waiting):
    run = waiting(1, 2, 3)
    yukta("workflow", "node", "step", "next", "test", run, "shout", "--count", "2")
    approve(server, run)
    eventually(lambda: metadata(server, run, "out")["received"] == 2)
    assert yukta("workflow", "node", "stop", "test", run, "shout", "--immediate").code == 0
    assert len(server.results(run)) == 2


def test_a_failed_run_fails_its_watcher_and_can_be_run_again(yukta, server, waiting):
    approve(server, run := waiting(0))
    watched = yukta("workflow", "status", "test", run, "--watch")
    assert watched.code == 1
    assert watched.err.startswith(f"error: Run {run} ended FAILURE")
    for command in (("node", "retry"), ("executions", "restart")):
        again = yukta("workflow", *command, run, "invert").rows[0][-1]
        assert server.wait_for(again)["continuedFrom"] == run
        run = again
    assert "ABORTED" in yukta("workflow", "executions", "recover", run).err


def test_an_aborted_run_is_recovered_once_under_its_call_key(yukta, tmp_path):
    with HttpMock() as mock, Server(tmp_path) as server:
        mock.on("/", Answer(held=True), Answer())
        server.apply(session(chain(node("pay", "HTTP_REQUEST", method="POST", url=mock.url()))))
        run = server.start_run()
        mock.block_until(1)
        url = server.restart(signal.SIGKILL).url
        recover = ("--url", url, "workflow", "executions", "recover", run)
        ended = server.wait_for(yukta(*recover).rows[0][-1])
        assert (ended["status"], ended["continuedFrom"]) == ("SUCCESS", run)
        assert "already continued" in yukta(*recover).err
        first, second = (request.headers["idempotency-key"] for request in mock.requests)
        assert first == second


def test_versions_are_compared_and_restored(yukta, server):
    server.apply(session(chain(), "drafts"))
    server.apply(session(chain(each()), "drafts"))
    _, _, (first, *_) = yukta("workflow", "versions", "drafts", "main").rows
    assert ["addedNodes", "each"] in yukta("workflow", "diff", "drafts", "main", first).rows
    assert yukta("workflow", "rollback", "drafts", "main", first).code == 0
    assert len(server.get("/api/sessions/drafts/workflows/main")["nodes"]) == 2


def test_node_types_are_listed_with_their_options(yukta):
    assert ["SHOUT", "PROCESSOR"] in yukta("plugin", "list").rows
    options = [row[:3] for row in yukta("plugin", "get", "WAIT_FOR_SIGNAL").rows]
    assert ["signal", "STRING", "required"] in options


def test_a_running_node_is_seen_and_spoken_to(yukta, server):
    server.start_run(workflow="listening")
    eventually(lambda: ["listen"] in yukta("controlbus", "nodes", "listening").rows)
    assert "listen" in yukta("controlbus", "all-nodes", "-o", "json").json
    assert ["nodeId", "listen"] in yukta("controlbus", "heartbeat", "listening", "listen").rows
    reply = yukta("controlbus", "command", "listening", "listen", '{"a": 1}', "-o", "json").json
    assert reply["payload"] == {"heard": {"a": 1}}


def test_a_quiet_watch_shows_only_problems_and_few_of_each(server, waiting):
    run = waiting(*[1] * 5, *range(2, 40), 0)
    watch = ("controlbus", "watch", "--execution", run, "--until-done", "--quiet")
    refused = f"/api/executions/{run}/nodes/shout/signal?name=go&decision=approve"
    with Terminal(*watch) as terminal:
        eventually(lambda: server.client.post(refused) and terminal.has_written())
        approve(server, run)
        assert terminal.finish() == 1
    lines = terminal.text.splitlines()
    assert lines[0].startswith("CONTROL SignalNodeCommand applied=false: ")
    assert [line for line in lines if "shout:" in line] == [
        f"WARN shout: {n}" for n in range(1, 21)
    ]
    assert any(line.startswith("NODE invert FAILURE: ") for line in lines)
    assert "WORKFLOW FAILURE" in lines
    assert "SUCCESS" not in terminal.text


def test_a_watch_ends_though_its_run_ended_first(yukta, server):
    watch = ("controlbus", "watch", "--execution", ended(server), "--until-done")
    assert yukta(*watch) == (0, "WORKFLOW SUCCESS\n", "")
    assert yukta(*watch, "-o", "json").json["event"]["status"] == "SUCCESS"
    assert yukta(*watch, "--type", "logline") == (0, "", "")


def test_a_terminal_shows_a_run_live(server, waiting):
    run = waiting(1, 2)
    with Terminal("workflow", "status", "test", run, "--watch") as terminal:
        terminal.expect(r"review +WAIT_FOR_SIGNAL +RUNNING")
        approve(server, run)
        terminal.expect(r"out +CONSOLE_TERMINAL +SUCCESS +2")
        assert terminal.finish() == 0


def test_a_table_too_wide_for_the_terminal_becomes_blocks(waiting):
    run = waiting()
    with Terminal("approvals", "test") as terminal:
        terminal.expect(rf"EXECUTION ID +{run}\s+WORKFLOW +gated")


def test_ctrl_c_leaves_the_run_going_and_says_so(server):
    with Terminal("workflow", "start", "test", "gated", "--wait") as terminal:
        run = terminal.expect(r"RUNNING +[\d.]+ s +(\S{36})")[1]
        terminal.type("\x03")
        assert terminal.finish() == 130
    assert f"yukta workflow executions stop {run}" in terminal.text
    assert server.get(f"/api/executions/{run}")["status"] == "RUNNING"


def test_a_closed_pipe_ends_a_stream_in_silence(server):
    command = [*YUKTA, "result", "test", ended(server, *range(3000))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b'"sequence":0' in process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_live_store_is_backed_up_and_the_copy_serves(yukta, server, tmp_path):
    run = ended(server, 7)
    Path("data").mkdir()
    backup = ("backup", "data/yukta.db", "--data-dir", server.folder / "data")
    assert yukta(*backup).out == "Backup written: data/yukta.db\n"
    assert "already exists" in yukta(*backup).err
    with Server(tmp_path, plugins=["tests.cli.nodes"]) as restored:
        assert restored.results(run) == [7]


@pytest.mark.parametrize(
    ("command", "code", "complaint"),
    [
        ("session get absent", 1, "Session not found: absent"),
        (f"controlbus watch --execution {UNKNOWN}", 1, "not found"),
        ("session list --token wrong", 1, "YUKTA_TOKEN"),
        ("--token é session list", 2, "copy it again"),
        ("session list --url flows:8080", 2, "must look like http://"),
        ("session list --timeout soon", 2, "such as 500ms"),
        ("controlbus watch --until-done", 2, "needs --execution"),
        (f"workflow node breakpoint {UNKNOWN} a --field payload", 2, "--equals"),
        ("workflow start test", 2, "Missing argument 'WORKFLOW'"),
    ],
)
def test_a_failure_is_one_message_and_its_exit_code(yukta, command, code, complaint):
    ran = yukta(*command.split())
    assert (ran.code, ran.out) == (code, "")
    assert ran.err.startswith("error: ")
    assert complaint in ran.err


def test_a_server_that_is_absent_or_silent_is_named(yukta):
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{own.getsockname()[1]}"
        absent = yukta("session", "list", "--url", url)
        own.listen()
        silent = yukta("--url", url, "session", "--timeout", "50ms", "list")
    assert (absent.code, silent.code) == (1, 1)
    assert absent.err.startswith(f"error: Cannot connect to {url}")
    assert "yukta serve" in absent.err
    assert "did not answer" in silent.err


def test_the_shell_completes_commands_and_the_servers_ids(yukta, server):
    def offered(line):
        *words, typed = line.split(" ")
        completer = ShellComplete(main, {}, "yukta", "_YUKTA_COMPLETE")
        return [item.value for item in completer.get_completions(words, typed)]

    run = ended(server)
    server.apply(session(chain(), "te$(st)"))
    assert offered("val") == ["validate"]
    assert offered("workflow start te") == ["test"]
    assert offered("workflow start test ga") == ["gated"]
    assert offered(f"logs test {run[:30]}") == [run]
    assert offered(f"workflow node retry {run} sh") == ["shout"]
    assert offered("--token wrong approvals ") == []
    assert "_YUKTA_COMPLETE=zsh_complete" in yukta("completion", "zsh").out
