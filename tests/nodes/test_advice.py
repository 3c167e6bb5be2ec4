"""What a node type finds wrong, or only unwise, in its surroundings."""

import pytest

import yukta
from tests.support.workflows import chain, line, node, session

LOOKUP = node("look", "HTTP_REQUEST", url="https://a.test", engine={"into": "found"})


async def warnings(workflow):
    async with yukta.open_engine(None) as engine:
        return (await engine.apply(session(workflow))).warnings


@pytest.mark.parametrize(
    ("config", "warns"),
    [
        ({"condition": "payload.n > 1"}, True),
        ({"condition": "payload.n > 1", "allowAfterHeavy": True}, False),
        ({"condition": "payload.found.success"}, False),
        ({"condition": "metadata.status == 200"}, False),
    ],
)
async def test_a_filter_that_could_come_before_a_call_is_pointed_out(config, warns):
    found = await warnings(chain(LOOKUP, node("keep", "FILTER", **config)))
    assert ["allowAfterHeavy" in warning for warning in found] == [True] * warns


@pytest.mark.parametrize("value", ["decrypted:token", "Bearer ${decrypted:token}"])
async def test_a_secret_that_would_leave_a_source_masked_is_pointed_out(value):
    source = node("in", "CONSTANT_SOURCE", variables={"auth": value, "plain": "${run.id}"})
    (warning,) = await warnings(line(source, node("out", "CONSOLE_TERMINAL")))
    assert "'auth' is masked" in warning


async def test_an_outcome_restarts_only_from_a_node_that_exists():
    def ending(start):
        end = node("end", "OUTCOME_TERMINAL", outcome="RETRY", restartFrom=start)
        return line(node("fetch", "API_TRIGGER"), end)

    assert await warnings(ending("fetch")) == await warnings(ending("START")) == []
    with pytest.raises(yukta.Invalid, match=r"restartFrom.*did you mean 'fetch'"):
        await warnings(ending("fech"))
