from uuid import uuid4

import pytest

from tests.mcp.support import connect
from tests.support.server import Server


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("mcp"), plugins=["tests.mcp.support"]) as running:
        yield running


@pytest.fixture
async def agent(server):
    async with connect(server, f"s-{uuid4().hex[:8]}") as connected:
        yield connected
