from uuid import uuid4

import pytest

from tests.server.rig import PLUGINS, Room
from tests.support.server import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), plugins=PLUGINS) as server:
        yield server
        assert "Traceback" not in server.output


@pytest.fixture
def room(server):
    return Room(server, uuid4().hex)
