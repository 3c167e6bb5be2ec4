"""CLASSIFY, GATE, SCORE, ASK, ANOMALY and DEDUPE."""

import json

import pytest
import trio

import yukta
from tests.ai.models import complains, says
from tests.ai.rig import error_of, result_of
from tests.nodes.rig import problems, through
from tests.support.http_mock import Answer
from tests.support.workflows import chain, each, node, start

LABELS = {"bug": "Broken", "bill": "Money", "other": "The rest"}
QUESTIONS = {
    "kind": {"type": "choice", "instructions": "Kind?", "criteria": LABELS},
    "urgent": {"type": "yesno", "instructions": "Urgent?"},
    "mood": {"type": "score", "instructions": "Mood?", "criteria": ["calm", "cross", "irate"]},
}


def judges(**answer):
    return says(f"Here:\n{json.dumps({'answer': answer})}\nHope it helps.")


def echo(request):
    """A model whose answer is the state that it was shown."""
    return says(request.json["messages"][-1]["content"])


async def verdicts(node_type, config, payloads, key, *ports):
    """The verdicts by port. Each message keeps its payload."""
    trial = await through(node_type, config, payloads, ports=ports)
    assert all(payload in payloads for port in ports for payload in trial.payloads(port))
    return [[message.metadata[key] for message in trial.messages(port)] for port in ports]


async def test_classify_routes_by_label_unless_it_is_unsure(model):
    answers = [{"choice": "bug", "probability": 0.75}, {"choice": "bill", "probability": 0.5}]
    config = model(echo, labels=LABELS, routeByLabel=True)
    ports = ("bug", "bill", "other", "uncertain")
    (sure,), bill, _, (unsure,) = await verdicts(
        "CLASSIFY", config, answers, "classification", *ports
    )
    odds = {"bug": 0.75, "bill": 0.125, "other": 0.125}
    assert sure == answers[0] | {"label": "bug", "probabilities": odds, "uncertain": False}
    assert (bill, unsure["label"], unsure["uncertain"]) == ([], "bill", True)
    assert model.asked[0]["temperature"] == 0


async def test_gate_passes_from_its_threshold_and_clamps(model):
    answers = [{"probability": p} for p in (0.5, "0.49", 7, -1)]
    config = model(echo, question="OK?", into="ok")
    passed, rejected = await verdicts("GATE", config, answers, "ok", "pass", "reject")
    assert passed == [{"probability": p, "passed": True} for p in (0.5, 1)]
    assert rejected == [{"probability": p, "passed": False} for p in (0.49, 0)]


async def test_score_names_the_nearest_level(model):
    config = model(echo, question="How?", levels=["low", "mid", "top"], threshold=1)
    answers = [{"score": score} for score in (0.5, 1.4, 9)]
    assert await verdicts("SCORE", config, answers, "score", "high", "low") == [
        [{"score": 1.4, "level": "mid"}, {"score": 2, "level": "top"}],
        [{"score": 0.5, "level": "mid"}],
    ]


async def test_ask_puts_all_its_questions_in_one_call(model):
    reply = {
        "kind": {"choice": "bug", "probability": 1},
        "urgent": {"probability": 0.2},
        "mood": {"score": 1},
    }
    ((found,),) = await verdicts(
        "ASK", model(echo, questions=QUESTIONS), [reply], "answers", "default"
    )
    assert found["kind"].pop("probabilities") == {"bug": 1, "bill": 0, "other": 0}
    assert (found, len(model.asked)) == (reply, 1)


