"""FILE_READ and FILE_WRITE."""

import errno
import fcntl
import gzip
import os
import zipfile
from types import SimpleNamespace

import pytest
import trio
import trio.testing

import yukta
from tests.nodes.rig import through
from tests.support.workflows import SESSION, chain, node, session, start
from yukta import commands
from yukta.model import StopMode
from yukta.nodes.files._folder import append_to_file, replace_file
from yukta.nodes.files._write import WriteOptions, file_write


@pytest.fixture
def base(tmp_path):
    (tmp_path / "base").mkdir()
    return tmp_path / "base"


async def read(base, payloads, **config):
    ports = ["default", "error"] if "failureMode" in config else ["default"]
    return await through("FILE_READ", {"baseDir": str(base), **config}, payloads, ports=ports)


async def write(base, payloads, **config):
    return await through("FILE_WRITE", {"baseDir": str(base), **config}, payloads)


async def test_a_text_file_is_read_whole_from_under_the_project(base):
    (base / "a.txt").write_bytes("\ufeffé\r\n".encode())
    config, payloads = {"baseDir": "base"}, [{"path": "a.txt"}]
    result = await through("FILE_READ", config, payloads, projectPath=str(base.parent))
    assert result.payloads() == [{"path": str(base / "a.txt"), "content": "é\r\n"}]
    assert result.messages()[0].id == result.inputs[0].id


@pytest.mark.parametrize(
    ("format", "record"), [("lines", str), ("jsonl", int), ("csv", lambda n: {"0": str(n)})]
)
async def test_a_stream_has_a_message_for_each_record(base, format, record):
    (base / "a").write_text("\n".join(map(str, range(700))))
    result = await read(base, ["a"], path="${payload}", format=format)
    assert result.payloads() == list(map(record, range(format == "csv", 700)))


async def test_records_before_a_bad_one_still_arrive(base):
    (base / "a").write_text("1\n2\noops\n4\n")
    result = await read(base, [{"path": "a"}], format="jsonl", failureMode="CONTINUE")
    [failed] = result.messages("error")
    assert (result.payloads(), failed.payload) == ([1, 2], {"path": "a"})
    assert "Line 3" in failed.failure.detail


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        ({"path": "gone"}, "No such file"),
        ({"path": "big"}, "larger than maxBytes (10)"),
        ({"path": "binary"}, "is not utf-8 text"),
        ({"path": "pipe"}, "not a regular file"),
        ({"path": "."}, "not a regular file"),
        ({"path": "a\0"}, "NUL"),
        ({}, "no field 'path'"),
    ],
)
async def test_a_file_that_cannot_be_read_fails_with_the_cause(base, payload, cause):
    (base / "big").write_text("x" * 11)
    (base / "binary").write_bytes(b"\xff")
    os.mkfifo(base / "pipe")
    assert cause in (await read(base, [payload], maxBytes=10)).error


@pytest.mark.parametrize("config", [{}, {"format": "csv", "encoding": "latin-1"}])
async def test_a_file_that_is_not_text_is_named_for_what_it_is(base, config):
    (base / "a.csv.gz").write_bytes(gzip.compress(b"a,b\n1,2\n"))
    with zipfile.ZipFile(base / "a.xlsx", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "\n<workbook/>")
    for path, kind in [("a.csv.gz", "gzip; unpack"), ("a.xlsx", "an Excel workbook; save")]:
        result = await read(base, [{"path": path}], **config)
        assert (kind in result.error, result.seen["default"]) == (True, [])


@pytest.mark.parametrize(
    ("node_type", "config"),
    [("FILE_READ", {}), ("FILE_READ", {"format": "lines"}), ("FILE_WRITE", {"append": True})],
)
async def test_a_failure_is_retried_before_it_continues(base, virtual_clock, node_type, config):
    (base / "file").touch()
    retry = {"retry": {"maxAttempts": 3, "backoffMs": 10_000}}
    config = config | {"baseDir": str(base), "failureMode": "CONTINUE", "engine": retry}
    payloads = [{"path": "file/a", "content": "x"}]
    result = await through(node_type, config, payloads, ports=("default", "error"))
    assert (result.payloads(), result.payloads("error")) == ([], payloads)
    assert trio.current_time() >= 10  # Each of two back-offs is at least half of its 10 s.


