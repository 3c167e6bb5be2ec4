"""HTTP_REQUEST."""

import socket
from xml.etree import ElementTree

import pytest
import trio

from tests.nodes.rig import through
from tests.support.http_mock import Answer

AWKWARD = 'a&b="c"/é'
JSON = "application/json"
NDJSON = "application/x-ndjson"
SOAP = "application/soap+xml; charset=utf-8"
FORM = "application/x-www-form-urlencoded"


@pytest.fixture
def request_with(mock):
    def send(payloads=({},), ports=("default",), **config):
        return through("HTTP_REQUEST", {"url": mock.url(), **config}, payloads, ports=ports)

    return send


@pytest.fixture
def refusing_url():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{not_listening.getsockname()[1]}/"


async def test_a_response_becomes_the_payload(mock, request_with):
    mock.on("/", Answer(201, {"id": 7}, {"X-Tag": "t"}))
    [message] = (await request_with()).messages()
    headers = {"content-type": JSON, "content-length": "9", "x-tag": "t"}
    assert message.payload == {
        "status": 201,
        "success": True,
        "headers": headers,
        "body": {"id": 7},
    }
    assert message.metadata == {"status": 201}


async def test_placeholders_fill_the_request_and_stay_data(mock, request_with):
    await request_with(
        [{"v": AWKWARD, "how": "put", "seconds": 20}],
        url=mock.url("/x/${payload.v}"),
        method="${payload.how}",
        timeout="${payload.seconds}",
        headers={"X-Plain": "is ${payload.how}", "X-Absent": "${payload.gone}"},
    )
    [sent] = mock.requests
    assert (sent.method, sent.target) == ("PUT", "/x/a%26b%3D%22c%22%2F%C3%A9")
    assert (sent.headers["X-Plain"], sent.headers["X-Absent"]) == ("is put", None)


@pytest.mark.parametrize(
    ("body", "declared", "content_type", "sent"),
    [
        ({"a": ["${payload.v}"]}, None, JSON, r'{"a":["a&b=\"c\"/é"]}'),
        ('{"a": "${payload.v}"}', None, JSON, r'{"a": "a&b=\"c\"/é"}'),
        ('"${payload.v}"', JSON, JSON, r'"a&b=\"c\"/é"'),
        ("${payload}", None, JSON, r'{"v":"a&b=\"c\"/é"}'),
        ("[note] ${payload.v}", None, "text/plain; charset=utf-8", f"[note] {AWKWARD}"),
        ('{"a":"${payload.v}"}\n', NDJSON, NDJSON, r'{"a":"a&b=\"c\"/é"}' + "\n"),
        ("${payload.v}", NDJSON, NDJSON, AWKWARD),
        ("<a>${payload.v}</a>", SOAP, SOAP, "<a>a&amp;b=&quot;c&quot;/é</a>"),
        ("${payload.v}\n", SOAP, SOAP, f"{AWKWARD}\n"),
        ("k=${payload.v}", FORM, FORM, "k=a%26b%3D%22c%22%2F%C3%A9"),
        ({"k": ["${payload.v}", True]}, FORM, FORM, "k=a%26b%3D%22c%22%2F%C3%A9&k=true"),
    ],
)
async def test_a_body_is_escaped_for_its_type(
    mock, request_with, body, declared, content_type, sent
):
    headers = {"Content-Type": declared} if declared else {}
    await request_with([{"v": AWKWARD}], method="POST", body=body, headers=headers)
    [request] = mock.requests
    assert (request.headers["Content-Type"], request.body.decode()) == (content_type, sent)


@pytest.mark.parametrize("text", ["Tom & Jerry's", "]]><b/>", "]", "]]", ">", "]>"])
async def test_text_comes_out_of_a_cdata_section_as_it_went_in(mock, request_with, text):
    body = "<a><![CDATA[]]${payload}${payload}]]>${payload}</a>"
    await request_with([text], method="POST", body=body, headers={"Content-Type": SOAP})
    assert ElementTree.fromstring(mock.requests[0].body).text == "]]" + 3 * text


