import pytest

from tests.support.http_mock import HttpMock


@pytest.fixture
def mock():
    with HttpMock() as server:
        yield server
