"""PROCESS_EXECUTOR, with real processes."""

import json
import os
import subprocess
import sys

import psutil
import pytest
import trio

import yukta
from tests.nodes.rig import problems, through
from tests.support.crashes import Crashes
from tests.support.workflows import chain, node, session, start
from yukta import commands
from yukta.model import StopMode
from yukta.nodes.process import process_executor

ANY = {"process.allow-any": True}
HOSTILE = "a b'; touch pwned; $(touch pwned) `touch pwned` \"*"
# A child in a session of its own, whose parent has gone and which takes no notice of TERM.
STUBBORN = """(setsid sh -c 'trap "" TERM; echo $$ > pid.tmp; mv pid.tmp pid; exec sleep 60' &)
until [ -e pid ]; do sleep 0.01; done"""


async def execute(command, payloads=({},), settings=ANY, ports=("default",), **config):
    config = {"command": command, **config}
    return await through("PROCESS_EXECUTOR", config, payloads, ports=ports, settings=settings)


def shell(script, folder, **config):
    config = {"command": ["sh", "-c", script], "workingDir": str(folder), **config}
    return chain(node("run", "PROCESS_EXECUTOR", **config))


async def straggler(folder):
    with trio.fail_after(30):
        while not (folder / "pid").exists():  # noqa: ASYNC110
            await trio.sleep(0.01)
    return int((folder / "pid").read_text())


@pytest.mark.parametrize(
    ("settings", "config", "refusal"),
    [
        ({}, {}, "Programs are off"),
        ({"process.allowed-commands": "/usr/bin/touch"} | ANY, {}, "'touch' is not in"),
        ({"process.allowed-commands": "touch"}, {"useShell": True}, "useShell is ruled out"),
    ],
)
async def test_nothing_runs_until_it_is_allowed(tmp_path, settings, config, refusal):
    command = ["touch", str(tmp_path / "ran")]
    result = await execute(command, settings=settings, failureMode="CONTINUE", **config)
    assert refusal in result.error
    assert not (tmp_path / "ran").exists()


async def test_an_allowed_name_is_found_on_the_servers_path_alone(tmp_path):
    (tmp_path / "echo").symlink_to("/bin/false")
    settings = {"process.allowed-commands": "echo"}
    result = await execute(["echo", 1], settings=settings, env={"PATH": str(tmp_path)})
    assert result.payloads()[0]["stdout"] == "1\n"


async def test_the_result_describes_the_process_and_the_exit_code_picks_the_port():
    command = ["sh", "-c", 'cat; echo oops >&2; exit "$1"', "sh", "${payload.code}"]
    config = {"failureMode": "CONTINUE", "routeByExitCode": True, "inputMode": "STDIN"}
    config |= {"captureStderr": True, "includeInput": True, "ports": ("success", "failure")}
    result = await execute(command, [{"code": 0}, {"code": 3}], **config)
    (failure,) = result.messages("failure")
    assert failure.payload.pop("durationMillis") > 0
    assert failure.payload == {
        "exitCode": 3,
        "success": False,
        "timedOut": False,
        "outputTruncated": False,
        "stdout": '{"code":3}',
        "stderr": "oops\n",
        "input": {"code": 3},
    }
    assert (failure.metadata, len(result.messages("success"))) == ({"exitCode": 3}, 1)


