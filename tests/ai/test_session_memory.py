"""SESSION_MEMORY."""

import pytest
import trio

import yukta
from tests.ai.rig import error_of, many
from tests.nodes.rig import problems
from tests.support.crashes import Crashes
from tests.support.workflows import chain, node, session

LOAD = {"mode": "load", "sessionId": "${payload.id}", "message": "${payload.say}"}
REPLY = {"content": "'Re ' + payload.say", "history": "payload.history"}


def chat(**more):
    return chain(
        node("load", "SESSION_MEMORY", **LOAD | more),
        node("reply", "MAPPER", mode="PROJECTION", mapping=REPLY),
        node("append", "SESSION_MEMORY", mode="append", **more),
    )


async def say(engine, text, conversation="c", session_id="test", workflow=None):
    """The history that the turn was shown."""
    await engine.apply(session(workflow or chat(), session_id))
    run = await engine.start(session_id, "main", {"id": conversation, "say": text})
    return [turn["content"] for turn in (await run.wait()).results[0]["history"]]


async def test_a_conversation_outlasts_a_restart_and_keeps_its_latest_turns(tmp_path):
    workflow = chat(maxTurns=3)
    async with yukta.open_engine(tmp_path) as engine:
        assert await say(engine, "a", workflow=workflow) == []
        assert await say(engine, "b", workflow=workflow) == ["a", "Re a"]
    async with yukta.open_engine(tmp_path) as engine:
        assert await say(engine, "c", workflow=workflow) == ["Re a", "b", "Re b"]
        assert await say(engine, "d", conversation="other") == []


@pytest.mark.parametrize(("scope", "seen"), [("session", []), ("server", ["a", "Re a"])])
async def test_sessions_share_conversations_only_if_told_to(scope, seen):
    async with yukta.open_engine(None) as engine:
        await say(engine, "a", session_id="one", workflow=chat(scope=scope))
        assert await say(engine, "b", session_id="two", workflow=chat(scope=scope)) == seen


async def test_a_question_that_got_no_answer_is_not_doubled_when_asked_again():
    async with yukta.open_engine(None) as engine:
        await say(engine, "a", workflow=chain(node("load", "SESSION_MEMORY", **LOAD)))
        assert await say(engine, "a") == []
        assert await say(engine, "a") == ["a", "Re a"]


async def test_turns_in_hand_at_once_are_all_kept_in_order():
    items = [{"id": "c", "say": str(n)} for n in range(20)]
    last = (await many("SESSION_MEMORY", LOAD, items)).results[-1]
    assert last["history"] == [{"role": "user", "content": str(n)} for n in range(19)]


async def test_runs_that_speak_at_once_lose_no_turn():
    async with yukta.open_engine(None) as engine:
        await engine.apply(session(chat()))
        turns = [{"id": "c", "say": letter} for letter in "abcde"]
        for run in await engine.start_batch("test", "main", turns):
            await run.wait()
        assert len(set(await say(engine, "z"))) == 10


async def test_an_idle_conversation_is_forgotten(virtual_clock):
    async with yukta.open_engine(None, settings={"session-memory.ttl": "1h"}) as engine:
        await say(engine, "a")
        await trio.sleep(3000)
        await say(engine, "b")
        await trio.sleep(3000)
        assert len(await say(engine, "c")) == 4
        await trio.sleep(3601)
        assert await say(engine, "d") == []


async def test_a_crash_neither_loses_nor_doubles_a_turn(tmp_path, virtual_clock):
    own = {"id": "#uuid()", "say": "'a'"}
    workflow = chain(
        node("own", "MAPPER", mode="PROJECTION", mapping=own),
        *chat()["nodes"][1:-1],
        node(
            "again", "SESSION_MEMORY", mode="load", sessionId="${metadata.sessionId}", message="b"
        ),
    )
    trials = await Crashes(tmp_path, workflow).everywhere(lands=(False,))
    assert [turn["content"] for turn in trials[0].outcome.results[0]["history"]] == ["a", "Re a"]


async def test_a_conversation_needs_an_id():
    assert await problems("SESSION_MEMORY", {"mode": "load", "message": "a"}) == ["sessionId"]
    assert "sessionId is empty" in await error_of("SESSION_MEMORY", LOAD, {"id": "", "say": "a"})
