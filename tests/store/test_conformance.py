"""What every store does alike."""

import math

import pytest
import trio
from sqlalchemy import insert
from sqlalchemy.exc import IntegrityError

import yukta
from tests.support.crashes import settings_for
from tests.support.workflows import SESSION, chain, node, session, start
from yukta.model import Session, Status, Workflow, decode_json, encode_json, make_cursor, now
from yukta.store import (
    FAILED,
    AuditEntry,
    Commit,
    Contents,
    RunFilter,
    RunRow,
    backend_for,
    open_store,
)
from yukta.store._schema import sessions

AWKWARD = {
    "z": "NUL \0, a line\nbreak, 𝄞 and %s",
    "a": [10**40, -(2**63) - 1, 2**64, 0.1, 1e308, None, True],
    "m\0": {"b": {}, "a": []},
}


@pytest.fixture(params=["file", "in-memory", "postgres"])
def chosen(request):
    if request.param == "postgres":
        return {"database-url": request.getfixturevalue("database_url")}
    return {"session.store-type": request.param}


@pytest.fixture
async def store(tmp_path, chosen):
    async with open_store(settings_for(tmp_path, chosen)) as opened:
        yield opened


def row(run_id, started_at=1.0, **more):
    names = {"session_id": "s", "workflow_id": "w", "status": Status.RUNNING, **more}
    return RunRow(id=run_id, content_hash="h", root_id=run_id, started_at=started_at, **names)


async def lines_of(store, feed, position=0):
    await store.barrier()
    return [line async for page in feed.pages(position) for line in page.body.split(b"\n")]


async def test_a_feed_gives_back_its_lines_in_order_from_any_position(store):
    feed = store.new_journal("run")["feed"]
    lines = [b"%d \0\xff" % n + b"x" * 20_000 for n in range(300)]
    for line in lines:
        feed.append(line)
        await store.wait_for_capacity()
    assert await lines_of(store, feed) == lines
    tail = await lines_of(store, feed, 250)
    assert tail[-50:] == lines[250:]
    assert len(tail) < 60


async def test_a_loaded_feed_has_its_end_and_its_newest_state(store):
    feed = store.new_journal("run")["feed"]
    for step in (b"1", b"2", None, b"3", None, None):
        if step:
            feed.append(step, 10)
        feed.save({"size": feed.size})
        await store.barrier()
    loaded = (await store.journals(["run"]))["run"]["feed"]
    assert (loaded.start, loaded.end, decode_json(loaded.stored_state)) == (0, 30, feed.state)
    loaded.append(b"4")
    assert await lines_of(store, loaded) == [b"1", b"2", b"3", b"4"]


@pytest.mark.parametrize(("needed_from", "first"), [(10**9, range(60, 95)), (20, range(10, 21))])
async def test_trimming_drops_the_oldest_lines_but_none_that_is_needed(store, needed_from, first):
    feed = store.new_journal("run")["feed"]
    for _ in range(100):
        feed.append(b"x" * 50_000)
    feed.trim(500_000, lambda: needed_from)
    await store.barrier()
    assert await feed.first_kept() in first
    assert len(await lines_of(store, feed)) == 100 - await feed.first_kept()


async def test_paging_through_runs_that_began_together_skips_and_repeats_none(store):
    ids = [f"{letter}{n}" for letter in "aB-_" for n in range(60)]
    for run_id in ids:
        store.runs.save(row(run_id))
    await store.barrier()
    seen, cursor = [], None
    while page := await store.runs.page(RunFilter(), 70, cursor):
        seen += [found.id for found in page]
        cursor = make_cursor(page[-1].started_at, page[-1].id)
    assert seen == sorted(ids, reverse=True)


async def test_filters_take_their_text_literally_and_pending_runs_stay_hidden(store):
    for saved in (row("a%b", 1), row("axb", 2, workflow_id="v"), row("new", status=Status.PENDING)):
        store.runs.save(saved)
    await store.barrier()
    for wanted, ids in [
        (RunFilter(), ["axb", "a%b"]),
        (RunFilter(text="A%"), ["a%b"]),
        (RunFilter(workflow_id="v", since=2, until=2, status=Status.RUNNING), ["axb"]),
    ]:
        assert [found.id for found in await store.runs.page(wanted, 10)] == ids


async def test_a_run_is_found_by_its_whole_id_and_under_either_kind_of_status(store):
    whole = "01a2d574-b4ef-7324-8779-d63473f2cf6e"
    for saved in (row(whole, 1, status=Status.SUCCESS), row("a/_b", 2, status=Status.ERROR)):
        store.runs.save(saved)
    await store.barrier()
    for wanted, ids in [
        (RunFilter(text=whole.upper()), [whole]),
        (RunFilter(text="/_"), ["a/_b"]),
        (RunFilter(session_id=saved.session_id, status=Status.SUCCESS), [whole]),
        (RunFilter(session_id=saved.session_id, status=Status.ERROR), ["a/_b"]),
        (RunFilter(session_id="another", status=Status.ERROR), []),
    ]:
        assert [found.id for found in await store.runs.page(wanted, 10)] == ids