@pytest.mark.parametrize(
    ("command", "config", "cause"),
    [
        (["sh", "-c", "echo broken >&2; exit 2"], {}, "exit code 2: broken"),
        (["sh", "-c", "kill -9 $$"], {}, "exit code 137"),
        (["no-such-program"], {}, "not on the server's PATH"),
        (["true"], {"workingDir": "/no/such/folder"}, "/no/such/folder"),
        (["echo", "{"], {"outputFormat": "JSON"}, "Cannot parse"),
        (["seq", "3"], {"outputFormat": "JSON", "maxOutputLines": 1}, "maxOutputLines"),
        (["seq", "3"], {"outputFormat": "RAW", "maxOutputLines": 1}, "maxOutputLines"),
        (["printf", r"caf\351"], {}, "not UTF-8 at byte 3"),
        (["printf", r"caf\351"], {"outputFormat": "RAW", "failureMode": "CONTINUE"}, "not UTF-8"),
        (["sh", "-c", r"printf 'caf\351'; exit 2"], {}, r"exit code 2: caf\xe9"),
        (["echo", "${payload.nul}"], {}, "NUL"),
        (["echo", "${payload.big}"], {}, "use inputMode STDIN"),
    ],
)
async def test_a_failure_names_its_cause(command, config, cause):
    result = await execute(command, [{"nul": "\0", "big": "x" * 3_000_000}], **config)
    assert cause in result.error
    assert result.in_doubt == []


@pytest.mark.parametrize(
    ("output_format", "expected"), [("RAW", ["[1]", "{"]), ("PASSTHROUGH", [[1], "{"])]
)
async def test_the_output_or_the_input_can_be_the_whole_payload(output_format, expected):
    result = await execute(["cat"], [[1], "{"], inputMode="STDIN", outputFormat=output_format)
    assert result.payloads() == expected


@pytest.mark.parametrize("config", [{"includeOutput": False}, {"outputFormat": "PASSTHROUGH"}])
async def test_output_that_is_not_passed_on_may_be_any_bytes(config):
    assert len((await execute(["printf", r"\377"], **config)).payloads()) == 1


async def test_a_limit_does_not_leave_half_a_character():
    (result,) = (await execute(["printf", "éé"], maxOutputBytes=3)).payloads()
    assert (result["stdout"], result["outputTruncated"]) == ("é", True)


@pytest.mark.parametrize(("code", "runs"), [(1, 3), (0, 1)])
async def test_only_a_program_that_failed_is_retried_before_it_continues(tmp_path, code, runs):
    command = ["sh", "-c", f"echo ran >> log; cat log; exit {code}"]
    config = {"workingDir": str(tmp_path), "failureMode": "CONTINUE", "outputFormat": "JSON"}
    engine = {"retry": {"maxAttempts": 3, "backoffMs": 1}}
    (result,) = (await execute(command, **config, engine=engine)).payloads()
    assert (result["exitCode"], result["stdout"]) == (code, "ran\n" * runs)


@pytest.mark.parametrize(
    ("command", "use_shell", "target"),
    [
        (["curl", "-u", "me:s3cret"], False, "Run curl"),
        (["curl -u me:s3cret"], True, "Run /bin/sh running curl"),
        (["TOKEN=s3cret curl"], True, "Run /bin/sh"),
    ],
)
def test_the_target_names_the_program_and_no_argument(command, use_shell, target):
    options = process_executor.options(command=command, use_shell=use_shell)
    assert process_executor.target(None, options, None) == target


async def test_json_output_is_parsed_if_it_can_be():
    config = {"inputMode": "STDIN", "outputFormat": "JSON", "failureMode": "CONTINUE"}
    good, bad = (await execute(["cat"], [[2**70], "{"], **config)).payloads()
    assert (good["output"], bad["output"], "parseError" in bad) == ([2**70], None, True)


@pytest.mark.parametrize(
    ("count", "limits", "kept"),
    [
        (3, {"maxOutputLines": 3}, "1\n2\n3\n"),
        (500_000, {"maxOutputLines": 3}, "1\n2\n3\n"),
        (500_000, {"maxOutputBytes": 7}, "1\n2\n3\n"),
    ],
)
async def test_a_flood_is_cut_and_unread_input_blocks_nothing(count, limits, kept):
    (result,) = (
        await execute(["seq", count], ["x" * 10**6], inputMode="STDIN", **limits)
    ).payloads()
    assert (result["stdout"], result["outputTruncated"]) == (kept, count > 3)


