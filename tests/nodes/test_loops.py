"""LOOP_PREDICATE and LOOP_STREAM."""

import pytest
import trio

import yukta
from tests.nodes.rig import problems, through
from tests.support.crashes import Crashes, World, until_crash
from tests.support.workflows import chain, node, run, start
from yukta import commands

COUNT = {
    "targetPluginId": "MAPPER",
    "targetConfig": {"mode": "PROJECTION", "mapping": {"n": "payload.n + 1"}},
}


def scripted(*script):
    """A target that raises what `script` says, round by round, and otherwise counts."""
    inputs, coming = [], iter(script)

    @yukta.processor("TARGET")
    async def target(message, options, context):
        inputs.append(message.payload["n"])
        if error := next(coming, None):
            raise error
        return yukta.Output({"n": inputs[-1] + 1}, metadata={f"round{len(inputs)}": True})

    return target, inputs


def loop(kind="LOOP_PREDICATE", until="payload.n == 2", **config):
    return chain(node("loop", kind, targetPluginId="TARGET", exitCondition=until, **config))


async def test_a_predicate_loop_emits_the_last_round_under_the_same_id():
    result = await through("LOOP_PREDICATE", COUNT | {"exitCondition": "payload.n > 2"}, [{"n": 0}])
    assert result.payloads() == [{"n": 3}]
    assert result.messages()[0].id == result.inputs[0].id


async def test_a_stream_loop_emits_every_round_as_a_message_of_its_own():
    config = COUNT | {"exitCondition": "#iterationCount == 3"}
    result = await through("LOOP_STREAM", config, [{"n": 0}])
    assert result.payloads() == [{"n": 1}, {"n": 2}, {"n": 3}]
    assert len({message.id for message in result.messages()}) == 3


@pytest.mark.parametrize(("kind", "emitted"), [("LOOP_PREDICATE", [2]), ("LOOP_STREAM", [1, 2])])
async def test_without_a_condition_there_is_one_round(kind, emitted):
    config = {"targetPluginId": "SPLITTER", "targetConfig": {"itemsPath": "payload"}}
    assert (await through(kind, config, [[1, 2], []])).payloads() == emitted


async def test_metadata_builds_up_from_round_to_round():
    target, _ = scripted()
    workflow = loop(until="metadata['round1'] == true and metadata['round3'] == true")
    assert (await run(workflow, {"n": 0}, plugins=[target])).results == [{"n": 3}]


@pytest.mark.parametrize(
    ("limit", "last"),
    [({"maxIterations": 4}, 4), ({"maxDuration": "PT100S", "delayInterval": "PT40S"}, 3)],
)
async def test_a_limit_fails_the_loop_or_ends_it(virtual_clock, limit, last):
    config = COUNT | {"exitCondition": "false"} | limit
    assert next(iter(limit)) in (await through("LOOP_PREDICATE", config, [{"n": 0}])).error
    lenient = await through("LOOP_PREDICATE", config | {"onLimit": "CONTINUE"}, [{"n": 0}])
    assert lenient.payloads() == [{"n": last}]


@pytest.mark.parametrize("strategy", ["RETRY", "SKIP"])
async def test_a_failed_round_is_counted_and_its_input_tried_again(strategy):
    target, inputs = scripted(None, OSError("away"))
    workflow = loop(until="#iterationCount == 3", failureStrategy=strategy)
    assert (await run(workflow, {"n": 0}, plugins=[target])).results == [{"n": 2}]
    assert inputs == [0, 1, 1]


async def test_a_retry_of_the_node_goes_on_from_the_round_that_aborted(virtual_clock):
    target, inputs = scripted(None, OSError("away"))
    outcome = await run(loop(engine={"retry": {}}), {"n": 0}, plugins=[target])
    assert (outcome.results, inputs) == ([{"n": 2}], [0, 1, 1])


@pytest.mark.parametrize(
    ("strategy", "error"), [("ESCALATE", OSError("away")), ("RETRY", yukta.Fatal("away"))]
)
async def test_no_policy_absorbs_an_error_that_ends_the_run(virtual_clock, strategy, error):
    target, inputs = scripted(error)
    workflow = loop(failureStrategy=strategy, engine={"retry": {}, "onError": "CONTINUE"})
    outcome = await run(workflow, {"n": 0}, plugins=[target])
    assert (outcome.status, inputs) == ("FAILURE", [0])
    assert "away" in outcome.error


async def test_neither_a_pause_nor_downtime_counts_toward_the_time_limit(virtual_clock, tmp_path):
    target, inputs = scripted()
    workflow = loop(until="payload.n == 4", delayInterval="PT10S")
    async with until_crash(tmp_path, plugins=[target]) as engine:
        execution = await start(engine, workflow, {"n": 0})
        for command, seconds in (commands.PauseWorkflow(), 5), (commands.ResumeWorkflow(), 600):
            await trio.sleep(seconds)
            await engine.command(execution.id, command)
        await trio.sleep(5)
    await trio.sleep(600)
    async with yukta.open_engine(tmp_path, plugins=[target]) as engine:
        assert (await engine.execution(execution.id).wait()).results == [{"n": 4}]
    assert inputs == [0, 1, 2, 3]


async def test_a_stop_ends_the_wait_between_rounds(virtual_clock):
    target, inputs = scripted()
    async with yukta.open_engine(None, plugins=[target]) as engine:
        execution = await start(engine, loop(delayInterval="PT50S"), {"n": 0})
        await trio.sleep(1)
        await engine.command(execution.id, commands.StopWorkflow())
        with trio.fail_after(1):
            outcome = await execution.wait()
    assert (outcome.status, outcome.results, inputs) == ("STOPPED", [], [0])


@pytest.mark.parametrize("kind", ["LOOP_PREDICATE", "LOOP_STREAM"])
async def test_no_finished_round_is_repeated_after_a_crash(virtual_clock, tmp_path, kind):
    world = World()

    @yukta.processor("TARGET")
    async def target(message, options, context):
        return await world.call(context, {"n": message.payload["n"] + 1})

    workflow = loop(kind, delayInterval="PT1S")
    crashes = Crashes(tmp_path, workflow, {"n": 0}, plugins=[target], world=world)
    trials = await crashes.everywhere(lands=(False,))
    assert len(trials[0].calls) == 2


@pytest.mark.parametrize(
    ("config", "place"),
    [
        ({"targetPluginId": "MAPER"}, "targetPluginId"),
        ({"targetPluginId": "CONSOLE_TERMINAL"}, "targetPluginId"),
        ({"targetPluginId": "DELAY", "targetConfig": {"delayMs": 0}}, "targetConfig.delayMs"),
    ],
)
async def test_the_target_is_validated_with_the_loop(config, place):
    assert await problems("LOOP_STREAM", config) == [place]
