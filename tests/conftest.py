import pytest

from yukta.testing import VirtualClock

pytest.register_assert_rewrite("tests.support")
pytest_plugins = ["tests.support.postgres"]


@pytest.fixture
def virtual_clock():
    return VirtualClock()
