"""KV_STORE."""

import pytest

import yukta
from tests.nodes.rig import through
from tests.support.crashes import Crashes
from tests.support.workflows import SESSION, chain, each, node, run, session


def store(op, node_id="kv", **config):
    return node(node_id, "KV_STORE", op=op, **config)


async def test_a_value_is_put_read_and_deleted_across_restarts(tmp_path):
    async def value(op, **payload):
        workflow = chain(store(op, namespace="n"))
        (result,) = (await run(workflow, {"key": "k", **payload}, data_dir=tmp_path)).results
        assert result["key"] == "k"
        return result["value"]

    assert await value("put", value=False) is False
    assert [await value(op) for op in ("get", "delete", "get")] == [False, False, None]


async def test_increments_from_runs_side_by_side_are_all_counted():
    async with yukta.open_engine(None) as engine:
        await engine.apply(session(chain(store("incr", key="${payload.name}"))))
        runs = [await engine.start(SESSION, "main", {"name": 7, "value": 2}) for _ in range(20)]
        sums = [(await each.wait()).results[0]["value"] for each in runs]
    assert sorted(sums) == list(range(2, 42, 2))


@pytest.mark.parametrize(("scope", "sums"), [("session", [1, 1]), ("server", [1, 2])])
async def test_a_session_has_its_own_entries_unless_it_shares_them(scope, sums):
    async with yukta.open_engine(None) as engine:
        for name, expected in zip("ab", sums, strict=True):
            await engine.apply(session(chain(store("incr", key="k", scope=scope)), name))
            outcome = await (await engine.start(name, "main")).wait()
            assert outcome.results == [{"key": "k", "value": expected}]


@pytest.mark.parametrize(
    ("config", "payloads", "cause"),
    [
        ({"op": "get"}, [{}], "payload.key"),
        ({"op": "put"}, [{"key": "k"}], "no field 'value'"),
        ({"op": "incr"}, [{"key": "k", "value": 1.5}], "whole number"),
        ({"op": "incr", "maxEntries": 1}, [{"key": key} for key in "aab"], "room for the key 'b'"),
    ],
)
async def test_a_change_that_cannot_be_made_names_its_cause(config, payloads, cause):
    assert cause in (await through("KV_STORE", config, payloads)).error


async def test_no_crash_applies_an_increment_twice(virtual_clock, tmp_path):
    workflow = chain(each(), store("incr", key="${run.id}"))
    crashes = Crashes(
        tmp_path,
        workflow,
        {"items": [{}, {}]},
        shape=lambda results: results and [result["value"] for result in results],
    )
    trials = await crashes.everywhere()
    assert [result["value"] for result in trials[-1].outcome.results] == [1, 2]
