"""The client that all nodes share, without an engine."""

import gzip
import socket
import tracemalloc
from email.utils import formatdate
from functools import partial

import httpcore2
import pytest
import trio

from tests.support.http_mock import Answer, HttpMock
from yukta.model import BadInput, CallFailed, now
from yukta.nodes.http._call import Call, NoReply, open_client, seconds_to_wait
from yukta.settings import HttpSettings, Settings


class FakeNetwork(trio.abc.HostnameResolver):
    """Names resolve as the test says, and nothing but 127.0.0.1 is ever really dialled."""

    def __init__(self):
        self.answers = {}  # For each name, what its first, second... look-up finds.
        self.dialled = []

    async def getaddrinfo(self, host, port, family=0, type=0, proto=0, flags=0):
        if host.decode() not in self.answers:
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return [(0, type, 0, "", (found, port)) for found in self.answers[host.decode()].pop(0)]

    async def getnameinfo(self, sockaddr, flags):
        raise NotImplementedError


@pytest.fixture
async def network(monkeypatch):
    fake, dial = FakeNetwork(), httpcore2.TrioBackend.connect_tcp

    async def connect_tcp(backend, host, *arguments, **keywords):
        fake.dialled.append(host)
        if host != "127.0.0.1":
            raise httpcore2.ConnectError("unreachable")
        return await dial(backend, host, *arguments, **keywords)

    monkeypatch.setattr(httpcore2.TrioBackend, "connect_tcp", connect_tcp)
    trio.socket.set_custom_hostname_resolver(fake)
    return fake


@pytest.fixture
async def fetch(network):
    async with open_client(Settings()) as client:
        yield lambda url, **more: client.fetch(call(url, **more))


def call(url, **more):
    return Call(**{"method": "GET", "url": url, "timeout": 20, **more})


def redirect(to, status=302):
    return Answer(status, headers={"Location": to})


@pytest.mark.parametrize(
    "address",
    ["169.254.1.2", "fe80::1", "::ffff:169.254.1.2", "64:ff9b::a9fe:102", "fd00:ec2::254"],
)
async def test_a_name_that_leads_to_a_link_local_address_is_never_dialled(fetch, network, address):
    network.answers["inside.test"] = [["127.0.0.1", address]]
    with pytest.raises(CallFailed, match="link-local") as caught:
        await fetch("http://inside.test/")
    assert (network.dialled, caught.value.retryable) == ([], False)


async def test_a_redirect_meets_the_same_guard(fetch, network, mock):
    network.answers["inside.test"] = [["169.254.1.2"]]
    mock.on("/", redirect("http://inside.test/"))
    with pytest.raises(CallFailed, match="link-local"):
        await fetch(mock.url())
    assert network.dialled == ["127.0.0.1"]


async def test_the_address_that_was_checked_is_the_one_dialled(fetch, network, mock):
    network.answers["fickle.test"] = [["127.0.0.1"], ["169.254.1.2"]]
    await fetch(f"http://fickle.test:{mock.port}/")
    assert network.dialled == ["127.0.0.1"]
    assert mock.requests[0].headers["Host"] == f"fickle.test:{mock.port}"


async def test_the_next_address_is_tried_when_one_is_unreachable(fetch, network, mock):
    network.answers["both.test"] = [["2001:db8::1", "127.0.0.1"]]
    assert (await fetch(f"http://both.test:{mock.port}/")).status == 200


async def test_allowed_hosts_hold_for_calls_and_redirects(network, mock):
    network.answers = {"api.good.test": [["127.0.0.1"]]}
    mock.on("/away", redirect(mock.url()))
    async with open_client(Settings(http=HttpSettings(allowed_hosts=("*.Good.test",)))) as client:
        for url in mock.url(), f"http://api.good.test:{mock.port}/away":
            with pytest.raises(CallFailed, match=r"127\.0\.0\.1 is not in yukta\.http\.allowed"):
                await client.fetch(call(url))
    assert [request.path for request in mock.requests] == ["/away"]


async def test_a_cookie_from_one_call_is_not_sent_with_the_next(fetch, mock):
    mock.on("/", Answer(headers={"Set-Cookie": "session=1"}))
    await fetch(mock.url())
    await fetch(mock.url())
    assert mock.requests[1].headers["Cookie"] is None


