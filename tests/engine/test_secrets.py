from base64 import b64encode
from urllib.parse import quote

import pytest
import trio

import yukta
from tests.engine.rig import finished, running, sink, with_dead_letters
from tests.support.workflows import chain, line, node

SECRET = "dummy/Value+for tests"
FORMS = [SECRET, quote(SECRET, safe=""), b64encode(SECRET.encode()).decode()]
TOLD = " ".join(FORMS)
MASKED = "****** ****** ******"


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("YUKTA_SECRET_TOKEN", SECRET)


async def echo(context):
    return TOLD


async def in_an_error(context):
    raise OSError(TOLD)


async def in_a_payload(context):
    return {TOLD: [TOLD]}


async def in_metadata(context):
    return yukta.Output(metadata={"told": TOLD})


async def in_many(context):
    return yukta.Many([TOLD], metadata={"told": TOLD})


async def in_the_log(context):
    context.log(TOLD)
    context.report_doubt(TOLD)


async def in_a_report(context):
    context.report({"told": TOLD})


async def in_a_step(context):
    await context.step("echo", echo)
    await context.step("fail", in_an_error)


async def in_a_question(context):
    await context.wait_for_signal(yukta.Question("go"), 10, TOLD)


async def in_a_childs_payload(context):
    await context.run_child("child", {"told": TOLD}, 10)


async def in_state(context):
    context.state["told"] = TOLD


async def in_a_cursor(context):
    return yukta.Many(list(range(300)), cursor=f"https://example.com/next?key={FORMS[1]}")


LEAKS = [value for name, value in dict(globals()).items() if name.startswith("in_")]


@pytest.mark.parametrize("leak", LEAKS)
@pytest.mark.parametrize(
    "policy", [{}, {"onError": "ROUTE", "retry": {}}], ids=["plain", "guarded"]
)
async def test_a_secret_reaches_no_reader_and_no_file(
    virtual_clock, tmp_path, caplog, leak, policy
):
    @yukta.processor("LEAKY", effect="none")
    async def leaky(message, options, context):
        context.secret("token")
        return await leak(context)

    workflow = (with_dead_letters if policy else chain)(node("a", leaky, engine=policy))
    async with running(workflow, plugins=[leaky], data_dir=tmp_path, child=chain()) as run:
        seen = [await run.waits(), await run.end(), await run.log(), caplog.text]
    files = [await path.read_bytes() for path in await trio.Path(tmp_path).glob("*.db*")]
    assert any(run.id.encode() in data for data in files)
    assert [form for form in FORMS if form in repr(seen) or form in repr(files)] == []


@pytest.mark.parametrize("careful", [False, True])
async def test_every_shape_of_node_has_its_output_masked(virtual_clock, careful):
    def plain(message, options, context):
        context.secret("token")
        return {"told": TOLD}

    def generator(message, options, context):
        yield plain(message, options, context)

    async def stream(stream, options, context):
        async for message in stream:
            stream.emit(plain(message, options, context))

    for plugin in [
        yukta.processor("X", effect="none", careful=careful)(plain),
        yukta.processor("X", effect="once", careful=careful)(plain),
        yukta.processor("X", effect="none", careful=careful)(generator),
        yukta.stream_processor("X", careful=careful)(stream),
    ]:
        end = await finished(chain(node("a", plugin)), plugins=[plugin])
        assert end.results == [{"told": MASKED}]


async def test_another_nodes_secret_is_masked_in_logs_and_errors_but_not_in_data(virtual_clock):
    given = []

    @yukta.processor("FETCH", effect="repeatable")
    async def fetch(message, options, context):
        given.append(message.payload)
        context.log(TOLD)
        if context.node_id == "c":
            raise OSError(TOLD)
        return TOLD

    source = node("in", "CONSTANT_SOURCE", variables={"key": "decrypted:token"})
    workflow = line(source, node("b", fetch), node("c", fetch), sink())
    async with running(workflow, plugins=[fetch]) as run:
        error, log = (await run.end()).error, await run.log()
    assert (given[1], MASKED in error, log.count(MASKED)) == (TOLD, True, 2)


async def test_a_reference_to_a_secret_is_stored_unresolved(virtual_clock):
    source = node("in", "CONSTANT_SOURCE", variables={"key": "decrypted:token"})
    async with running(line(source, sink())) as run:
        assert (await run.end()).results == [{"key": "******"}]
        assert "decrypted:token" in repr(await run.engine.catalogue.session("test"))


async def test_a_secret_that_is_not_set_fails_the_message_by_name(virtual_clock):
    source = node("in", "CONSTANT_SOURCE", variables={"key": "decrypted:absent"})
    assert "YUKTA_SECRET_ABSENT" in (await finished(line(source, sink()))).error