@pytest.mark.parametrize("run_id", ["a\0b", "\ud800", "'; --", "x" * 100_000], ids=range(4))
async def test_an_id_that_no_run_can_have_is_unknown_or_refused(store, run_id):
    store.runs.save(row("a"))
    await store.barrier()
    try:
        found = await store.runs.get(run_id)
    except yukta.Invalid:
        found = None
    assert found is None
    assert (await store.runs.get("a")).id == "a"


@pytest.mark.parametrize("commits", [False, True])
async def test_an_entrys_last_change_is_seen_whether_or_not_it_is_stored_yet(store, commits):
    entries = store.entries.of("session")
    for changes in ([1], [2, None], [None, 3], [None]):
        for value in changes:
            entries.put("space", "key", value)
        if commits:
            await store.barrier()
        assert await entries.get("space", "key") == changes[-1]
        assert await store.entries.get("space", "key") is None


async def test_an_entry_is_seen_while_its_commit_is_being_written(store):
    for value in range(20):
        store.entries.put("space", "key", value)
        commit = store.newest
        commit.wanted.set()
        await commit.taken.wait()
        assert await store.entries.get("space", "key") == value


async def test_rewriting_an_entry_takes_no_room_and_removing_one_gives_it_back(store):
    for key in "aaaab":
        assert await store.entries.has_room("space", 2)
        store.entries.put("space", key, 1)
    assert not await store.entries.has_room("space", 2)
    store.entries.put("space", "a", None)
    assert await store.entries.has_room("space", 2)


async def test_entries_take_any_key_and_expire(virtual_clock, store):
    store.entries.put("space", "k\0" * 5000, AWKWARD)
    store.entries.put("space", "brief", 1, ttl=60)
    assert not await store.entries.has_room("space", 2)
    await trio.sleep(61)
    assert await store.entries.has_room("space", 2)
    assert await store.entries.get("space", "brief") is None
    assert encode_json(await store.entries.get("space", "k\0" * 5000)) == encode_json(AWKWARD)


async def test_the_audit_keeps_the_order_of_commands_at_one_instant(store):
    entries = [
        AuditEntry(time=2e9, execution_id="run", command=f"C{n}", actor="a\0", applied=True)
        for n in range(5)
    ]
    for entry in entries:
        store.audit.add(entry)
    await store.barrier()
    assert await store.audit.newest(3, "run") == entries[:1:-1]


@pytest.fixture
def backend(tmp_path, chosen):
    opened = backend_for(settings_for(tmp_path, chosen))
    opened.open()
    yield opened
    opened.close()


def adding(*ids):
    return lambda connection: [
        connection.execute(insert(sessions).values(id=name, body=b"")) for name in ids
    ]


def session_ids(backend):
    with backend.engine.connect() as connection:
        return sorted(found.id for found in connection.execute(sessions.select()))


def test_a_commit_is_all_or_nothing(backend):
    with pytest.raises(IntegrityError):
        backend.commit(1, adding("a", "b", "a"))
    backend.commit(1, adding("c"))
    assert session_ids(backend) == ["c"]


async def test_nul_huge_integers_and_key_order_survive_a_run(virtual_clock, tmp_path, chosen):
    @yukta.processor("ECHO")
    async def echo(message, options, context):
        context.log(message.payload["z"])
        return message.payload

    async with yukta.open_engine(tmp_path, plugins=[echo], settings=chosen) as engine:
        execution = await start(engine, chain(node("é%", echo), description="\0"), AWKWARD)
        await execution.wait()
        [stored] = (await engine.execution(execution.id).wait()).results
        assert encode_json(stored) == encode_json(AWKWARD)
        log = await engine.history.log(execution.id)
        assert AWKWARD["z"] in [entry.message for entry in log.entries]
        saved = await engine.store.definitions.session(SESSION)
        assert saved.workflows["main"].description == "\0"


@pytest.mark.parametrize(
    "name",
    ["a\0b", "é" * 256, "".join(map(chr, range(0x20000, 0x20100)))],
    ids=["NUL", "long", "wide"],
)
async def test_no_name_that_passes_validation_stops_the_writer(
    virtual_clock, tmp_path, chosen, name
):
    workflow = chain(node(name, "DELAY", delayMs=1))
    async with yukta.open_engine(tmp_path, settings=chosen) as engine:
        try:
            await engine.apply(session(session_id=name, **{name: workflow}))
            outcome = await (await engine.start(name, name, idempotency_key=name)).wait()
            assert outcome.status == "SUCCESS"
        except yukta.Invalid:
            assert "\0" in name
        assert (await (await start(engine, chain())).wait()).status == "SUCCESS"


