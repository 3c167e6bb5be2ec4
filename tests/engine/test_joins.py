from itertools import product

import pytest

import yukta
from tests.engine.rig import HOUR, approval, branching, child, finished, running, sink, ticks, work
from tests.support.workflows import chain, graph, node

RULES = ["ALL_SUCCESS", "ALL_DONE", "ONE_SUCCESS"]
JOINED = ("each a", "each b", "a join", "b join", "join out")


def diamond(left, right, rule):
    return branching([left, right, work("join", engine={"trigger": rule}), sink()], *JOINED)


@pytest.mark.parametrize(
    ("rule", "failing", "status", "results"),
    [
        *[(rule, "", "SUCCESS", [1, 1, 2, 2, 3, 3]) for rule in RULES],
        ("ALL_SUCCESS", "a", "FAILURE", []),
        ("ALL_DONE", "a", "SUCCESS", [1, 2, 3]),
        ("ONE_SUCCESS", "a", "SUCCESS", [1, 2, 3]),
        ("ALL_SUCCESS", "ab", "FAILURE", []),
        ("ALL_DONE", "ab", "SUCCESS", []),
        ("ONE_SUCCESS", "ab", "FAILURE", []),
    ],
)
async def test_a_join_follows_its_rule(virtual_clock, rule, failing, status, results):
    left = work("a", seconds=1, failOn=[1] * ("a" in failing))
    right = work("b", seconds=2, failOn=[1] * ("b" in failing))
    end = await finished(diamond(left, right, rule))
    assert (end.status, sorted(end.results)) == (status, results)
    unfailed = "SUCCESS" if results else "SKIPPED"
    assert end.status_of("join") == (unfailed if status == "SUCCESS" else "UPSTREAM_FAILED")
    assert (end.status_of("a") == "FAILURE") == ("a" in failing)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("left", "right"), list(product([True, False], repeat=2)))
async def test_a_branch_that_is_not_taken_blocks_no_join(virtual_clock, rule, left, right):
    def gate(node_id):
        return node(node_id, "FILTER", condition=f"payload.{node_id}")

    workflow = diamond(gate("a"), gate("b"), rule)
    end = await finished(workflow, {"items": [{"a": left, "b": right}]})
    assert (end.status, len(end.results), end.time) == ("SUCCESS", left + right, 0)


async def test_a_join_takes_whichever_parent_is_ready(virtual_clock):
    end = await finished(diamond(work("a", seconds=10), work("b", seconds=1), "ALL_SUCCESS"))
    assert [round(call.time) for call in end.calls.to("join")] == [1, 2, 3, 10, 20, 30]


async def test_a_parent_that_timed_out_counts_as_failed(virtual_clock):
    end = await finished(diamond(work("a", hangOn=[1]), work("b"), "ONE_SUCCESS"))
    assert (end.status, end.status_of("a"), end.results) == ("SUCCESS", "TIMED_OUT", [1, 2, 3])


async def test_the_slowest_child_paces_a_fan_out(virtual_clock):
    nodes = [ticks(count=10), sink("fast"), sink("slow", seconds=10)]
    end = await finished(graph(nodes, "in fast", "in slow"))
    assert end.calls.payloads("fast") == end.calls.payloads("slow") == list(range(1, 11))
    assert end.calls.to("fast")[-1].time > 30


async def test_a_source_that_feeds_only_a_failed_node_is_cancelled(virtual_clock):
    nodes = [
        ticks(),
        ticks("other", count=9),
        work(failOn=[2]),
        sink(engine={"trigger": "ALL_DONE"}),
    ]
    end = await finished(graph(nodes, "in a", "a out", "other out"))
    assert (end.status, end.status_of("in", "a")) == ("SUCCESS", "CANCELLED FAILURE")


@pytest.mark.parametrize(
    "waiter",
    [approval("b"), node("b", "DELAY", delayMs=HOUR * 1000), child("b")],
    ids=lambda n: n["type"],
)
async def test_a_failure_does_not_wait_for_the_waits_behind_it(virtual_clock, waiter):
    nodes = [work(failOn=[2], seconds=1), waiter, sink()]
    end = await finished(branching(nodes, "each a", "a b", "b out"), child=chain(approval()))
    assert (end.status, end.error, end.time) == ("FAILURE", "Node a: OSError: no 2", 2)
    assert end.status_of("b", "out") == "UPSTREAM_FAILED UPSTREAM_FAILED"


@pytest.mark.parametrize("stop", [False, True], ids=["timed out", "stopped"])
async def test_output_that_a_node_never_handed_over_counts_as_dropped(virtual_clock, stop):
    nodes = [work(engine={"deadlineMs": 5000}), sink(seconds=10, engine={"trigger": "ALL_DONE"})]
    async with running(branching(nodes, "each a", "a out")) as run:
        if stop:
            await run.send(yukta.commands.StopNode("a", immediate=True))
        end = await run.end()
    received, results, dropped, _ = end.counts("out")
    assert end.counts("a")[1] == received == results + dropped == 2
