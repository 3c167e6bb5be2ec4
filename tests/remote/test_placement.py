"""What can be placed, and what becomes of a node whose pool is not there."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import yukta
from tests.remote.rig import placed
from tests.support.server import ROOT
from tests.support.workflows import chain, node, run, session
from yukta.model import Invalid
from yukta.remote import Disconnected, decode_frames
from yukta.remote._shared_settings import shared_settings, with_shared_settings
from yukta.settings import load_settings
from yukta.testing import check_workflow

MAPPER = placed("a", "MAPPER", "gpu", mode="PROJECTION", mapping={"n": "1"})


@yukta.processor("CHATTY", on_command=lambda body, options, context: body)
def chatty(message, options, context):
    return message.payload


@yukta.processor("NOSY", prepare=lambda options, site: site.later_nodes() and options)
def nosy(message, options, context):
    return message.payload


@pytest.mark.parametrize(
    ("misfit", "why"),
    [
        (placed("a", "AGGREGATE", "p"), "takes its input as a whole"),
        (placed("a", "CHATTY", "p"), "answers commands"),
        (placed("a", "NOSY", "p"), "depends on the nodes around it"),
        (placed("a", "DELAY", "a,b", delayMs=1), "no comma"),
    ],
)
async def test_what_cannot_be_placed_is_refused_with_the_reason(misfit, why):
    with pytest.raises(Invalid, match=f"engine.placement.*{why}"):
        await run(chain(misfit), plugins=[chatty, nosy])


async def test_a_pool_that_nothing_can_serve_is_never_replaced_by_the_server():
    async with yukta.open_engine(None) as engine:
        assert "clusters.gpu" in (await engine.apply(session(chain(MAPPER)))).warnings[0]
    outcome = await run(chain(MAPPER))
    assert (outcome.status, outcome.results) == ("FAILURE", [])
    assert "Nothing can serve the pool" in outcome.error


def test_a_workflow_test_needs_no_pool():
    check_workflow(chain(MAPPER), expect={"results": [{"n": 1}]})


def test_a_worker_keeps_the_servers_guards_unless_it_sets_its_own():
    server = {"http.allowed-hosts": "a", "llm.max-input-chars": 5, "process.allow-any": True}
    own = load_settings({"http.allowed-hosts": "b", "llm.rate-limit.openai": 3}, environ={})
    merged = with_shared_settings(own, shared_settings(load_settings(server, environ={})))
    assert (merged.http.allowed_hosts, merged.llm.max_input_chars) == (("b",), 5)
    assert (merged.llm.rate_limit.openai, merged.process.allow_any) == (3, False)


def test_nothing_of_it_is_loaded_until_it_is_needed():
    workflow = chain(node("a", "MAPPER", mode="PROJECTION", mapping={"n": "1"}))
    script = (
        "import sys, trio, yukta.server; from tests.support.workflows import run\n"
        f"trio.run(run, {workflow})\n"
        "assert not {'yukta.remote', 'trio_websocket', 'distributed'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.binary(max_size=4), st.integers(0, 82), st.integers(0, 4))
def test_a_damaged_frame_is_read_or_refused_and_nothing_else(damage, start, length):
    whole = b'["StepEnded",1,2,null,{"data":{"text":"x","classes":[["builtins","KeyError"]]}}]\n'
    assert decode_frames(whole)
    try:
        frames = decode_frames(whole[:start] + damage + whole[start + length :])
    except Disconnected:
        return
    assert all(isinstance(frame.fault.error(), Exception) for frame in frames if frame.fault)
