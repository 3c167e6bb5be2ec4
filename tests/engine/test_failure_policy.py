import asyncio
from itertools import pairwise

import pytest
import trio

import yukta
from tests.engine.rig import (
    HOUR,
    branching,
    finished,
    items,
    over_items,
    running,
    sink,
    with_dead_letters,
    work,
)
from tests.support.workflows import node


def gaps(calls):
    return [later.time - earlier.time for earlier, later in pairwise(calls)]


def raising(error):
    """A node type that raises once, and then succeeds."""

    @yukta.processor("RAISE", effect="none")
    async def plugin(message, options, context):
        if context.attempt == 1:
            raise error
        return yukta.KEEP

    return plugin


async def test_with_no_policy_the_first_failure_fails_the_node_and_the_run(virtual_clock):
    end = await finished(over_items(work(failOn=[2])))
    assert (end.status, end.error, end.results) == ("FAILURE", "Node a: OSError: no 2", [1])
    assert end.snapshot.task("a").metadata["error"] == "OSError: no 2"
    assert end.calls.payloads("a") == [1, 2]
    assert end.counts("a") == (3, 1, 2, 1)


@pytest.mark.parametrize("concurrency", [1, 3])
async def test_a_retry_repeats_one_message_under_one_id_and_key(virtual_clock, concurrency):
    flaky = work(failOn=[2], times=2, concurrency=concurrency, engine={"retry": {}})
    end = await finished(over_items(flaky))
    assert (end.status, end.results) == ("SUCCESS", [1, 2, 3])
    assert sorted(end.calls.payloads("a")) == [1, 2, 2, 2, 3]
    again = [call for call in end.calls if call.payload == 2]
    assert [call.message.metadata["attempt"] for call in again] == [1, 2, 3]
    assert len({(call.key, call.message.id) for call in again}) == 1


async def test_back_offs_double_within_their_jitter_up_to_the_cap(virtual_clock):
    retry = {"maxAttempts": 8, "backoffMs": 1000, "maxBackoffMs": 20_000}
    end = await finished(over_items(work(failOn=[1], engine={"retry": retry})), items(1))
    plain = [1, 2, 4, 8, 16, 20, 20]
    for gap, delay in zip(gaps(end.calls), plain, strict=True):
        assert delay * 0.499 <= gap <= min(delay * 1.501, 20.001)
    assert end.status == "FAILURE"


async def test_messages_that_fail_together_do_not_retry_together(virtual_clock):
    flaky = work(failOn=items(20)["items"], times=1, concurrency=20, engine={"retry": {}})
    end = await finished(over_items(flaky), items(20))
    assert len({call.time for call in end.calls if call.attempt == 2}) > 10


@pytest.mark.parametrize(
    ("error", "retry", "attempts"),
    [
        ("BadInput", {}, 1),
        ("BadInput", {"retryOn": ["IllegalArgumentException"]}, 1),
        ("KeyError", {"retryOn": ["LookupError"]}, 3),
        ("KeyError", {"retryOn": ["builtins.KeyError"]}, 3),
        ("KeyError", {"retryOn": ["OSError"]}, 1),
        ("KeyError", {"retryOn": ["LookupError"], "noRetryOn": ["KeyError"]}, 1),
        ("ConnectionError", {"retryOn": ["IOException"]}, 3),
        ("TimeoutError", {"noRetryOn": ["java.util.concurrent.TimeoutException"]}, 1),
        ("InDoubt", {}, 3),
        ("InDoubt", {"noRetryOn": ["yukta.InDoubt"]}, 1),
    ],
)
async def test_the_class_of_an_error_decides_its_retries(virtual_clock, error, retry, attempts):
    end = await finished(over_items(work(failOn=[1], error=error, engine={"retry": retry})))
    assert (end.status, len(end.calls)) == ("FAILURE", attempts)


