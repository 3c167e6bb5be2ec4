"""A retry on a changed definition keeps all that succeeded, or is refused with the reason."""

import pytest

import yukta
from tests.engine.rig import child, items, over_items, rigged, work
from tests.repairs.rig import after, counts, doubtful, doubts_of, failed, flaky, mapper
from tests.support.http_mock import Answer
from tests.support.workflows import chain, node
from yukta.commands import Retry, RetryNode

LATEST = Retry(latest=True)
AHEAD = mapper("ahead", "payload")
PAY = flaky("pay", {"n": 2})


def numbers(payloads):
    return [payload["n"] for payload in payloads]


@pytest.mark.parametrize("command", [LATEST, RetryNode("post", latest=True)], ids=repr)
async def test_a_changed_body_is_sent_from_the_post_that_failed(mock, command):
    def posting(version):
        body = {"n": "${payload:int}", "version": version}
        post = {"url": mock.url(), "method": "POST", "body": body, "concurrency": 1}
        return over_items(node("post", "HTTP_REQUEST", **post))

    mock.on("/", lambda sent: Answer(422 if sent.json == {"n": 6, "version": 1} else 200))
    async with rigged(posting(1)) as rig:
        run = await failed(rig, items(10))
        await rig.apply(posting(2))
        end = await after(run, command)
    assert (end.status, len(end.results)) == ("SUCCESS", 10)
    assert numbers(sent.json for sent in mock.requests) == [1, 2, 3, 4, 5, 6, 6, 7, 8, 9, 10]
    assert len({sent.headers["Idempotency-Key"] for sent in mock.requests}) == 11


@pytest.mark.parametrize(("broken", "keys"), [(flaky, 2), (doubtful, 1)])
async def test_a_changed_call_gets_a_new_key_unless_it_is_in_doubt(virtual_clock, broken, keys):
    async with rigged(over_items(broken("pay", 2))) as rig:
        run = await failed(rig)
        await rig.apply(over_items(work("pay", seconds=1)))
        end = await after(run, Retry(latest=True, doubts="repeat"))
    assert (end.results, end.calls.payloads("pay")) == ([1, 2, 3], [1, 2, 2, 3])
    assert len({call.key for call in end.calls if call.payload == 2}) == keys


async def test_a_call_that_was_once_in_doubt_keeps_its_key_after_a_later_refusal(virtual_clock):
    errors, keys = [yukta.InDoubt("cut off"), OSError("busy")], []

    @yukta.processor("PAY", effect="once")
    async def pay(message, options, context):
        keys.append(context.call_key)
        if errors:
            raise errors.pop(0)
        return yukta.KEEP

    paying = node("pay", pay, engine={"retry": {"maxAttempts": 2}})
    async with rigged(over_items(AHEAD, paying), plugins=[pay]) as rig:
        run = await failed(rig, items(1))
        assert [doubt.call_key for doubt in await doubts_of(run)] == keys[:1]
        await rig.apply(over_items(mapper("ahead", "payload * 10"), paying))
        end = await after(run, Retry(latest=True, doubts="repeat"))
    assert (end.results, keys) == ([{"n": 10}], keys[:1] * 3)


async def test_an_edit_behind_the_failure_leaves_its_key_and_the_results_alone(virtual_clock):
    async with rigged(over_items(flaky("pay", 2), mapper("behind", "payload"))) as rig:
        run = await failed(rig)
        await rig.apply(over_items(flaky("pay", 2), mapper("behind", "payload * 10")))
        end = await after(run, LATEST)
    assert (numbers(end.results), end.calls.payloads("pay")) == ([1, 20, 30], [1, 2, 2, 3])
    assert len({call.key for call in end.calls}) == 3


async def test_an_edited_node_behind_the_failure_repeats_none_of_its_calls(virtual_clock):
    async with rigged(over_items(flaky("pay", 2), work("ship"))) as rig:
        run = await failed(rig)
        await rig.apply(over_items(flaky("pay", 2), work("ship", seconds=1)))
        assert await counts(run, LATEST) == (2, 0, 0)
        end = await after(run, LATEST)
    assert (end.results, end.calls.payloads("ship")) == ([1, 2, 3], [1, 2, 3])


