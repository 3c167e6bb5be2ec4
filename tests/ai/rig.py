"""Short ways to run one AI node, and to answer what it asks."""

import trio

from tests.support.workflows import SESSION, chain, each, node, run
from yukta import commands


async def once(node_type, config, payload=None, **more):
    """The outcome of one message through the node `node`."""
    return await run(chain(node("node", node_type, **config)), payload, **more)


async def many(node_type, config, items, **more):
    return await run(chain(each(), node("node", node_type, **config)), {"items": items}, **more)


async def result_of(node_type, config, payload=None, **more):
    outcome = await once(node_type, config, payload, **more)
    assert outcome.status == "SUCCESS", outcome.error
    (result,) = outcome.results
    return result


async def error_of(node_type, config, payload=None, **more):
    outcome = await once(node_type, config, payload, **more)
    assert outcome.status == "FAILURE"
    return outcome.error


async def waiting(engine, count=1):
    """The open approvals, once there are that many."""
    while len(waits := await engine.approvals(SESSION)) < count:  # noqa: ASYNC110 (no event)
        await trio.sleep(0.005)
    return waits


async def decide(engine, wait, decision, data=None):
    signal = commands.SignalNode(wait.node_id, wait.name, decision, data, wait_id=wait.wait_id)
    await engine.command(wait.execution_id, signal)