async def test_credentials_follow_a_redirect_only_within_their_origin(fetch, mock):
    headers = {"Authorization": "a", "X-Anything": "b", "Cookie": "c=d"}
    with HttpMock() as other:
        mock.on("/", redirect("/next"))
        mock.on("/next", redirect(other.url()))
        await fetch(mock.url(), headers=headers)
    assert [mock.requests[1].headers[name] for name in headers] == ["a", "b", "c=d"]
    assert [other.requests[0].headers[name] for name in headers] == [None] * 3


async def test_a_body_follows_a_redirect_only_within_its_origin(fetch, mock):
    with HttpMock() as other:
        mock.on("/", redirect("/next", 307))
        mock.on("/next", redirect(other.url(), 307))
        reply = await fetch(mock.url(), method="POST", body=b"private")
    assert (mock.requests[1].body, other.count()) == (b"private", 0)
    assert f"redirect to {other.url()} was not followed" in str(reply.failure())


@pytest.mark.parametrize(("status", "result"), [(301, 301), (303, 200)])
async def test_a_post_to_a_moved_url_does_not_pass_for_delivered(fetch, mock, status, result):
    mock.on("/", redirect("/new", status))
    assert (await fetch(mock.url(), method="POST", body=b"x")).status == result


async def test_endless_redirects_end(fetch, mock):
    mock.on("/", redirect("/"))
    with pytest.raises(CallFailed, match="redirected more than 10 times"):
        await fetch(mock.url())


async def test_a_compressed_bomb_is_refused_without_being_unpacked(fetch, mock):
    two_gigabytes = gzip.compress(gzip.compress(bytes(2**22)) * 512)
    mock.on("/", Answer(body=two_gigabytes, headers={"Content-Encoding": "gzip, gzip"}))
    tracemalloc.start()
    try:
        with pytest.raises(CallFailed, match=r"more than maxBytes \(1000\)"):
            await fetch(mock.url(), max_bytes=1000)
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "content_type", "body"),
    [
        (b'\xef\xbb\xbf{"a": 1}', "Application/Problem+JSON; charset=utf-8", {"a": 1}),
        (b'{"a": 1}', "text/plain", '{"a": 1}'),
        (b'{"a"', "application/json", '{"a"'),
        (b"caf\xe9", "text/html; charset=latin-1", "café"),
        (b"caf\xe9", "text/html; charset=nonsense", "caf\ufffd"),
        (b"caf", "text/html; charset=hex", "caf"),
    ],
)
async def test_a_body_is_read_as_its_content_type_says(fetch, mock, content, content_type, body):
    mock.on("/", Answer(body=content, headers={"Content-Type": content_type}))
    assert (await fetch(mock.url())).body() == body


async def test_a_failure_says_whether_the_request_was_sent(fetch, mock):
    mock.on("/", Answer(hang_up=True))
    with pytest.raises(NoReply, match="no whole answer") as lost:
        await fetch(mock.url())
    with pytest.raises(NoReply, match="did not resolve") as unsent:
        await fetch("http://unknown.test/")
    assert (lost.value.sent, unsent.value.sent) == (True, False)


@pytest.mark.parametrize(
    "url", ["", "ftp://a.test/", "http://", "http://a.test:99999", "http://a\n"]
)
async def test_a_malformed_url_is_bad_input(fetch, url):
    with pytest.raises(BadInput, match="URL"):
        await fetch(url)


async def test_retry_after_is_seconds_or_a_date(virtual_clock):
    assert seconds_to_wait("120") == 120
    assert seconds_to_wait(formatdate(now() + 60, usegmt=True)) == pytest.approx(60, abs=1)
    assert seconds_to_wait(formatdate(now() - 60, usegmt=True)) == 0
    assert {seconds_to_wait(text) for text in ("", "soon", "-1", "nan", "inf")} == {None}


async def test_a_failure_carries_its_retry_after_and_the_start_of_a_long_body(fetch, mock):
    mock.on("/", Answer(429, {"error": "slow down", "key": "k" * 5000}, {"Retry-After": "7"}))
    failure = (await fetch(mock.url())).failure()
    assert failure.retry_after == 7
    assert str(failure).endswith('429: {"error": "slow down", "key": " [...]')


async def test_a_failed_tls_handshake_is_named(fetch, nursery):
    async def speak_plain_http(stream):
        await stream.send_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        await trio.sleep_forever()

    listeners = await nursery.start(partial(trio.serve_tcp, speak_plain_http, 0, host="127.0.0.1"))
    with pytest.raises(NoReply, match=r"could not connect: \[SSL"):
        await fetch(f"https://127.0.0.1:{listeners[0].socket.getsockname()[1]}/")
