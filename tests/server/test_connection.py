"""What the listener and the application rely on inside Hypercorn and Quart."""

from select import select

import pytest
import trio
from hypercorn.trio.tcp_server import TCPServer
from quart_trio.asgi import TrioASGIHTTPConnection
from trio.testing import wait_all_tasks_blocked

from yukta.server._app import LeanApp
from yukta.server._listener import open_listener
from yukta.settings import load_settings

REQUEST = b"POST /api/slow HTTP/1.1\r\nhost: localhost\r\ncontent-length: 0\r\n\r\n"


@pytest.mark.parametrize(
    ("base", "name"),
    [
        (TCPServer, "_idle_timeout"),
        (TCPServer, "_read_data"),
        (TCPServer, "_initiate_server_close"),
        (TrioASGIHTTPConnection, "_create_request_from_scope"),
        (TrioASGIHTTPConnection, "_send_response"),
    ],
)
def test_the_private_methods_that_are_overridden_or_called_exist(base, name):
    assert hasattr(base, name)


async def test_a_connection_is_closed_after_75_idle_seconds_and_never_while_it_is_busy(mock_clock):
    app, asked, release = LeanApp(__name__), trio.Event(), trio.Event()

    @app.post("/api/slow")
    async def slow():
        asked.set()
        await release.wait()
        return "done"

    async def let_pass(seconds):
        await wait_all_tasks_blocked()
        mock_clock.jump(seconds)
        await wait_all_tasks_blocked()

    settings = load_settings({"server.port": 0, "server.address": "127.0.0.1"}, environ={}).server
    async with open_listener(settings, has_a_key=False) as listener, trio.open_nursery() as nursery:
        nursery.start_soon(listener.serve, app)
        port = int(listener.url.rpartition(":")[2])
        async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
            await let_pass(74)
            await stream.send_all(REQUEST)
            await asked.wait()
            await let_pass(1000)
            release.set()
            answer = b""
            while not answer.endswith(b"done"):
                more = await stream.receive_some()
                assert more
                answer += more
            await let_pass(74)
            assert select([stream.socket], [], [], 0)[0] == []
            await let_pass(2)
            assert await stream.receive_some() == b""
        nursery.cancel_scope.cancel()
