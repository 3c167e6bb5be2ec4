"""Triggers, the console, and the catalogue as a whole."""

import subprocess
import sys
from collections import defaultdict

import pytest

import yukta
from tests.nodes.rig import watcher
from tests.support.workflows import chain, each, line, node, run, start
from yukta.nodes import BUILT_IN
from yukta.plugin import declared_options


def from_trigger(node_type, **config):
    return line(node("in", node_type, **config), node("out", "CONSOLE_TERMINAL"))


@pytest.mark.parametrize(
    ("node_type", "payload", "result"),
    [
        ("API_TRIGGER", {"a": 1}, {"a": 1}),
        ("api-trigger", None, {}),
        ("CONSTANT_SOURCE", {"a": 1}, {}),
        ("ONE_SHOT", None, {}),
    ],
)
async def test_a_trigger_emits_one_message(node_type, payload, result):
    assert (await run(from_trigger(node_type), payload)).results == [result]


async def test_constants_nest_and_only_their_strings_are_filled():
    variables = {"db.port": 5, "db.by": "${context.nodeId}", "on": True, "raw": ["${x}"], "z": None}
    outcome = await run(from_trigger("CONSTANT_SOURCE", variables=variables))
    assert outcome.results == [
        {"db": {"port": 5, "by": "in"}, "on": True, "raw": ["${x}"], "z": None}
    ]


@pytest.mark.parametrize("text", ["${payload.name}", "by ${metadata.user}", "${message.id}"])
async def test_a_constant_that_needs_a_message_is_refused_before_it_runs(text):
    with pytest.raises(yukta.Invalid, match=r"variables\.who.*a trigger gets none.*\$\{start\}"):
        await run(from_trigger("CONSTANT_SOURCE", variables={"who": text}))


async def test_a_dotted_constant_adds_to_an_object():
    source = from_trigger("CONSTANT_SOURCE", variables={"db": {"port": 5}, "db.host": "here"})
    assert (await run(source)).results == [{"db": {"port": 5, "host": "here"}}]


async def test_constants_that_would_overwrite_each_other_are_refused():
    with pytest.raises(yukta.Invalid, match=r"variables.*a\.b"):
        await run(from_trigger("CONSTANT_SOURCE", variables={"a": 1, "a.b": 2}))


async def test_constants_can_go_to_the_metadata():
    watch = watcher(seen := defaultdict(list))
    source = node("in", "CONSTANT_SOURCE", variables={"a": 1}, target="METADATA")
    await run(line(source, node("out", watch)), plugins=[watch])
    assert [(message.payload, message.metadata) for message in seen["out"]] == [({}, {"a": 1})]


async def test_the_console_keeps_every_result_and_logs_the_first_thousand():
    async with yukta.open_engine(None) as engine:
        execution = await start(engine, chain(each()), {"items": list(range(1100))})
        outcome = await execution.wait()
        log = await engine.history.log(execution.id)
    printed = [entry.message for entry in log.entries if entry.stream == "STDOUT"]
    assert (outcome.results, printed) == (list(range(1100)), list(map(str, range(1000))))


@pytest.mark.parametrize("node_type", BUILT_IN, ids=lambda node_type: node_type.name)
def test_every_type_and_option_is_described(node_type):
    assert node_type.description
    assert all(option.notes.doc for option in declared_options(node_type.options).values())


def test_the_http_library_is_not_imported_before_it_is_needed():
    check = "import sys, yukta.nodes; sys.exit('httpx2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
