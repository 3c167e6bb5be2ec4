import yukta
from tests.support.workflows import chain, node, start


@yukta.processor("CHATTER", effect="repeatable")
async def chatter(message, options, context):
    for _ in range(200):
        context.log("x" * 10_000)
    return message.payload


async def test_snapshots_make_sense_when_the_start_of_the_log_is_gone(tmp_path):
    settings = {"retention.max-node-output": "100KB"}
    async with yukta.open_engine(tmp_path, plugins=[chatter], settings=settings) as engine:
        run = await start(engine, chain(node("talk", chatter)))
        await run.wait()
        changes = await engine.history.changes(run.id)
    position, first = changes.snapshots[0]
    assert position > 100
    assert (first.status, first.task("in").status) == ("RUNNING", "SUCCESS")
    assert (changes.snapshots[-1][1].status, changes.complete) == ("SUCCESS", True)
