"""NOTIFY_TERMINAL and OUTCOME_TERMINAL."""

import pytest

import yukta
from tests.support.crashes import Crashes, World
from tests.support.http_mock import Answer
from tests.support.workflows import chain, each, line, node, run, session, start
from yukta import commands
from yukta.model import StopMode

OUTCOME = {"outcome": "RETRY", "restartFrom": "in", "reason": "flaky"}


def ending_in(node_type, **config):
    return line(node("in", "API_TRIGGER"), each(), node("end", node_type, **config))


@pytest.mark.parametrize(
    ("config", "texts"),
    [({}, ['a "b"', '{"n":1}']), ({"text": "n=${payload.n:-?}"}, ["n=?", "n=1"])],
)
async def test_each_message_is_posted_as_text(mock, config, texts):
    items = [{"text": 'a "b"'}, {"n": 1}]
    outcome = await run(ending_in("NOTIFY_TERMINAL", url=mock.url(), **config), {"items": items})
    assert outcome.results == items
    assert [request.json for request in mock.requests] == [{"text": text} for text in texts]


@pytest.mark.parametrize(
    ("config", "data", "sent"),
    [
        ({}, "<!channel> & <https://a.test|b>", "&lt;!channel&gt; &amp; &lt;https://a.test|b&gt;"),
        ({}, {"to": "<users/all>"}, '{"to":"&lt;users/all&gt;"}'),
        ({}, "@all @Here @everyone", "@\u200ball @\u200bHere @\u200beveryone"),
        ({}, "ann@allied.test, it's on", "ann@allied.test, it's on"),
        ({"text": "<!here> @here ${payload}"}, "<@U1>", "<!here> @here &lt;@U1&gt;"),
        ({"text": "<${payload}|see>"}, "!channel", "<\u200b!channel|see>"),
        ({"escape": False}, "<!channel>", "<!channel>"),
    ],
)
async def test_data_mentions_nobody_and_the_workflows_own_text_may(mock, config, data, sent):
    await run(ending_in("NOTIFY_TERMINAL", url=mock.url(), **config), {"items": [data]})
    assert mock.requests[0].json == {"text": sent}


async def test_a_notice_is_delivered_whatever_body_comes_with_its_2xx(mock):
    mock.on("/", Answer(body=b"\xff"))
    outcome = await run(ending_in("NOTIFY_TERMINAL", url=mock.url()), {"items": [1]})
    assert (outcome.status, outcome.results) == ("SUCCESS", [1])


async def test_a_url_that_cannot_be_filled_obeys_the_failure_mode():
    workflow = ending_in("NOTIFY_TERMINAL", url="${payload.hook}", failureMode="CONTINUE")
    assert (await run(workflow, {"items": [{}]})).status == "SUCCESS"


@pytest.mark.parametrize(
    ("answer", "doubts"),
    [
        (Answer(500), 0),
        (Answer(307, headers={"Location": "/moved"}), 0),
        (Answer(hang_up=True), 1),
        (Answer(504), 1),
        (Answer(303, headers={"Location": "/done"}), 1),
    ],
)
@pytest.mark.parametrize(("mode", "status"), [("ERROR", "FAILURE"), ("CONTINUE", "SUCCESS")])
async def test_a_failed_send_fails_the_node_or_is_logged(mock, answer, doubts, mode, status):
    mock.on("/", answer)
    async with yukta.open_engine(None) as engine:
        workflow = ending_in("NOTIFY_TERMINAL", url=mock.url(), failureMode=mode)
        execution = await start(engine, workflow, {"items": [1]})
        assert (await execution.wait()).status == status
        assert len((await engine.snapshot(execution.id)).in_doubt) == doubts
        log = await engine.history.log(execution.id)
    assert mock.count() == 1
    assert any("POST http://127.0.0.1" in entry.message for entry in log.entries)


@pytest.mark.parametrize(
    "url", ["http://chat.invalid", "http://localhost.invalid", "http://localhost:1@chat.invalid"]
)
async def test_plain_http_is_only_for_this_machine(url):
    async with yukta.open_engine(None) as engine:
        with pytest.raises(yukta.Invalid, match="must start with https"):
            await engine.apply(session(ending_in("NOTIFY_TERMINAL", url=url)))


async def test_a_url_from_a_message_is_held_to_the_same_rule(mock):
    url = mock.url().replace("//", "//user@")
    outcome = await run(ending_in("NOTIFY_TERMINAL", url="${payload}"), {"items": [url]})
    assert ("must start with https" in outcome.error, mock.count()) == (True, 0)


async def test_a_stop_does_not_wait_for_the_answer(mock):
    mock.on("/", Answer(held=True))
    async with yukta.open_engine(None) as engine:
        workflow = ending_in("NOTIFY_TERMINAL", url=mock.url(), timeoutMs=600_000)
        execution = await start(engine, workflow, {"items": [1]})
        await mock.wait_until(1)
        await engine.command(execution.id, commands.StopWorkflow(StopMode.CANCEL))
        assert (await execution.wait()).status == "STOPPED"


async def test_a_crash_repeats_a_notice_only_after_listing_it_in_doubt(mock, tmp_path):
    world = World()
    mock.on("/", lambda sent: world.note(sent.headers["idempotency-key"], sent.json) and Answer())
    workflow = ending_in("NOTIFY_TERMINAL", url=mock.url())
    crashes = Crashes(tmp_path, workflow, {"items": [1]}, world=world, fine=True)
    assert len((await crashes.everywhere(lands=(False,)))[0].calls) == 1


@pytest.mark.parametrize(("items", "report"), [([1], OUTCOME), ([], {})])
async def test_an_outcome_is_reported_only_if_a_message_arrived(items, report):
    outcome = await run(ending_in("OUTCOME_TERMINAL", **OUTCOME), {"items": items})
    assert (outcome.status, outcome.report) == ("SUCCESS", report)


async def test_a_parent_reads_the_outcome_whenever_the_server_crashes(virtual_clock, tmp_path):
    parent = chain(node("child", "SUB_WORKFLOW", workflowId="child"))
    child = ending_in("OUTCOME_TERMINAL", **OUTCOME)
    crashes = Crashes(tmp_path, parent, {"items": [1]}, child=child, fine=True)
    (result,) = (await crashes.everywhere(lands=(False,)))[0].outcome.results
    assert (result["outcome"], result["reason"]) == ("RETRY", "flaky")
