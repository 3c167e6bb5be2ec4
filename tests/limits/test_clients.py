"""Clients that are slow, silent or endless cost the server little, and not for long."""

import socket
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest
import trio
from trio.testing import MockClock

from yukta.graph import Registry
from yukta.server import serve
from yukta.settings import load_settings

HEALTH = b"GET /actuator/health HTTP/1.1\r\nhost: localhost\r\n"
UPLOAD = b"POST /api/sessions HTTP/1.1\r\nhost: localhost\r\ncontent-length: 999999\r\n\r\n{"
HTTP_2 = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def address_of(url):
    return urlsplit(url).hostname, urlsplit(url).port


@pytest.fixture
def clock():
    """Real time, since there are sockets, and leaps on demand."""
    return MockClock(rate=1)


@pytest.mark.parametrize(
    ("opening", "trickle", "answer"),
    [
        (b"", b"", b""),
        (HEALTH + b"x-slow: ", b"x", b""),
        (HEALTH + b"\r\n" + HEALTH + b"x-slow: ", b"x", b"HTTP/1.1 200"),
        (UPLOAD, b" ", b"HTTP/1.1 408"),
        (HTTP_2, b"", b""),
    ],
    ids=["silent", "slow head", "slow second head", "slow body", "silent HTTP/2"],
)
async def test_a_slow_client_is_let_go(clock, nursery, opening, trickle, answer):
    settings = load_settings({"session.store-type": "in-memory", "server.port": 0}, environ={})
    url = await nursery.start(serve, settings, Registry([]))

    async def dawdle():
        with suppress(trio.BrokenResourceError):
            for _ in range(20):
                await trio.sleep(0.02)
                clock.jump(10)
                await stream.send_all(trickle)

    heard = b""
    async with await trio.open_tcp_stream(*address_of(url)) as stream, trio.open_nursery() as time:
        await stream.send_all(opening)
        time.start_soon(dawdle)
        with trio.fail_after(210), suppress(trio.BrokenResourceError):
            async for data in stream:
                heard += data
        time.cancel_scope.cancel()
    assert heard.startswith(answer)


def test_half_open_connections_keep_no_one_waiting(arena):
    with ExitStack() as connections:
        for opening in [b"", HEALTH, UPLOAD] * 100:
            connection = socket.create_connection(address_of(arena.server.url))
            connections.enter_context(connection).sendall(opening)
        assert arena.run(payload={"n": 1})["results"] == [{"n": 1}]


@pytest.mark.parametrize("opening", [b"GET /", HEALTH + b"x-long: "], ids=["target", "header"])
def test_an_endless_head_is_refused(arena, opening):
    with socket.create_connection(address_of(arena.server.url), timeout=30) as connection:
        connection.sendall(opening + b"x" * 20_000)
        assert connection.recv(100).startswith(b"HTTP/1.1 431")
