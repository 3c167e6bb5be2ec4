import pytest
from hypothesis.internal.conjecture import providers

from yukta.testing import VirtualClock

pytest.register_assert_rewrite("tests.support")
pytest_plugins = ["tests.support.postgres"]

# Hypothesis draws on the constants of whichever of our modules earlier tests have imported. Without
# them, a seeded test sees the same examples in any order of tests.
pytest.MonkeyPatch().setattr(providers, "_get_local_constants", providers.Constants)


@pytest.fixture
def virtual_clock():
    return VirtualClock()