async def test_the_cause_of_an_error_counts_as_its_class(virtual_clock):
    error = RuntimeError("wrapped")
    error.__cause__ = ConnectionResetError()
    plugin, retry = raising(error), {"retryOn": ["ConnectionError"]}
    end = await finished(over_items(node("a", plugin, engine={"retry": retry})), plugins=[plugin])
    assert end.results == [1, 2, 3]


@pytest.mark.parametrize(("asked", "waited"), [(45, 45), (1e12, 300), (-5, 0)])
async def test_a_retry_waits_as_long_as_it_is_asked_to_up_to_a_cap(virtual_clock, asked, waited):
    plugin = raising(yukta.CallFailed("busy", retry_after=asked))
    workflow = over_items(node("a", plugin, engine={"retry": {}}))
    end = await finished(workflow, items(1), plugins=[plugin])
    assert (end.status, end.time) == ("SUCCESS", waited)


async def test_a_failure_that_says_it_is_final_is_not_retried(virtual_clock):
    plugin = raising(yukta.CallFailed("gone", retryable=False))
    end = await finished(over_items(node("a", plugin, engine={"retry": {}})), plugins=[plugin])
    assert (end.status, end.error) == ("FAILURE", "Node a: gone")


@pytest.mark.parametrize("size", [3, 900])
@pytest.mark.parametrize("on_disk", [False, True])
async def test_a_message_gives_all_of_its_output_or_none(virtual_clock, tmp_path, size, on_disk):
    @yukta.processor("HALFWAY", effect="none")
    def halfway(message, options, context):
        yield from ([message.payload, context.attempt, n] for n in range(size))
        if message.payload == 2 or context.attempt == 1:
            raise OSError

    workflow = over_items(node("a", halfway, engine={"retry": {}, "onError": "CONTINUE"}))
    end = await finished(workflow, plugins=[halfway], data_dir=tmp_path if on_disk else None)
    assert end.results == [[item, 2, n] for item in (1, 3) for n in range(size)]


async def test_continue_drops_and_counts_only_the_bad_message_of_a_batch(virtual_clock):
    policy = {"onError": "CONTINUE"}
    divide = node("a", "MAPPER", mode="PROJECTION", mapping={"n": "6 / payload"}, engine=policy)
    end = await finished(over_items(divide), {"items": [1, 0, 3, "x", 6]})
    assert (end.status, end.results) == ("SUCCESS", [{"n": 6}, {"n": 2}, {"n": 1}])
    assert end.counts("a") == (5, 3, 2, 2)


async def test_route_sends_the_input_to_the_error_port_with_its_story(virtual_clock):
    policy = {"retry": {"maxAttempts": 2}, "onError": "ROUTE"}
    end = await finished(with_dead_letters(work(failOn=[2], engine=policy)))
    [letter] = [call.message for call in end.calls.to("dead")]
    assert (end.status, end.calls.payloads("out"), letter.payload) == ("SUCCESS", [1, 3], 2)
    assert letter.id == end.calls.to("a")[1].message.id
    assert letter.failure == yukta.model.Failure("a", "PROCESSING_FAILED", "OSError: no 2")
    metadata = letter.metadata
    assert metadata.pop("failure.time").endswith("Z")
    assert metadata == {"failure.attempts": 2, "failure.exception": "OSError"}
    assert end.counts("a") == (3, 3, 0, 1)


async def test_a_dead_letter_is_the_input_as_it_was_before_the_plugin_changed_it(virtual_clock):
    @yukta.processor("SPOIL", effect="none")
    def spoil(message, options, context):
        message.payload.clear()
        raise OSError

    workflow = with_dead_letters(node("a", spoil, engine={"onError": "ROUTE"}))
    assert (await finished(workflow, {"items": [[1]]}, plugins=[spoil])).results == [[1]]


async def test_an_edge_for_every_port_carries_no_dead_letters(virtual_clock):
    nodes = [work(failOn=[2], engine={"onError": "ROUTE"}), sink(), sink("dead")]
    end = await finished(branching(nodes, "each a", "a out *", "a dead error"))
    assert (end.calls.payloads("out"), end.calls.payloads("dead")) == ([1, 3], [2])