async def test_each_caller_gets_its_own_patience_with_a_commit(virtual_clock):
    commit, gave_up = Commit(1), {}

    async def ask(name, after, stays=math.inf):
        await trio.sleep(after)
        with trio.move_on_after(stays):
            assert not await commit.is_done_within(10)
            gave_up[name] = round(trio.current_time())

    async with trio.open_nursery() as nursery:
        nursery.start_soon(ask, "leaves early", 0, 5)
        nursery.start_soon(ask, "second", 2)
        nursery.start_soon(ask, "third", 7)
    assert gave_up == {"second": 12, "third": 17}


async def test_a_reader_is_woken_by_the_next_append_only(store):
    feed = store.new_journal("run")["feed"]
    grown = feed.grown()
    feed.save({})
    assert not grown.is_set()
    feed.append(b"1")
    assert (grown.is_set(), feed.grown().is_set()) == (True, False)


async def test_a_line_too_long_for_a_row_is_refused_and_the_feed_goes_on(store):
    feed = store.new_journal("run")["feed"]
    with pytest.raises(yukta.BadInput, match="257 MB cannot be stored"):
        feed.append(bytes(257 << 20))
    feed.append(b"1")
    assert (await lines_of(store, feed), feed.end) == ([b"1"], 1)


async def test_unresolved_runs_are_counted_and_listed_until_their_tree_is_resolved(store):
    async def listed(unresolved):
        await store.barrier()
        return [run.id for run in await store.runs.page(RunFilter(unresolved=unresolved), 9)]

    store.runs.save(row("a", status=Status.FAILURE, unresolved=FAILED))
    store.runs.save(row("b"))
    store.runs.save(row("hidden", status=Status.PENDING, unresolved=FAILED))
    assert (await listed(True), await listed(False)) == (["a"], ["b"])
    assert await store.runs.count_unresolved() == 1
    store.runs.resolve_tree("a")
    assert (await listed(True), await store.runs.count_unresolved()) == ([], 0)


async def test_a_forgotten_key_no_longer_finds_its_run(store):
    for place, run_id in enumerate("ab"):
        store.runs.save(row(run_id, idempotency_key=f"key/{place}"))
    store.runs.forget_keys(["a"])
    await store.barrier()
    assert [run.id for run in await store.runs.started_with("key")] == ["b"]


async def save_sessions(store, *session_ids):
    """Each with a version, an entry, and a run that has ended."""
    workflow = Workflow(workflow_id="w", nodes=[], edges=[])
    for name in session_ids:
        store.definitions.save_session(Session(session_id=name, workflows={"w": workflow}))
        store.definitions.add_version(name, workflow, "h", [])
        store.entries.of(name).put("space", "key", 1)
        store.runs.save(row(name, now(), session_id=name, status=Status.SUCCESS, ended_at=now()))
        store.new_journal(name)["feed"].append(b"1")
    await store.barrier()


async def test_sessions_are_paged_in_the_order_of_their_code_points(store):
    await save_sessions(store, "b", "a", "Z")
    assert await store.definitions.session_ids(2) == ["Z", "a"]
    assert await store.definitions.session_ids(2, after="a") == ["b"]


async def test_deleting_a_session_leaves_nothing_of_it_and_all_of_another(store):
    await save_sessions(store, "gone", "kept")
    store.definitions.delete_session("gone")
    store.entries.of("gone").clear()
    store.retention.hide_session("gone")
    await store.barrier()
    assert await store.runs.get("gone") is None
    await store.retention.clear_session("gone")
    assert await store.definitions.session_ids() == ["kept"]
    assert await store.definitions.contents("gone") == Contents(0, 0, 0)
    assert await store.definitions.contents("kept") == Contents(1, 1, 1)
    journals = await store.journals(["gone", "kept"])
    assert {name: list(feeds) for name, feeds in journals.items()} == {"gone": [], "kept": ["feed"]}


@pytest.mark.parametrize(("note", "stored"), [("NUL \0 𝄞", "NUL \0 𝄞"), ("", None)])
async def test_a_versions_note_is_replaced_or_removed(store, note, stored):
    await save_sessions(store, "s")
    [version] = await store.definitions.versions("s", "w")
    for each in ("first", note):
        store.definitions.set_note("s", "w", version.id, each)
    await store.barrier()
    assert [each.note for each in await store.definitions.versions("s", "w")] == [stored]


@pytest.mark.parametrize(("max_age", "is_kept"), [("0", True), ("1d", False)])
async def test_a_max_age_of_zero_keeps_runs_of_any_age(tmp_path, chosen, max_age, is_kept):
    async with open_store(settings_for(tmp_path, chosen | {"retention.max-age": max_age})) as store:
        store.runs.save(row("old", status=Status.SUCCESS, ended_at=2.0))
        await store.barrier()
        await store.retention.sweep()
        assert bool(await store.runs.get("old")) == is_kept
