import pytest

from yukta.testing import VirtualClock

pytest.register_assert_rewrite("tests.support")


@pytest.fixture
def virtual_clock():
    return VirtualClock()