@pytest.mark.parametrize(
    ("command", "use_shell"),
    [
        (["printf", "%s", "${payload}"], False),
        (["sh", "-c", 'X=$1; printf %s "${X}"', "sh", "${payload}"], False),
        (["printf %s", "${payload}", "| cat"], True),
        (["printf $(echo %s) 2>&1", "${payload}"], True),
    ],
)
async def test_message_data_stays_one_argument(tmp_path, command, use_shell):
    config = {"useShell": use_shell, "workingDir": str(tmp_path), "outputFormat": "RAW"}
    assert (await execute(command, [HOSTILE], **config)).payloads() == [HOSTILE]


@pytest.mark.parametrize("quote", "'\"")
async def test_a_quote_left_open_does_not_turn_data_into_code(tmp_path, quote):
    command = [f"echo {quote}", "${payload}", quote]
    result = await execute(command, [HOSTILE], useShell=True, workingDir=str(tmp_path))
    assert (len(result.payloads()), list(tmp_path.iterdir())) == (1, [])


@pytest.mark.parametrize(
    ("command", "config", "place"),
    [
        (["${payload.program}"], {}, "command[0]"),
        (["A=${payload.x}"], {}, "command[0]"),
        (["sh", "-c", "echo ${payload.x}"], {}, "command[2]"),
        (["/bin/bash", "-euo", "pipefail", "-c", "--", "echo ${start.x}"], {}, "command[5]"),
        (["docker", "exec", "box", "sh", "-lc", "${metadata.x}"], {}, "command[5]"),
        (["python3", "-c", "print('${payload.x}')"], {}, "command[2]"),
        (["env", "A=1", "timeout", "5", "${payload.x}"], {}, "command[4]"),
        (["ssh", "host", "ls", "${payload.x}"], {}, "command[3]"),
        (["true &&", "${payload.x}"], {"useShell": True}, "command[1]"),
        (["cd / ; sh -c", "${payload.x}"], {"useShell": True}, "command[1]"),
        (["eval", "${payload.x}"], {"useShell": True}, "command[1]"),
        (["bash"], {"inputMode": "STDIN"}, "inputMode"),
        (["echo", "${paylod}"], {}, "command[1]"),
        (["true"], {"routeByExitCode": True}, "routeByExitCode"),
        (["true"], {"timeout": "soon"}, "timeout"),
    ],
)
async def test_a_command_that_is_unsafe_or_malformed_is_refused(command, config, place):
    assert await problems("PROCESS_EXECUTOR", {"command": command, **config}) == [place]


async def test_a_process_gets_the_message_and_none_of_the_servers_credentials(monkeypatch):
    private = ["YUKTA_SECRET_A", "YUKTA_DATABASE_URL", "OPENAI_API_KEY", "YUKTA_VAR_TOKEN", "OTHER"]
    for name in (*private, "YUKTA_VAR_REGION", "JAVA_HOME"):
        monkeypatch.setenv(name, "set")
    settings = ANY | {"variables.allowed": "JAVA_HOME"}
    config = {"inputMode": "ENV", "env": {"N": "${payload.n}"}, "engine": {"retry": {}}}
    result = await execute(["env"], [{"n": 1}], settings, outputFormat="RAW", **config)
    found = dict(line.split("=", 1) for line in result.payloads()[0].splitlines())
    assert found.keys().isdisjoint(private)
    assert found.items() >= {
        ("YUKTA_VAR_REGION", "set"),
        ("JAVA_HOME", "set"),
        ("N", "1"),
        ("YUKTA_PAYLOAD", '{"n":1}'),
        ("YUKTA_METADATA_ATTEMPT", "1"),
        ("YUKTA_MESSAGE_ID", result.inputs[0].id),
    }


