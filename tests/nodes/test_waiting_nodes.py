"""AGGREGATE, DELAY, WAIT_FOR_SIGNAL and SUB_WORKFLOW, on the virtual clock."""

import pytest
import trio

import yukta
from tests.nodes.rig import through
from tests.support.workflows import SESSION, chain, each, line, node, run, settle, start
from yukta.commands import SignalNode


def batches(*groups):
    return [{"items": items, "count": len(items)} for items in groups]


async def test_batches_leave_when_full_and_at_the_end(virtual_clock):
    result = await through("AGGREGATE", {"size": 2}, [1, None, 3, 4, 5])
    assert result.payloads() == batches([1, None], [3, 4], [5])
    assert len({message.id for message in result.messages() + result.inputs}) == 8


async def test_no_input_makes_no_batch(virtual_clock):
    assert (await through("AGGREGATE", {"size": 2}, [])).payloads() == []


async def test_an_unfinished_batch_leaves_at_its_timeout(virtual_clock):
    slow, batch = (
        node("slow", "DELAY", delayMs=1000),
        node("b", "AGGREGATE", size=9, timeoutMs=2500),
    )
    outcome = await run(chain(each(), slow, batch), {"items": [1, 2, 3, 4, 5]})
    assert outcome.results == batches([1, 2, 3], [4, 5])


async def test_a_batch_is_not_flushed_after_its_input_failed(virtual_clock):
    invert = node("invert", "MAPPER", mode="PROJECTION", mapping={"n": "1 / payload"})
    outcome = await run(chain(each(), invert, node("b", "AGGREGATE", size=9)), {"items": [1, 0]})
    assert (outcome.status, outcome.results) == ("FAILURE", [])


async def test_an_open_batch_outlasts_a_restart(tmp_path, virtual_clock):
    workflow = chain(each(), node("slow", "DELAY", delayMs=1000), node("b", "AGGREGATE", size=3))
    async with yukta.open_engine(tmp_path) as engine:
        execution = await start(engine, workflow, {"items": [1, 2, 3, 4, 5]})
        await trio.sleep(4.5)
    async with yukta.open_engine(tmp_path) as engine:
        assert (await engine.execution(execution.id).wait()).results == batches([1, 2, 3], [4, 5])


async def test_delays_add_up_and_are_not_idleness(virtual_clock):
    began = trio.current_time()
    result = await through("DELAY", {"delayMs": 60_000}, [1, 2, 3])
    assert result.payloads() == [1, 2, 3]
    assert trio.current_time() - began == pytest.approx(180, abs=1)


class Desk:
    """A run whose messages wait at the node `ask`."""

    def __init__(self, engine):
        self.engine = engine

    async def open(self, items, *later, **config):
        ask = node("ask", "WAIT_FOR_SIGNAL", signal="ok", **config)
        self.run = await start(self.engine, chain(each(), ask, *later), {"items": items})
        await settle()

    async def waiting(self):
        return {wait.payload: wait.wait_id for wait in await self.engine.approvals(SESSION)}

    async def answer(self, decision, **more):
        command = SignalNode(node_id="ask", name="ok", decision=decision, **more)
        await self.engine.command(self.run.id, command, actor="tester")
        await settle()


@pytest.fixture
async def desk():
    async with yukta.open_engine(None) as engine:
        yield Desk(engine)


def showing(expression):
    return node("show", "MAPPER", mode="PROJECTION", mapping={"it": expression})


async def test_each_answer_reaches_its_own_message(desk, virtual_clock):
    await desk.open(["a", "b", "c"], onReject="CONTINUE")
    waits = await desk.waiting()
    await desk.answer("approve", wait_id=waits["c"])
    await desk.answer("REJECT", wait_id=waits["a"])
    assert await desk.waiting() == {"b": waits["b"]}
    await desk.answer("approve")
    assert (await desk.run.wait()).results == ["c", "b"]


async def test_a_released_message_carries_its_answer(desk, virtual_clock):
    await desk.open(["a"], showing("metadata"))
    await desk.answer("Approve", data={"by": 1})
    [result] = (await desk.run.wait()).results
    assert result["it"] == {
        "signal.name": "ok",
        "signal.decision": "approve",
        "signal.data": {"by": 1},
        "signal.actor": "tester",
    }


async def test_a_word_that_nothing_tells_apart_does_not_approve(desk, virtual_clock):
    await desk.open(["a"])
    with pytest.raises(yukta.Invalid, match="deny"):
        await desk.answer("deny")
    assert list(await desk.waiting()) == ["a"]


async def test_another_word_passes_if_it_is_listed(desk, virtual_clock):
    await desk.open(["a"], showing("metadata['signal.decision']"), decisions=["later"])
    await desk.answer("later")
    assert (await desk.run.wait()).results == [{"it": "later"}]


async def test_a_rejection_fails_the_message_and_is_not_asked_again(desk, virtual_clock):
    await desk.open(["a"], engine={"retry": {}})
    await desk.answer("reject", data="too dear")
    assert "rejected the message: too dear" in (await desk.run.wait()).error


