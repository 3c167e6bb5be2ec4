"""FILE_READ and FILE_WRITE."""

import errno
import os

import pytest
import trio

import yukta
from tests.nodes.rig import through
from tests.support.workflows import chain, node, start
from yukta.nodes.files._folder import append_to_file, replace_file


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
    await write(base, ["one", 2, {"text": ""}], path="log", append=True, contentField="text")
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


async def read_across_a_restart(base, change):
    """The outcome of reading 1200 lines, when the file changes while the server is down."""
    (base / "a").write_text("".join(f"{n}\n" for n in range(1200)))
    reader = node("read", "FILE_READ", baseDir=str(base), path="a", format="jsonl")
    workflow = chain(
        reader, node("slow", "DELAY", delayMs=1000), node("all", "AGGREGATE", size=9999)
    )
    async with yukta.open_engine(base.parent / "state") as engine:
        execution = await start(engine, workflow)
        await trio.sleep(10)
    (base / "a").write_text(change((base / "a").read_text()))
    async with yukta.open_engine(base.parent / "state") as engine:
        return await engine.execution(execution.id).wait()


async def test_a_stream_goes_on_after_a_restart_in_a_file_that_grew(base, virtual_clock):
    outcome = await read_across_a_restart(base, lambda text: text + "1200\n")
    assert outcome.results[0]["items"] == list(range(1201))


async def test_a_stream_fails_by_name_after_a_restart_in_a_file_that_changed(base, virtual_clock):
    outcome = await read_across_a_restart(base, lambda text: "9" + text[1:])
    assert f"{base / 'a'} has changed" in outcome.error