async def test_a_retry_policy_loses_no_record_before_a_bad_one_that_continues(base):
    (base / "a").write_text("1\n" * 700 + "oops\n")
    config = {"format": "jsonl", "failureMode": "CONTINUE", "engine": {"retry": {}}}
    result = await read(base, [{"path": "a"}], **config)
    assert (len(result.payloads()), len(result.payloads("error"))) == (700, 1)


@pytest.mark.parametrize(("path", "doubts"), [("log", 0), ("${payload.path}", 8)])
async def test_appends_queue_for_a_locked_file_before_their_intent(base, path, doubts):
    workflow = chain(node("add", "FILE_WRITE", baseDir=str(base), path=path, format="jsonl"))
    async with yukta.open_engine(None) as engine:
        await engine.apply(session(workflow, other=chain()))
        with (base / "log").open("w") as holder:
            fcntl.flock(holder, fcntl.LOCK_EX)
            runs = []
            for _ in range(20):
                runs.append(await engine.start(SESSION, "main", {"path": "log"}))
                await trio.testing.wait_all_tasks_blocked()  # So they queue in this order.
            await (await engine.start(SESSION, "other")).wait()
            for run in reversed(runs):
                await engine.command(run.id, commands.StopWorkflow(StopMode.CANCEL))
                await run.wait()
            last = await engine.start(SESSION, "main", {"path": "log"})
            await (await engine.start(SESSION, "other")).wait()
        assert (await last.wait()).status == "SUCCESS"
        assert sum([len((await engine.snapshot(run.id)).in_doubt) for run in runs]) == doubts
    assert (base / "log").read_text() == '{"path":"log"}\n'


def test_the_target_of_an_append_is_its_file():
    options = WriteOptions(base_dir="out", append=True)
    message, context = SimpleNamespace(payload={"path": "a"}), SimpleNamespace(project_path="/p")
    assert file_write.target(message, options, context) == "Append to /p/out/a"


@pytest.mark.parametrize("operation", [read, write])
@pytest.mark.parametrize("path", ["../base2/a", "{outside}/a", "folder/a", "file"])
async def test_a_path_cannot_leave_its_base(base, operation, path):
    outside = base.parent / "base2"
    outside.mkdir()
    (outside / "a").write_text("private")
    (base / "folder").symlink_to(outside)
    (base / "file").symlink_to(outside / "a")
    result = await operation(base, [{"path": path.format(outside=outside), "content": "x"}])
    assert "leads outside baseDir" in result.error
    assert (outside / "a").read_text() == "private"


async def test_the_data_folder_is_out_of_reach(base):
    config = {"baseDir": str(base), "path": "state/new"}
    result = await through("FILE_WRITE", config, ["x"], data_dir=base / "state")
    assert "own data folder" in result.error


async def test_a_write_makes_its_folders_and_passes_the_message_on(base):
    payloads = [{"path": "x/y/a", "content": "first"}, {"path": "x/y/a", "content": {"é": 1}}]
    assert (await write(base, payloads)).payloads() == payloads
    assert [file.read_bytes() for file in (base / "x/y").iterdir()] == ['{"é":1}'.encode()]


async def test_an_append_adds_a_line_for_each_message(base):
    await write(base, ["one\n", 2, {"text": ""}], path="log", append=True, contentField="text")
    assert (base / "log").read_text() == "one\n2\n\n"


async def test_a_json_line_does_not_join_a_last_line_that_has_no_end(base):
    (base / "a.jsonl").write_text('{"old":1}')
    await write(base, [1, 2], path="a.jsonl", format="jsonl")
    assert (base / "a.jsonl").read_text() == '{"old":1}\n1\n2\n'