@pytest.mark.parametrize("allowed", [0, 2])
async def test_one_failure_over_the_budget_fails_the_node(virtual_clock, allowed):
    policy = {"onError": "ROUTE", "failureBudget": {"maxFailures": allowed, "windowMs": 60_000}}
    end = await finished(with_dead_letters(work(failOn=[1, 2, 3, 4], engine=policy)), items(5))
    assert (end.status, len(end.calls.to("a"))) == ("FAILURE", allowed + 1)
    assert end.counts("a")[1] == allowed
    assert "engine.failureBudget" in end.error


async def test_a_failed_run_still_delivers_the_dead_letters_it_routed(virtual_clock):
    policy = {"onError": "ROUTE", "failureBudget": {"maxFailures": 2, "windowMs": 60_000}}
    nodes = [work(failOn=[1, 2, 3], engine=policy), sink(), sink("dead", seconds=1)]
    end = await finished(branching(nodes, "each a", "a out", "a dead error"))
    assert (end.status, end.results) == ("FAILURE", [1, 2])


async def test_failures_that_have_left_the_window_do_not_count(virtual_clock):
    policy = {"onError": "CONTINUE", "failureBudget": {"maxFailures": 2, "windowMs": 15_000}}
    end = await finished(over_items(work(failOn=[1, 2, 3, 4], seconds=10, engine=policy)), items(5))
    assert (end.status, end.results) == ("SUCCESS", [5])


async def test_a_fatal_error_ends_the_run_whatever_the_policy(virtual_clock):
    policy = {"retry": {}, "onError": "CONTINUE"}
    nodes = [
        work(failOn=[1], error="Fatal", engine=policy),
        node("b", "DELAY", delayMs=HOUR * 1000),
        sink(engine={"trigger": "ALL_DONE"}),
    ]
    end = await finished(branching(nodes, "each a", "each b", "a out", "b out"))
    assert (end.status, end.error, end.time, len(end.calls)) == ("FAILURE", "Node a: no 1", 0, 1)


async def test_a_failing_node_lets_its_other_calls_land(virtual_clock):
    @yukta.processor("UNEVEN", concurrency=3)
    async def uneven(message, options, context):
        await trio.sleep(message.payload)
        return 1 / (message.payload - 1)

    end = await finished(over_items(node("a", uneven)), plugins=[uneven])
    assert (end.status, end.time, end.snapshot.in_doubt) == ("FAILURE", 3, [])


async def test_no_call_begins_behind_a_message_that_has_failed_for_good(virtual_clock):
    @yukta.processor("UNEVEN", concurrency=2)
    async def uneven(message, options, context):
        begun.append(message.payload)
        await trio.sleep(10 if message.payload == 1 else 1)
        return 1 / (message.payload - 2)

    begun = []
    end = await finished(over_items(node("a", uneven)), items(4), plugins=[uneven])
    assert (end.status, end.results, sorted(begun)) == ("FAILURE", [-1], [1, 2])


async def test_retries_and_drops_are_logged(virtual_clock):
    policy = {"retry": {"maxAttempts": 2}, "onError": "CONTINUE"}
    async with running(over_items(work(failOn=[2], engine=policy))) as run:
        await run.end()
        log = "\n".join(await run.log())
    assert "Attempt 1 failed: OSError: no 2" in log
    assert "Dropped message" in log


@pytest.mark.parametrize(
    "error",
    [
        SystemExit(3),
        asyncio.CancelledError(),
        GeneratorExit(),
        StopAsyncIteration(),
        ExceptionGroup("two", [OSError(), KeyError()]),
        BaseExceptionGroup("two", [SystemExit(), KeyError()]),
        ValueError("\ud800" * 100_000),
    ],
    ids=lambda error: type(error).__name__,
)
async def test_whatever_a_plugin_raises_fails_only_its_own_run(virtual_clock, error):
    plugin = raising(error)
    end = await finished(over_items(node("a", plugin)), plugins=[plugin])
    assert (end.status, end.status_of("a")) == ("FAILURE", "FAILURE")
