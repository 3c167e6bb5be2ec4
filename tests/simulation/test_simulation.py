"""The simulator passes on the engine as it is, and does not on an engine with a fault in it."""

import pytest

from contrib.simulator import Block, Fault, Outage, Scenario, draw, shrink, simulate
from yukta.engine.drivers import _child_step, _step_history
from yukta.engine.node import LiveNode
from yukta.engine.repair import _plan

SEEDS = range(200)
PIECES = 10


@pytest.mark.parametrize("piece", range(PIECES))
def test_no_seed_breaks_a_promise(piece):
    reports = {seed: simulate(draw(seed)) for seed in SEEDS[piece::PIECES]}
    assert {seed: each.violations for seed, each in reports.items() if each.violations} == {}
    assert sum(each.outages for each in reports.values()) > 10
    assert sum(len(each.repairs) for each in reports.values()) > 10


def test_a_seed_decides_every_call_and_key():
    first, second = ([simulate(draw(seed)) for seed in range(4)] for _ in range(2))
    assert first == second


def forget_the_intent(monkeypatch):
    monkeypatch.setattr(LiveNode, "write_intent", lambda *arguments: None)


def start_a_failed_child_anew(monkeypatch):
    async def none(step, asked_for):
        return None

    monkeypatch.setattr(_child_step, "_child_to_retry", none)


def retry_a_handled_failure(monkeypatch):
    async def begin(self, step, acts):
        pass

    monkeypatch.setattr(_step_history.StepHistory, "begin", begin)


def keep_the_key_of_an_edited_call(monkeypatch):
    monkeypatch.setattr(_plan, "KEY", "unused:")


def first_failure():
    scenarios = (draw(seed) for seed in SEEDS)
    return next(scenario for scenario in scenarios if simulate(scenario).violations)


@pytest.mark.parametrize(
    "plant",
    [
        forget_the_intent,
        start_a_failed_child_anew,
        retry_a_handled_failure,
        keep_the_key_of_an_edited_call,
    ],
)
def test_it_finds_a_fault_that_is_planted(monkeypatch, plant):
    plant(monkeypatch)
    scenario = first_failure()
    monkeypatch.undo()
    assert simulate(scenario).violations == []


def test_a_failure_shrinks_to_one_call_and_one_outage(monkeypatch):
    forget_the_intent(monkeypatch)
    blocks = [Block("call", "a", seconds=1, mappers=1), Block("delay", "b"), Block("saga", "c")]
    outages = [Outage("crash", "call.returned", 1), Outage("shutdown", "tick", 50)]
    small = shrink(Scenario(1, 3, blocks, [Fault("c", 2, ["busy"])], outages=outages))
    assert simulate(small).violations[0].startswith("A call in doubt was repeated unasked")
    assert (small.items, len(small.blocks), len(small.outages), small.faults) == (1, 1, 1, [])