async def test_a_message_without_content_leaves_the_file_alone(base):
    (base / "a").write_text("old")
    assert "no field 'content'" in (await write(base, [{"path": "a"}])).error
    assert (base / "a").read_text() == "old"


def test_a_replaced_file_keeps_its_permissions(base):
    (base / "a").touch(mode=0o600)
    replace_file(base / "a", b"new")
    assert (base / "a").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("store", [replace_file, append_to_file])
def test_a_full_disk_leaves_the_old_file_and_nothing_else(base, monkeypatch, store):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (base / "a").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        store(base / "a", b"new")
    assert [file.read_text() for file in base.iterdir()] == ["old"]


NUMBERS = "".join(f"{n}\n" for n in range(3000))
CHANGES = {
    "cut": NUMBERS[: NUMBERS.index("2000")],
    "edited where it was read": "9" + NUMBERS[1:],
    "edited further on": NUMBERS.replace("2999", "1999"),
    "replaced by a longer one": NUMBERS.replace("2999", "1999") + "3000\n",
}


def slow_reader(base, format="jsonl", text=NUMBERS):
    (base / "a").write_text(text)
    reader = node("read", "FILE_READ", baseDir=str(base), path="a", format=format)
    return chain(reader, node("slow", "DELAY", delayMs=1000), node("all", "AGGREGATE", size=9999))


async def read_across_a_restart(base, text, format="jsonl"):
    """The outcome, when another file takes the place of the first while the server is down."""
    async with yukta.open_engine(base.parent / "state") as engine:
        execution = await start(engine, slow_reader(base, format))
        await trio.sleep(10)
    replace_file(base / "a", text.encode())
    async with yukta.open_engine(base.parent / "state") as engine:
        return await engine.execution(execution.id).wait()


async def test_a_stream_goes_on_after_a_restart_in_a_file_that_grew(base, virtual_clock):
    outcome = await read_across_a_restart(base, NUMBERS + "3000\n")
    assert outcome.results[0]["items"] == list(range(3001))


@pytest.mark.parametrize("format", ["lines", "jsonl", "csv"])
@pytest.mark.parametrize("change", CHANGES)
async def test_a_stream_fails_after_a_restart_in_a_file_that_changed(
    base, virtual_clock, change, format
):
    outcome = await read_across_a_restart(base, CHANGES[change], format)
    assert f"{base / 'a'} has changed" in outcome.error


@pytest.mark.parametrize("change", ["cut", "edited further on"])
async def test_a_stream_fails_if_its_file_changes_under_it(base, virtual_clock, change):
    async with yukta.open_engine(None) as engine:
        execution = await start(engine, slow_reader(base))
        await trio.sleep(10)
        (base / "a").write_text(CHANGES[change])
        assert f"{base / 'a'} has changed" in (await execution.wait()).error


async def test_a_retry_reads_on_from_a_bad_record_that_was_mended(base):
    (base / "a").write_text("1\n2\noops\n4\n")
    workflow = chain(
        node("read", "FILE_READ", baseDir=str(base), path="a", format="jsonl"),
        node("copy", "FILE_WRITE", baseDir=str(base), path="b", format="jsonl"),
    )
    async with yukta.open_engine(base.parent / "state") as engine:
        execution = await start(engine, workflow)
        assert "Line 3" in (await execution.wait()).error
        (base / "a").write_text("1\n2\n3\n4\n")
        retried = await engine.command(execution.id, commands.RetryNode("read"))
        assert (await retried.wait()).status == "SUCCESS"
    assert (base / "b").read_text() == "1\n2\n3\n4\n"


async def test_rows_with_no_value_are_counted_in_the_log(base):
    (base / "a.csv").write_text('a,b\n1,2\n,\n\n"",""\n3,4\n')
    rows = node("rows", "FILE_READ", baseDir=str(base), path="a.csv", format="csv")
    async with yukta.open_engine(None) as engine:
        run = await start(engine, chain(rows))
        assert len((await run.wait()).results) == 2
        log = await engine.history.log(run.id)
    assert any(entry.message.endswith("a.csv left out as empty: 2") for entry in log.entries)
