import json
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.command_line import YUKTA, Terminal
from tests.support.server import eventually
from tests.support.workflows import chain, each, node, session

GREETING = Path(__file__).parents[2] / "contrib/examples/greeting.json"
NODES = Path(__file__).with_name("nodes.py")
REVIEW = node("review", "WAIT_FOR_SIGNAL", signal="go", onReject="CONTINUE")


@pytest.fixture
def running(saved, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))

    @contextmanager
    def start(workflow, *more):
        command = [*YUKTA, "run", saved(workflow), "--plugin", str(NODES), *more]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    return start


def test_the_greeting_prints_its_result_and_nothing_else(yukta):
    ran = yukta("run", GREETING, "--payload", '{"name": "Ada"}')
    assert ran == (0, '{"greeting":"Hello, Ada"}\n', "")


def test_each_result_is_one_exact_and_inert_line(yukta, saved):
    items = [10**40 + 1, "a\nb", "\x1b[2J\x9b\x7f\u202eé", None, *range(5000)]
    ran = yukta("run", saved(chain(each())), "--payload-file", saved({"items": items}, "in.json"))
    assert ran.json_lines == items
    assert ran.out.replace("\n", "").isprintable()


def test_a_failed_run_names_its_node_and_exits_1(yukta, saved):
    ran = yukta(
        "run",
        saved(chain(node("half", "FILTER", condition="1 / payload.n > 0"))),
        "--payload",
        '{"n": 0}',
    )
    assert ran.code == 1
    assert ran.err.startswith("error: Run ")
    assert "ended FAILURE" in ran.err
    assert "half" in ran.err


def test_one_of_several_workflows_must_be_chosen(yukta, saved):
    file = saved(session(chain(), other=chain(each())))
    assert yukta("run", file, "--workflow", "other", "--payload", '{"items": [1]}').out == "1\n"
    assert "--workflow: main, other" in yukta("run", file).err
    assert "did you mean 'other'?" in yukta("run", file, "--workflow", "othr").err


@pytest.mark.parametrize(
    ("arguments", "code", "complaint"),
    [
        (["--payload", "{name: 1}"], 2, "--payload:1:2"),
        (["--payload", "[1]"], 2, "must hold an object"),
        (["--payload", "{}", "--payload-file", "x"], 2, "not both"),
        (["--payload-file", "absent.json"], 1, "Cannot read absent.json"),
        (["--stop.drain-timout=1s"], 2, "did you mean 'yukta.stop.drain-timeout'?"),
        (["--plugin", "absent"], 1, "No module named 'absent'"),
    ],
)
def test_a_bad_argument_is_named(yukta, arguments, code, complaint):
    ran = yukta("run", GREETING, *arguments)
    assert (ran.code, ran.out) == (code, "")
    assert complaint in ran.err


def test_a_setting_can_be_given_as_a_flag(yukta):
    ran = yukta("run", "--spel.max-length=5", GREETING)
    assert ran.code == 1
    assert "greeting.json:13:" in ran.err


def test_the_servers_store_is_left_alone_and_so_is_the_temporary_folder(
    yukta, saved, tmp_path, monkeypatch
):
    monkeypatch.setenv("YUKTA_DATABASE_URL", f"postgresql:///none?host={tmp_path}")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert yukta("run", saved(chain())).code == 0
    assert [path.name for path in tmp_path.iterdir()] == ["flow.json"]


def test_after_a_crash_the_same_command_continues_without_repeating_a_call(running):
    workflow = chain(
        node("charge", "CHARGE"), node("crash", "CRASH_ONCE", engine={"idempotent": True})
    )
    arguments = ("--data-dir", "state", "--payload", '{"n": 1}')
    with running(workflow, *arguments) as first:
        assert first.wait() == 9
    with running(workflow, *arguments) as second:
        out, err = second.communicate()
    assert (second.returncode, json.loads(out)) == (0, {"n": 1})
    assert err.startswith("Continuing the unfinished run")
    assert Path("charges").read_text() == "once "


