"""MAPPER in the mode SCRIPT."""

from decimal import Decimal

import psutil
import pytest
import trio

import yukta
from tests.nodes.rig import problems, through
from tests.support.crashes import Crashes
from tests.support.values import LONG
from tests.support.workflows import SESSION, chain, node, run, session
from yukta import commands
from yukta.model import StopMode, encode_json

BIG = 2**70 + 1


def script(source, **config):
    return chain(node("js", "MAPPER", mode="SCRIPT", mapping=source, **config))


def workers():
    children = psutil.Process().children()
    return [child for child in children if "_script_worker.py" in " ".join(child.cmdline())]


async def outcomes(sources, payload=None, settings=None):
    """Each script in turn, on one engine."""
    async with yukta.open_engine(None, settings=settings) as engine:
        await engine.apply(session(**{f"w{n}": script(each) for n, each in enumerate(sources)}))
        return [
            await (await engine.start(SESSION, f"w{n}", payload)).wait()
            for n in range(len(sources))
        ]


async def test_the_last_expression_is_the_result(virtual_clock):
    expected = {
        "const twice = payload.n * 2; ({twice, from: message.sourceNodeId})": {
            "twice": 4,
            "from": "in",
        },
        "[start.n, metadata, payload.text + '😀']": [2, {}, "a\0\né😀"],
        "let nothing": None,
        "[new Set([1, 1]), new Map([['a', 1]]), new Date(0)]": [
            [1],
            {"a": 1},
            "1970-01-01T00:00:00.000Z",
        ],
        "globalThis.left = 1; Array.prototype.map = null; 0": 0,
        "[typeof left, typeof require, typeof std, typeof fetch].map(String)": ["undefined"] * 4,
    }
    found = await outcomes(list(expected), {"n": 2, "text": "a\0\né"})
    assert [outcome.results for outcome in found] == [[value] for value in expected.values()]


async def test_big_integers_stay_intact_or_are_refused():
    payload = {"id": BIG, "odd": -(2**53) - 1, "mass": 1e18, "text": str(BIG)}
    sources = ["payload", "payload.id + 1n", "payload.id + 1", "({n: Number(payload.odd)})"]
    same, added, mixed, rounded = await outcomes(sources, payload)
    assert (encode_json(same.results), added.results) == (encode_json([payload]), [BIG + 1])
    assert "TypeError" in mixed.error
    assert "field 'n'" in rounded.error


async def test_a_long_decimal_leaves_with_its_digits_or_fails_the_message():
    payload = {"n": Decimal(LONG), "tiny": Decimal("1e-400"), "zero": -0.0, "text": f"[{LONG}]"}
    expected = {
        "payload": payload,
        "JSON.parse(JSON.stringify(payload)).n": Decimal(LONG),
        "JSON.parse(payload.text, (key, value) => key ? [value] : value)": [[Decimal(LONG)]],
        "[`${payload.n}`, String(payload.n), [payload.n].join()]": [LONG] * 3,
        "[Number(payload.n), payload.n > 5, payload.n.toString().length]": [float(LONG), True, 19],
        "[0, 1234567890123456.8]": [0, 1234567890123456.8],
    }
    failing = ["payload.n + 1", "'Total: ' + payload.n", "({...payload.n})"]
    found = await outcomes([*expected, *failing], payload)
    results = [outcome.results for outcome in found[: len(expected)]]
    assert repr(results) == repr([[value] for value in expected.values()])
    assert all("more digits than" in outcome.error for outcome in found[len(expected) :])


async def test_a_script_that_fails_says_why_and_the_next_one_runs():
    expected = {
        "1;\npayload.a.b": "cannot read property 'b' of undefined (line 2)",
        "throw {code: 7}": '{"code":7}',
        "({total: payload.gone * 2})": "'total' is NaN",
        "(async () => 1)()": "promise",
        "'\\ud800'": "not JSON",
        "(function f() { f() })()": "call stack",
        "for (;;) {}": "timeout-ms (300)",
        "/(a+)+$/.test('a'.repeat(60) + '!')": "timeout-ms (300)",
        "const all = []; for (;;) all.push({})": "max-memory",
        "new ArrayBuffer(4e8)": "max-memory",
    }
    settings = {"script.timeout-ms": 300, "script.max-memory": "4MB", "script.workers": 1}
    *failures, last = await outcomes([*expected, "1"], settings=settings)
    for outcome, cause in zip(failures, expected.values(), strict=True):
        assert cause in outcome.error
    assert (last.results, workers()) == ([1], [])


async def test_a_looping_script_holds_up_no_other_and_a_stop_kills_it():
    async with yukta.open_engine(None, settings={"script.timeout-ms": 600_000}) as engine:
        await engine.apply(session(script("for (;;) {}"), quick=script("1")))
        looping = await engine.start(SESSION, "main")
        assert (await (await engine.start(SESSION, "quick")).wait()).results == [1]
        assert len(workers()) == 2
        await engine.command(looping.id, commands.StopWorkflow(StopMode.KILL))
        assert (await looping.wait()).status == "STOPPED"
        assert len(workers()) == 1


async def test_many_runs_share_a_bounded_pool():
    async with yukta.open_engine(None, settings={"script.workers": 2}) as engine:
        await engine.apply(session(script("payload.n")))
        runs = [await engine.start(SESSION, "main", {"n": n}) for n in range(20)]
        assert [(await each.wait()).results for each in runs] == [[n] for n in range(20)]
        assert len(workers()) == 2


async def test_a_worker_that_was_killed_while_idle_is_replaced():
    async with yukta.open_engine(None) as engine:
        await engine.apply(session(script("1")))
        await (await engine.start(SESSION, "main")).wait()
        (worker,) = workers()
        worker.kill()
        while worker.status() != psutil.STATUS_ZOMBIE or worker.num_threads() > 1:
            await trio.lowlevel.checkpoint()
        assert (await (await engine.start(SESSION, "main")).wait()).results == [1]


@pytest.mark.parametrize(
    ("drop_original", "expected"),
    [(True, [{"a.b": 1}, 5, {}]), (False, [{"js": 0, "a.b": 1}, {"js": 1}, {"js": 2}])],
)
async def test_a_result_replaces_the_payload_or_is_laid_over_it(drop_original, expected):
    source = "[() => ({'a.b': 1}), () => 5][payload.js]()"
    config = {"mode": "SCRIPT", "mapping": source, "strictMode": False}
    payloads = [{"js": n} for n in range(3)]
    result = await through("MAPPER", config | {"dropOriginal": drop_original}, payloads)
    assert result.payloads() == expected


async def test_a_script_can_be_the_target_of_a_loop():
    target = {"mode": "SCRIPT", "mapping": "({n: payload.n * 2})"}
    config = {"targetPluginId": "MAPPER", "targetConfig": target, "exitCondition": "payload.n > 5"}
    outcome = await run(chain(node("loop", "LOOP_PREDICATE", **config)), {"n": 1})
    assert outcome.results == [{"n": 8}]


async def test_a_script_survives_a_crash_at_every_commit(virtual_clock, tmp_path):
    await Crashes(tmp_path, script("payload.n + 1"), {"n": 1}).everywhere(lands=(False,))
    assert workers() == []


@pytest.mark.parametrize("mapping", ["1 +", "return 1", "(" * 100_000, {"a": "1"}], ids=range(4))
async def test_a_script_that_does_not_compile_is_refused(mapping):
    assert await problems("MAPPER", {"mode": "SCRIPT", "mapping": mapping}) == ["mapping"]
