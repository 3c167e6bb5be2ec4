"""The soak itself takes half an hour. These keep its parts working."""

from random import Random

from contrib.soak._levels import measure, still_growing
from contrib.soak._scenarios import SCENARIOS, workflows
from tests.support.http_mock import HttpMock


def test_every_scenario_gets_its_answer(arena):
    with HttpMock() as mock:
        arena.server.apply(workflows(mock))
        for scenario in SCENARIOS:
            scenario(arena.server, Random(1))


def test_a_figure_may_rise_while_warming_up_but_not_afterwards(arena):
    with HttpMock() as mock:
        arena.server.apply(workflows(mock))
    level = measure(arena.server)
    high = {name: 2 * figure + 50 for name, figure in level.items()}
    assert not list(still_growing([level, high, high, high]))
    assert len(list(still_growing([level, level, high, high]))) == len(level)