async def test_systemone_is_spoken_when_there_is_no_provider(mock):
    odds = {"bug": 0.7, "bill": 0.2, "other": 0.1}
    kind = {"choice": "bug", "probabilities": odds}
    answers = {"kind": kind, "urgent": {"noul": 0.9}, "mood": {"score": 0.4}}
    mock.on("/v1/systemone", Answer(body={"answers": answers}))
    config = {"baseUrl": mock.url(), "model": "m", "questions": QUESTIONS, "state": "payload.text"}
    ((found,),) = await verdicts("ASK", config, [{"text": "x" * 20_000}], "answers", "default")
    assert found == answers | {"kind": kind | {"probability": 0.7}, "urgent": {"probability": 0.9}}
    asked = QUESTIONS | {"urgent": {"type": "noul", "instructions": "Urgent?"}}
    assert mock.requests[0].json == {"model": "m", "state": "x" * 20_000, "questions": asked}


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (judges(choice="spam", probability=1), "'spam' is not one of"),
        (judges(choice="bug"), "probability is missing"),
        (judges(choice="bug", probability="NaN"), "probability is 'NaN'"),
        (says("A bug, I think"), "no valid JSON"),
        (complains(500, "Down"), "Down"),
    ],
)
async def test_an_unusable_reply_fails_the_message(model, reply, reason):
    assert reason in await error_of("CLASSIFY", model(reply, labels=LABELS))


async def test_a_model_that_takes_no_temperature_can_still_decide(model):
    replies = complains(400, "`temperature` is deprecated"), judges(choice="bug", probability=1)
    await result_of("CLASSIFY", model(*replies, labels=LABELS))
    assert ["temperature" in body for body in model.asked] == [True, False]


@pytest.mark.parametrize("backend", ["LLM", "SYSTEMONE"])
async def test_the_operators_guards_hold_for_decisions(model, backend):
    config, settings = model(labels=LABELS, backend=backend), {"llm.deny-input-patterns": "secret"}
    assert "deny-input" in await error_of("CLASSIFY", config, {"a": "secret"}, settings=settings)
    assert model.asked == []


async def test_anomaly_warms_up_and_then_shows_its_window(model):
    config = model(judges(probability=0.1), judges(probability=0.9), window=2, minHistory=3)
    normal, odd = await verdicts("ANOMALY", config, list("abcde"), "anomaly", "normal", "anomalous")
    assert [verdict["warmup"] for verdict in normal] == [True, True, True, False]
    assert odd == [{"probability": 0.9, "warmup": False}]
    assert json.loads(model.asked[1]["messages"][1]["content"]) == {
        "recent": ["c", "d"],
        "new": "e",
    }


async def test_dedupe_remembers_only_unique_messages(model):
    replies = [
        judges(choice=c, probability=p) for c, p in [("item1", 0.9), ("item1", 0.5), ("new", 1)]
    ]
    ports = ("unique", "duplicate")
    trial = await through("DEDUPE", model(*replies), ["one", "uno", "two", "three"], ports=ports)
    assert trial.payloads("unique") == ["one", "two", "three"]
    found = {"duplicate": True, "duplicateOf": trial.inputs[0].id, "probability": 0.9}
    assert [message.metadata["dedupe"] for message in trial.messages("duplicate")] == [found]
    assert '{"item1":"one","item2":"two","new"' in model.asked[2]["messages"][0]["content"]


async def test_a_window_outlasts_a_restart(timed_model, virtual_clock, tmp_path):
    config = timed_model(judges(probability=0), minHistory=2)
    workflow = chain(each(), node("slow", "DELAY", delayMs=10_000), node("n", "ANOMALY", **config))
    workflow["edges"][-1]["sourcePort"] = "normal"
    async with yukta.open_engine(tmp_path) as engine:
        execution = await start(engine, workflow, {"items": [1, 2, 3]})
        await trio.sleep(25)
    async with yukta.open_engine(tmp_path) as engine:
        assert (await engine.execution(execution.id).wait()).results == [1, 2, 3]
    assert len(timed_model.times) == 1


@pytest.mark.parametrize(
    ("node_type", "config", "place"),
    [
        ("CLASSIFY", {"labels": {"a": ""}}, "labels"),
        ("CLASSIFY", {"labels": LABELS, "backend": "LLM"}, "provider"),
        ("CLASSIFY", {"labels": LABELS | {"error": ""}, "routeByLabel": True}, "labels.error"),
        (
            "ASK",
            {"questions": {"q": {"type": "score", "instructions": ""}}},
            "questions.q.criteria",
        ),
    ],
)
async def test_a_mistake_is_refused_at_its_option(node_type, config, place):
    assert await problems(node_type, {"model": "m", **config}) == [place]
