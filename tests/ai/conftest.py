import pytest

from tests.ai.models import FakeModel, InProcessModel
from tests.ai.tool_server import ToolServer
from tests.support.http_mock import HttpMock


@pytest.fixture
def mock():
    with HttpMock() as server:
        yield server


@pytest.fixture
def model(mock):
    return FakeModel(mock)


@pytest.fixture
def timed_model(monkeypatch):
    """A model with no socket, since the virtual clock would not wait for one."""
    fake = InProcessModel()
    monkeypatch.setattr("yukta.nodes.ai._model.fetch", fake.fetch)
    return fake


@pytest.fixture
def tools():
    with ToolServer() as server:
        yield server