async def test_a_secret_argument_is_masked_in_the_error_the_log_and_the_store(
    monkeypatch, tmp_path
):
    monkeypatch.setenv("YUKTA_SECRET_DUMMY", "dummy-s3cret")
    command = ["sh", "-c", 'echo "got $0"; exit 1', "decrypted:dummy"]
    async with yukta.open_engine(tmp_path, settings=ANY) as engine:
        execution = await start(engine, chain(node("run", "PROCESS_EXECUTOR", command=command)))
        assert "got ******" in (await execution.wait()).error
        log = await engine.history.log(execution.id)
    assert "got ******" in [entry.message for entry in log.entries]
    assert all(b"s3cret" not in path.read_bytes() for path in tmp_path.iterdir() if path.is_file())


@pytest.mark.parametrize(("mode", "is_warned"), [(StopMode.CANCEL, True), (StopMode.KILL, False)])
async def test_the_whole_tree_is_gone_before_a_stopped_run_ends(tmp_path, mode, is_warned):
    # A shell that is signalled just as it starts a foreground command puts off its trap.
    script = f"trap 'touch warned; exit' TERM; {STUBBORN}; sleep 60 & wait"
    async with yukta.open_engine(None, settings=ANY) as engine:
        execution = await start(engine, shell(script, tmp_path))
        pid = await straggler(tmp_path)
        await engine.command(execution.id, commands.StopWorkflow(mode))
        assert (await execution.wait()).status == "STOPPED"
        assert not psutil.pid_exists(pid)
    assert (tmp_path / "warned").exists() == is_warned


async def test_the_whole_tree_is_gone_after_a_timeout(tmp_path):
    config = {"workingDir": str(tmp_path), "timeout": 1, "failureMode": "CONTINUE"}
    result = await execute(["sh", "-c", f"{STUBBORN}; echo begun; sleep 60"], **config)
    assert result.payloads()[0].items() >= {("timedOut", True), ("stdout", "begun\n")}
    assert (result.messages()[0].metadata, len(result.in_doubt)) == ({"exitCode": -1}, 1)
    assert not psutil.pid_exists(await straggler(tmp_path))


async def test_what_a_program_leaves_running_is_ended_with_it():
    result = await execute(["sh", "-c", "setsid sleep 60 & echo $!"], outputFormat="RAW")
    assert not psutil.pid_exists(int(result.payloads()[0]))


async def test_nothing_outlives_a_server_that_is_killed(tmp_path):
    workflow = shell(f"{STUBBORN}; sleep 60", tmp_path)
    workflow["nodes"].append(node("js", "MAPPER", mode="SCRIPT", mapping="for (;;) {}"))
    workflow["edges"] += [{"source": "in", "target": "js"}, {"source": "js", "target": "out"}]
    (tmp_path / "flow.json").write_text(json.dumps(session(workflow)))
    flags = ["--process.allow-any=true", "--script.timeout-ms=60000"]
    server = await trio.lowlevel.open_process(
        [sys.executable, "-m", "yukta", "run", tmp_path / "flow.json", *flags],
        stdin=subprocess.DEVNULL,
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)},
    )
    try:
        pid = await straggler(tmp_path)
        tree = psutil.Process(server.pid).children(recursive=True)
    finally:
        server.kill()
        await server.wait()
    assert pid in [process.pid for process in tree]
    with trio.fail_after(30):
        while any(map(is_running, tree)):  # noqa: ASYNC110
            await trio.sleep(0.01)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_a_crash_repeats_a_process_only_after_listing_it_in_doubt(tmp_path):
    workflow = shell("echo ran >> trace; echo done", tmp_path, outputFormat="RAW")
    runs = []

    def observe():
        runs.append(len((tmp_path / "trace").read_text().split()))
        (tmp_path / "trace").unlink()

    crashes = Crashes(tmp_path / "data", workflow, settings=ANY, observe=observe, fine=True)
    trials = await crashes.everywhere(lands=(False,))
    for trial, count in zip(trials, runs, strict=False):
        assert count == 1 or (count == 2 and any(trial.doubts.values()))