async def test_a_mapper_ahead_of_the_failure_is_applied_to_what_is_left(virtual_clock):
    async with rigged(over_items(work("reserve"), AHEAD, PAY)) as rig:
        run = await failed(rig)
        await rig.apply(over_items(work("reserve"), mapper("ahead", "payload * 10"), PAY))
        end = await after(run, LATEST)
    assert (numbers(end.results), end.calls.payloads("reserve")) == ([1, 20, 30], [1, 2, 3])
    assert numbers(end.calls.payloads("pay")) == [1, 2, 20, 30]
    assert len({call.key for call in end.calls.to("pay")}) == 4


async def test_a_doubt_keeps_its_key_when_a_mapper_ahead_changes(virtual_clock):
    pay = doubtful("pay", {"n": 2})
    async with rigged(over_items(AHEAD, pay)) as rig:
        run = await failed(rig)
        await rig.apply(over_items(mapper("ahead", "payload * 10"), pay))
        end = await after(run, Retry(latest=True, doubts="repeat"))
    assert (end.status, len(end.calls), end.calls[1].key) == ("SUCCESS", 4, end.calls[2].key)


async def test_an_edit_outlasts_a_crash_and_a_second_retry(virtual_clock, boot):
    async with boot(over_items(AHEAD, PAY)) as rig:
        run = await failed(rig)
        await rig.apply(over_items(mapper("ahead", "payload * 10"), flaky("pay", {"n": 30})))
        second = await run.send(LATEST)
        assert (await second.end()).status == "FAILURE"
    async with boot() as rig:
        end = await after(rig.adopt(second), Retry())
    assert numbers(end.calls.payloads("pay")) == [1, 2, 20, 30, 30]
    assert (numbers(end.results), end.calls[-1].key) == ([1, 20, 30], end.calls[-2].key)


DROPPING = mapper("ahead", "6 / (payload - 3)", engine={"onError": "CONTINUE"})
REFUSED = {
    "a renamed node": ([work("reserve"), AHEAD, PAY | {"nodeId": "charge"}], "pay"),
    "a renamed node ahead": ([work("hold"), AHEAD, PAY], "reserve|hold"),
    "an inserted node": ([work("reserve"), AHEAD, work("check"), PAY], "check|pay"),
    "a removed node that made calls": ([AHEAD, PAY], "reserve|ahead"),
    "a changed call ahead": ([work("reserve", seconds=1), AHEAD, PAY], "reserve"),
    "a mapper that now drops": ([work("reserve"), DROPPING, PAY], "ahead"),
    "a mapper that became a filter": (
        [work("reserve"), node("ahead", "FILTER", condition="payload != 3"), PAY],
        "ahead",
    ),
}


@pytest.mark.parametrize(("nodes", "named"), REFUSED.values(), ids=REFUSED)
async def test_any_other_edit_is_refused_and_changes_nothing(virtual_clock, nodes, named):
    async with rigged(over_items(work("reserve"), AHEAD, PAY)) as rig:
        run = await failed(rig)
        await rig.apply(over_items(*nodes))
        with pytest.raises(yukta.Conflict, match=named):
            await counts(run, LATEST)
        with pytest.raises(yukta.Conflict, match=named):
            await run.send(LATEST)
        assert len(await rig.history()) == 1
        end = await after(run, Retry())
    assert (numbers(end.results), len(end.calls)) == ([1, 2, 3], 7)


async def test_a_call_in_doubt_is_not_repeated_by_another_type(virtual_clock):
    pays = {"child": chain(work("pay"))}
    async with rigged(over_items(doubtful("a", 2)), **pays) as rig:
        run = await failed(rig)
        await rig.apply(over_items(child("a")), **pays)
        for command in (LATEST, Retry(latest=True, doubts="repeat")):
            with pytest.raises(yukta.Conflict, match="under the same key"):
                await run.send(command)
        end = await after(run, Retry(latest=True, doubts="done"))
    assert (end.status, len(end.calls.to("a")), len(end.calls.to("pay"))) == ("SUCCESS", 2, 1)


async def test_no_policy_drops_a_message_whose_child_cannot_go_on(virtual_clock):
    children = {"child": over_items(flaky("pay", 2)), "other": chain(work("other"))}
    async with rigged(chain(child()), **children) as rig:
        run = await failed(rig)
        await rig.apply(chain(child("a", "other", engine={"onError": "CONTINUE"})), **children)
        refused = await run.send(LATEST)
        assert "cannot take its place" in (await refused.end()).error
        await rig.apply(chain(child()), **children)
        end = await after(refused, LATEST)
    assert (end.status, end.calls.payloads("pay")) == ("SUCCESS", [1, 2, 2, 3])