async def test_a_retry_after_a_timeout_asks_again(desk, virtual_clock):
    await desk.open(["a"], timeoutSeconds=100, engine={"retry": {}})
    await trio.sleep(150)
    await desk.answer("approve")
    assert (await desk.run.wait()).results == ["a"]


async def test_no_answer_fails_the_message_after_an_hour(desk, virtual_clock):
    await desk.open(["a"])
    assert "No signal 'ok' came within timeoutSeconds (3600)" in (await desk.run.wait()).error


async def test_no_answer_can_be_a_decision(desk, virtual_clock):
    await desk.open(["a"], showing("metadata['signal.decision']"), onTimeout="CONTINUE")
    assert (await desk.run.wait()).results == [{"it": "timeout"}]


async def test_an_early_signal_is_kept_when_the_node_accepts_one(desk, virtual_clock):
    ask = node("ask", "WAIT_FOR_SIGNAL", signal="ok", acceptEarly=True)
    desk.run = await start(desk.engine, chain(node("slow", "DELAY", delayMs=9000), ask), {"a": 1})
    await desk.answer("approve")
    assert (await desk.run.wait()).results == [{"a": 1}]


ECHO = chain(showing("start"))
BROKEN = chain(showing("payload.gone"))


async def call(child, payloads, ports=("default",), **config):
    config = {"workflowId": "child", **config}
    return await through("SUB_WORKFLOW", config, payloads, ports=ports, others={"child": child})


async def test_a_child_starts_with_the_payload_and_returns_its_results(virtual_clock):
    result = await call(ECHO, [{"a": 1}, 2], concurrency=2)
    assert [(payload["status"], payload["results"]) for payload in result.payloads()] == [
        ("SUCCESS", [{"it": {"a": 1}}]),
        ("SUCCESS", [{"it": {"input": 2}}]),
    ]
    assert len({payload["executionId"] for payload in result.payloads()}) == 2


async def test_a_childs_payload_leaves_out_what_is_missing(virtual_clock):
    entries = {"n": "${payload.n:int}", "gone": "${payload.gone}", "fixed": [1]}
    [payload] = (await call(chain(), [{"n": "4"}], payload=entries)).payloads()
    [started] = payload["results"]
    assert started.pop("yukta.parentExecutionId")
    assert started == {"n": 4, "fixed": [1], "yukta.depth": 1}


@pytest.mark.parametrize(
    ("child", "config", "cause"),
    [
        (BROKEN, {}, "payload.gone"),
        (ECHO, {"workflowId": "nowhere"}, "nowhere"),
        (chain(node("slow", "DELAY", delayMs=9000)), {"timeoutSeconds": 5}, "timeoutSeconds"),
        (chain(node("again", "SUB_WORKFLOW", workflowId="child")), {}, "5 deep"),
    ],
    ids=["failed", "unknown", "too slow", "too deep"],
)
async def test_a_child_that_does_not_succeed_fails_the_message(child, config, cause, virtual_clock):
    assert cause in (await call(child, [{}], **config)).error


async def test_a_failed_child_can_be_routed_instead(virtual_clock):
    ports = ["success", "failure"]
    result = await call(BROKEN, [{"gone": 1}, {}], ports, routeByOutcome=True)
    [succeeded], [failed] = map(result.payloads, ports)
    assert (succeeded["results"], failed["results"], failed["status"]) == (
        [{"it": 1}],
        [],
        "FAILURE",
    )
    assert "payload.gone" in failed["reason"]


@pytest.mark.parametrize(
    ("outcome", "port"), [("RETRY", "retry"), ("ESCALATE", "escalate"), ("FAILED", "failure")]
)
async def test_the_outcome_that_a_child_reports_picks_the_port(outcome, port, virtual_clock):
    @yukta.terminal("VERDICT", effect="none")
    def verdict(message, options, context):
        context.report({"outcome": outcome, "reason": "why"})

    parent = chain(node("call", "SUB_WORKFLOW", workflowId="child", routeByOutcome=True))
    parent["edges"][-1]["sourcePort"] = port
    child = line(node("in", "API_TRIGGER"), node("out", verdict))
    [result] = (await run(parent, plugins=[verdict], child=child)).results
    assert (result["outcome"], result["reason"]) == (outcome, "why")


async def test_a_retry_runs_a_new_child(virtual_clock):
    runs = []

    @yukta.processor("SECOND_TIME_LUCKY", effect="none")
    def lucky(message, options, context):
        runs.append(context.execution_id)
        return 1 / (len(runs) - 1)

    parent = chain(node("call", "SUB_WORKFLOW", workflowId="child", engine={"retry": {}}))
    [result] = (await run(parent, plugins=[lucky], child=chain(node("a", lucky)))).results
    assert (len(set(runs)), result["executionId"]) == (2, runs[1])
