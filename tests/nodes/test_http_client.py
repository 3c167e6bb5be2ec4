"""The client that all nodes share, without an engine."""

import gzip
import logging
import socket
import ssl
import tracemalloc
from email.utils import formatdate
from functools import partial

import httpcore2
import httpx2
import pytest
import trio
import trustme

from tests.support.http_mock import Answer, HttpMock
from yukta.model import BadInput, CallFailed, InDoubt, now
from yukta.nodes.http import HttpCall, open_client, seconds_to_wait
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
    return HttpCall(**{"method": "GET", "url": url, "timeout": 20, **more})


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


@pytest.mark.parametrize(
    ("method", "status", "as_get", "then"),
    [
        ("POST", 301, True, []),
        ("POST", 302, False, []),
        ("DELETE", 302, False, []),
        ("PUT", 302, False, []),
        ("POST", 302, True, ["GET"]),
        ("POST", 303, False, ["GET"]),
        ("DELETE", 301, False, ["DELETE"]),
        ("POST", 308, False, ["POST"]),
        ("GET", 302, False, ["GET"]),
    ],
)
async def test_only_a_303_turns_a_write_into_a_get(fetch, mock, method, status, as_get, then):
    mock.on("/", redirect("/new", status))
    reply = await fetch(mock.url(), method=method, redirect_as_get=as_get)
    assert [request.method for request in mock.requests] == [method, *then]
    assert reply.is_success == bool(then)


async def test_a_cookie_that_a_redirect_sets_lasts_for_that_call(fetch, mock):
    cookies = ["id=new; Expires=Fri, 01 Jan 2100 00:00:00 GMT", "to=là", "far=1; Path=/far"]
    on_the_wire = [cookie.encode().decode("latin-1") for cookie in cookies]
    mock.on("/login", Answer(303, headers={"Location": "/on", "Set-Cookie": on_the_wire}))
    mock.on("/on", redirect("/home"))
    mock.on("/home", Answer(headers={"Set-Cookie": "last=1"}))
    reply = await fetch(mock.url("/login"), method="POST", headers={"cookie": "id=old; own=1"})
    await fetch(mock.url("/home"))
    sent = [request.headers["Cookie"] for request in mock.requests[1:]]
    assert sent == [f"own=1; id=new; {on_the_wire[1]}"] * 2 + [None]
    assert reply.cookies == [*cookies, "last=1"]


async def test_a_cookie_goes_only_where_it_was_set_for(fetch, mock, network):
    network.answers = {name: [["127.0.0.1"]] for name in ("a.test", "sub.a.test", "b.test")}
    with HttpMock() as other:
        network.answers["sub.a.test"] *= 2
        cookies = ["host=1", "domain=1; Domain=a.test", "tls=1; Domain=a.test; Secure"]
        first = {"Location": f"http://sub.a.test:{mock.port}/sub", "Set-Cookie": cookies}
        mock.on("/", Answer(302, headers=first))
        mock.on("/sub", redirect(f"http://b.test:{mock.port}/b"))
        mock.on("/b", redirect(f"http://sub.a.test:{other.port}/"))
        reply = await fetch(f"http://a.test:{mock.port}/")
    sent = [request.headers["Cookie"] for request in (*mock.requests, *other.requests)]
    assert (sent, reply.cookies) == ([None, "domain=1", None, None], [])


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
        ('"é"'.encode("utf-16"), "application/json; charset=UTF-16", "é"),
        ("a,é".encode(), "application/octet-stream", "a,é"),
        (b"", "application/pdf", ""),
    ],
)
async def test_a_body_is_read_as_its_content_type_says(fetch, mock, content, content_type, body):
    mock.on("/", Answer(body=content, headers={"Content-Type": content_type}))
    assert (await fetch(mock.url())).body() == body


@pytest.mark.parametrize(
    ("content", "content_type", "reason"),
    [
        (b"%PDF-1.7\n%\xe2\xe3", "application/pdf", "binary data (application/pdf)"),
        (b"%PDF-1.7\n%\xe2\xe3", "application/pdf; charset=ISO-8859-1", "binary data"),
        (b"caf\xe9", "text/html", "not utf-8 text"),
        (b"caf\xe9", "text/html; charset=nonsense", "charset 'nonsense' is unknown"),
        (b"caf", "text/html; charset=hex", "charset 'hex' is unknown"),
    ],
)
async def test_a_body_that_is_not_text_fails_for_good(fetch, mock, content, content_type, reason):
    mock.on("/", Answer(body=content, headers={"Content-Type": content_type}))
    with pytest.raises(CallFailed) as caught:
        await fetch(mock.url())
    assert (reason in str(caught.value), caught.value.retryable) == (True, False)


async def test_an_unreadable_body_does_not_hide_a_failing_status(fetch, mock):
    mock.on("/", Answer(503, b"\xff", {"Retry-After": "7"}))
    failure = (await fetch(mock.url(), method="POST")).failure()
    assert (type(failure), failure.status, failure.retry_after) == (CallFailed, 503, 7)
    assert "the body is unreadable" in str(failure)


async def test_only_a_write_that_was_sent_is_in_doubt(fetch, mock):
    mock.on("/", Answer(hang_up=True))
    with pytest.raises(InDoubt, match="no whole answer"):
        await fetch(mock.url(), method="POST")
    with pytest.raises(CallFailed, match="no whole answer"):
        await fetch(mock.url(), method="POST", is_repeatable=True)
    with pytest.raises(CallFailed, match="did not resolve"):
        await fetch("http://unknown.test/", method="POST")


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
    with pytest.raises(CallFailed, match=r"could not connect: \[SSL"):
        await fetch(f"https://127.0.0.1:{listeners[0].socket.getsockname()[1]}/")


async def test_a_write_is_not_in_doubt_until_its_tls_handshake_is_over(fetch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"https://127.0.0.1:{silent.getsockname()[1]}/"
        with pytest.raises(CallFailed, match="could not connect"):
            await fetch(url, method="POST", timeout=0.1)


async def test_a_write_over_tls_that_gets_no_answer_is_in_doubt(tmp_path, monkeypatch, nursery):
    authority, server_context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(server_context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))

    async def hang_up(stream):
        assert (await stream.receive_some()).startswith(b"POST")

    serve = partial(trio.serve_ssl_over_tcp, hang_up, 0, server_context, host="127.0.0.1")
    [listener] = await nursery.start(serve)
    port = listener.transport_listener.socket.getsockname()[1]
    async with open_client(Settings()) as client:
        with pytest.raises(InDoubt):
            await client.fetch(call(f"https://127.0.0.1:{port}/", method="POST"))


async def test_only_our_own_urls_are_kept_out_of_the_log(fetch, mock, caplog):
    caplog.set_level(logging.INFO)
    await fetch(mock.url("/?key=ours"))
    async with httpx2.AsyncClient(trust_env=False) as hosts_own:
        await hosts_own.get(mock.url("/?key=theirs"))
    assert ("key=ours" in caplog.text, "key=theirs" in caplog.text) == (False, True)