async def test_a_message_cannot_add_a_header_line(mock, request_with):
    result = await request_with(["a\r\nX-Admin: yes"], headers={"X-Name": "${payload}"})
    assert "line break" in result.error
    assert mock.count() == 0


async def test_a_status_outside_2xx_fails_with_the_answer_and_without_the_path(mock, request_with):
    mock.on("/token", Answer(404, "no such thing"))
    result = await request_with(url=mock.url("/token"))
    assert f"GET {mock.url('')} answered 404: no such thing" in result.error


async def test_an_echoed_secret_is_masked(mock, request_with, monkeypatch):
    monkeypatch.setenv("YUKTA_SECRET_API", "s3cr3t-value")
    mock.on("/", lambda request: Answer(500, request.headers["Authorization"]))
    result = await request_with(headers={"Authorization": "Bearer ${decrypted:api}"})
    assert "Bearer ******" in result.error


async def test_responses_can_be_routed_by_status(mock, request_with, refusing_url):
    mock.on("/bad", Answer(500))
    result = await request_with(
        [mock.url(), mock.url("/bad"), refusing_url],
        ports=["success", "failure"],
        url="${payload}",
        failureMode="CONTINUE",
        routeByStatus=True,
    )
    assert [payload["status"] for payload in result.payloads("success")] == [200]
    assert [payload["status"] for payload in result.payloads("failure")] == [500, 0]
    assert "could not connect" in result.payloads("failure")[1]["body"]


async def test_retries_keep_the_idempotency_key_and_other_messages_have_their_own(
    mock, request_with
):
    mock.on("/", Answer(503), Answer())
    await request_with([1, 2], method="POST", concurrency=1, engine={"retry": {"backoffMs": 0}})
    first, retry, second = (request.headers["Idempotency-Key"] for request in mock.requests)
    assert first == retry != second


async def test_an_idempotency_key_of_ones_own_is_sent_instead(mock, request_with):
    await request_with(headers={"IDEMPOTENCY-KEY": "mine"})
    assert mock.requests[0].headers.get_all("Idempotency-Key") == ["mine"]


@pytest.mark.parametrize("failure_mode", ["ERROR", "CONTINUE"])
@pytest.mark.parametrize(("method", "doubts"), [("POST", 1), ("GET", 0)])
async def test_a_post_that_got_no_answer_is_in_doubt(
    mock, request_with, method, doubts, failure_mode
):
    mock.on("/", Answer(hang_up=True))
    result = await request_with(method=method, failureMode=failure_mode)
    assert (len(result.in_doubt), mock.count()) == (doubts, 1)
    assert (result.error is None) == (failure_mode == "CONTINUE")


async def test_a_post_that_never_connected_is_not_in_doubt(request_with, refusing_url):
    result = await request_with(method="POST", url=refusing_url)
    assert "could not connect" in result.error
    assert not result.in_doubt


async def test_a_post_that_times_out_is_in_doubt(mock, request_with, mock_clock, nursery):
    async def let_the_time_pass():
        await mock.wait_until(1)
        mock_clock.jump(8)

    mock.on("/", Answer(held=True))
    nursery.start_soon(let_the_time_pass)
    result = await request_with(method="POST", timeout=7)
    assert "timeout of 7 s" in result.error
    assert len(result.in_doubt) == 1


async def test_256_requests_are_in_flight_at_once_and_leave_in_order(mock, request_with):
    async def release_when_all_have_come():
        await mock.wait_until(256)
        mock.release()

    mock.on("/", lambda request: Answer(body=request.json, held=True))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(release_when_all_have_come)
        result = await request_with(range(300), method="POST", body="${payload}", concurrency=256)
    assert [payload["body"] for payload in result.payloads()] == list(range(300))
