import pytest
import trio

import yukta
from tests.engine.rig import approval, rigged, running
from tests.support.workflows import SESSION, chain, node
from yukta.commands import Restart, SignalNode
from yukta.model import digest


def says(number, *before):
    return chain(*before, node("say", "MAPPER", mode="PROJECTION", mapping={"v": str(number)}))


async def said(run):
    return (await run.end()).results[0]["v"]


async def versions(rig):
    """Newest first."""
    return [version.id for version in await rig.engine.store.definitions.versions(SESSION, "main")]


async def test_a_run_keeps_its_version_through_an_edit_and_a_reopening(virtual_clock, tmp_path):
    async with running(says(1, approval()), data_dir=tmp_path) as run:
        for number in range(2, 25):
            await run.rig.apply(says(number))
    async with rigged(data_dir=tmp_path) as rig:
        old, new = await rig.adopt(run).send(SignalNode("a", "go", "approve")), await rig.start()
        assert (await said(old), await said(new)) == (1, 24)


async def test_a_queued_run_and_a_restart_keep_their_version(virtual_clock):
    settings = {"execution.max-concurrent": 1}
    async with running(says(1, approval(onTimeout="CONTINUE")), settings=settings) as first:
        queued = await first.rig.start()
        await first.rig.apply(says(2))
        assert (await said(queued), await said(await first.send(Restart()))) == (1, 1)


async def test_the_newest_20_versions_are_kept_and_an_identical_save_adds_none(virtual_clock):
    async with rigged() as rig:
        saved = []
        for number in range(25):
            await rig.apply(says(number))
            await rig.apply(says(number))
            saved.append((await versions(rig))[0])
        assert await versions(rig) == saved[:4:-1] == sorted(saved[5:], reverse=True)


async def test_a_start_can_name_a_saved_version(virtual_clock):
    async with rigged(says(1)) as rig:
        await rig.apply(says(2))
        assert await said(await rig.start({"yukta.version": (await versions(rig))[1]})) == 1
        with pytest.raises(yukta.NotFound, match="Version"):
            await rig.start({"yukta.version": "none"})


async def test_a_rollback_is_a_new_version_and_brings_back_a_removed_workflow(virtual_clock):
    async with rigged(says(1)) as rig:
        assert (await rig.apply(None, other=says(2))).removed_workflows == ["main"]
        with pytest.raises(yukta.NotFound, match="has: other"):
            await rig.start()
        await rig.engine.catalogue.roll_back(SESSION, "main", *await versions(rig))
        assert (await said(await rig.start()), len(await versions(rig))) == (1, 2)


async def test_one_invalid_workflow_changes_nothing(virtual_clock):
    async with rigged(says(1)) as rig:
        with pytest.raises(yukta.Invalid, match="NO_SUCH_TYPE"):
            await rig.apply(says(2), other=chain(node("a", "NO_SUCH_TYPE")))
        assert (await said(await rig.start()), len(await versions(rig))) == (1, 1)


async def test_a_definition_is_a_copy_of_what_the_caller_gave(virtual_clock):
    workflow = says(1)
    async with rigged(workflow) as rig:
        workflow["nodes"][1]["config"]["mapping"]["v"] = "2"
        stored = (await rig.engine.catalogue.session(SESSION)).workflows["main"]
        assert stored.nodes[1].config["mapping"] == {"v": "1"}


async def test_equal_graphs_under_two_names_are_two_workflows(virtual_clock):
    async with rigged(says(1), other=says(1)) as rig:
        for name in ("main", "other"):
            assert (await (await rig.start(workflow_id=name)).end()).snapshot.workflow_id == name


async def test_simultaneous_starts_share_one_preparation(virtual_clock, tmp_path):
    prepared = []

    @yukta.processor("COUNTED", prepare=lambda options, site: prepared.append(1) or options)
    async def counted(message, options, context):
        return yukta.KEEP

    async with rigged(chain(node("a", counted)), plugins=[counted], data_dir=tmp_path):
        prepared.clear()
    async with rigged(plugins=[counted], data_dir=tmp_path) as rig:
        async with trio.open_nursery() as nursery:
            for _ in range(20):
                nursery.start_soon(rig.start)
        assert (len(await rig.history()), len(prepared)) == (20, 1)


async def test_after_simultaneous_edits_runs_use_the_newest_version(virtual_clock):
    async with rigged() as rig:
        async with trio.open_nursery() as nursery:
            for number in range(8):
                nursery.start_soon(rig.apply, says(number))
        newest, *older = await versions(rig)
        pinned = await rig.start({"yukta.version": newest})
        assert (await said(await rig.start()), len(older)) == (await said(pinned), 7)


async def test_the_hashes_that_are_shown_are_keyed_by_the_store(virtual_clock, tmp_path, durable):
    async def shown(**where):
        async with rigged(**where) as rig:
            await rig.apply(says(1))
            [version] = await versions(rig)
            snapshot = (await (await rig.start()).end()).snapshot
            return version.partition("-")[2], snapshot.definition_version

    first = await shown(data_dir=tmp_path, settings=durable)
    assert await shown(data_dir=tmp_path, settings=durable) == first
    assert set(first).isdisjoint(await shown(data_dir=tmp_path / "another"))


async def test_a_version_from_before_the_store_had_a_key_keeps_its_id(virtual_clock, tmp_path):
    async with rigged(data_dir=tmp_path) as rig:
        rig.engine.store.keyed_hash = lambda content: digest(content.decode())
        await rig.apply(says(1))
        [old] = await versions(rig)
    async with rigged(data_dir=tmp_path) as rig:
        run = await rig.start()
        assert await said(run) == 1
        await rig.apply(says(1))
        assert await versions(rig) == [old]
        await rig.apply(says(2))
        assert await said(await rig.start({"yukta.version": old})) == 1
        assert await said(await run.send(Restart())) == 1