def test_a_call_in_doubt_is_repeated_only_when_asked(running, yukta):
    workflow = chain(node("charge", "CHARGE"), node("crash", "CRASH_ONCE"))
    with running(workflow, "--data-dir", "state") as first:
        assert first.wait() == 9
    again = ("run", "flow.json", "--plugin", NODES, "--data-dir", "state")
    assert "of node crash may or may not have happened" in yukta(*again).err
    assert yukta(*again, "--recover") == (0, "{}\n", "")
    assert "no aborted run" in yukta(*again, "--recover").err
    assert Path("charges").read_text() == "once "


def test_a_reader_that_stalls_pauses_the_run_and_misses_nothing(running):
    with running(chain(node("count", "ENDLESS")), "--data-dir", "state") as process:
        eventually(lambda: b"PAUSED" in b"".join(map(Path.read_bytes, Path().glob("state/*wal"))))
        lines = [process.stdout.readline() for _ in range(5000)]
    assert [json.loads(line)["n"] for line in lines] == list(range(5000))


def test_a_closed_pipe_stops_an_endless_run(running):
    with running(chain(node("count", "ENDLESS"))) as process:
        assert json.loads(process.stdout.readline())["n"] == 0
        process.stdout.close()
        assert process.wait() == 1
        assert "Standard output was closed" in process.stderr.read()


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_lets_nodes_clean_up_and_leaves_no_store(running, sent, code):
    with running(chain(node("hang", "HANG"))) as process:
        assert process.stderr.readline() == "hanging\n"
        process.send_signal(sent)
        assert process.wait() == code
        assert process.stderr.readline() == "cleaned up\n"
        assert "ended STOPPED" in process.stderr.read()
    assert not list(Path("temporary").iterdir())


def test_with_no_terminal_it_says_what_it_waits_for(running):
    with running(chain(REVIEW)) as process:
        said = process.stderr.readline()
    assert said.startswith("Node review waits for the signal 'go' until ")
    assert "no terminal" in said


def test_on_a_terminal_it_asks_about_each_message_and_draws_the_run(saved):
    file = saved(chain(each(), REVIEW))
    item = "[bold]refund\x1b]0;title\x07"
    with Terminal("run", file, "--payload", json.dumps({"items": [item, item]})) as terminal:
        terminal.expect(r'(?s)"\[bold\]refund.*Your decision \(approve, reject\): ')
        terminal.type("perhaps\n")
        terminal.expect(r"(?s)not a decision.*Your decision")
        terminal.type("n\n")
        terminal.expect(r"(?s)Node review waits.*Your decision")
        terminal.type("y\n")
        terminal.expect(r'"\[bold\]refund.*"\r\n')
        terminal.expect(r"review +WAIT_FOR_SIGNAL +SUCCESS +2 +1 +1 +0")
        assert terminal.finish() == 0
    assert b"\x1b]" not in terminal.raw


def test_a_question_is_withdrawn_when_its_time_is_up(saved):
    review = node("review", "WAIT_FOR_SIGNAL", signal="go", timeoutSeconds=0.5)
    with Terminal("run", saved(chain(review))) as terminal:
        terminal.expect("No signal 'go' came")
        assert terminal.finish() == 1


def test_ctrl_c_at_a_question_stops_the_run_and_restores_the_cursor(saved):
    with Terminal("run", saved(chain(REVIEW))) as terminal:
        terminal.expect("Your decision")
        terminal.type("\x03")
        assert terminal.finish() == 130
    assert "Traceback" not in terminal.text
    assert terminal.raw.rfind(b"\x1b[?25h") > terminal.raw.rfind(b"\x1b[?25l")


def test_rules_apply_but_start_no_second_run(yukta, saved):
    def ruled(command):
        rule = {"id": "r", "when": {"nodeId": "in", "status": "SUCCESS"}, "then": command}
        rules = f"--supervisor.rules.file={saved({'rules': [rule]}, 'rules.json')}"
        return yukta("run", saved(chain(node("wait", "DELAY", delayMs=1000))), rules)

    assert "ended STOPPED" in ruled({"command": "StopWorkflow", "mode": "CANCEL"}).err
    code, out, err = ruled({"command": "Restart"})
    assert (code, out) == (0, "{}\n")
    assert "asked for another run" in err
