"""HTTP_REQUEST."""

import gzip
import socket
from xml.etree import ElementTree

import pytest
import trio

from tests.nodes.rig import problems, through
from tests.support.http_mock import Answer

AWKWARD = 'a&b="c"/é'
JSON = "application/json"
NDJSON = "application/x-ndjson"
SOAP = "application/soap+xml; charset=utf-8"
FORM = "application/x-www-form-urlencoded"
RETRY = {"retry": {"maxAttempts": 3, "backoffMs": 0}}
SEE_RECEIPT = Answer(303, headers={"Location": "/receipt"})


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


@pytest.mark.parametrize(
    ("status", "listed", "calls"),
    [
        *((status, None, 1) for status in (301, 400, 402, 404, 422)),
        *((status, None, 3) for status in (408, 409, 425, 429, 500, 503)),
        (402, [402], 3),
        (503, [402], 1),
        (429, [], 1),
    ],
)
async def test_a_status_is_retried_only_if_it_may_pass(mock, request_with, status, listed, calls):
    mock.on("/", Answer(status))
    result = await request_with(method="POST", retryOnStatus=listed, engine=RETRY)
    assert f"answered {status}" in result.error
    assert (mock.count(), result.in_doubt) == (calls, [])


async def test_statuses_and_encodings_are_checked_at_once():
    url = {"url": "http://localhost/"}
    assert await problems("HTTP_REQUEST", url | {"retryOnStatus": [503, 200]}) == [
        "retryOnStatus[1]"
    ]
    assert await problems("HTTP_REQUEST", url | {"encoding": "hex"}) == ["encoding"]


@pytest.mark.parametrize(("statuses", "last"), [([503, 200], 200), ([503] * 3, 503), ([402], 402)])
async def test_it_continues_only_after_its_retries(mock, request_with, statuses, last):
    mock.on("/", *(Answer(status, {"n": status}) for status in statuses))
    [payload] = (await request_with(failureMode="CONTINUE", engine=RETRY)).payloads()
    assert (payload["status"], payload["body"], mock.count()) == (last, {"n": last}, len(statuses))


@pytest.mark.parametrize("status", [502, 504])
@pytest.mark.parametrize(("method", "doubts"), [("POST", 1), ("GET", 0)])
async def test_a_write_that_a_gateway_gave_up_on_is_in_doubt(
    mock, request_with, status, method, doubts
):
    mock.on("/", Answer(status))
    result = await request_with(method=method, failureMode="CONTINUE")
    assert (result.payloads()[0]["status"], len(result.in_doubt)) == (status, doubts)


async def test_a_gateway_timeout_is_retried_under_its_key_unless_doubts_are_not(mock, request_with):
    mock.on("/", Answer(504))
    await request_with(method="POST", engine={"retry": {"noRetryOn": ["InDoubt"]}})
    assert mock.count() == 1
    await request_with(method="POST", engine=RETRY)
    first, *repeats = (request.headers["Idempotency-Key"] for request in mock.requests[1:])
    assert repeats == [first] * 2


@pytest.mark.parametrize("failure_mode", ["ERROR", "CONTINUE"])
@pytest.mark.parametrize(
    ("answer", "receipt"),
    [
        pytest.param(Answer(201, "x" * 101), None, id="too large"),
        pytest.param(Answer(201, b"\xff"), None, id="not text"),
        pytest.param(
            Answer(201, gzip.compress(b"{}")[:-4], {"Content-Encoding": "gzip"}),
            None,
            id="cut gzip",
        ),
        pytest.param(
            Answer(201, "x", {"Content-Length": 9, "Connection": "close"}), None, id="cut off"
        ),
        pytest.param(Answer(302, headers={"Location": "/receipt"}), None, id="302"),
        pytest.param(Answer(303, headers={"Location": "mailto:a@b.test"}), None, id="dead end"),
        pytest.param(SEE_RECEIPT, Answer(503), id="receipt 503"),
        pytest.param(SEE_RECEIPT, Answer(404), id="receipt 404"),
        pytest.param(SEE_RECEIPT, Answer(hang_up=True), id="receipt lost"),
        pytest.param(SEE_RECEIPT, Answer(body=b"\xff"), id="receipt not text"),
        pytest.param(SEE_RECEIPT, SEE_RECEIPT, id="receipt without end"),
    ],
)
async def test_a_write_that_was_taken_is_listed_and_never_retried(
    mock, request_with, answer, receipt, failure_mode
):
    mock.on("/", answer)
    mock.on("/receipt", receipt)
    result = await request_with(
        method="POST",
        maxBytes=100,
        retryOnStatus=[404, 503],
        failureMode=failure_mode,
        engine=RETRY,
    )
    assert (mock.count("/"), len(result.in_doubt)) == (1, 1)
    assert result.error if failure_mode == "ERROR" else not result.payloads()[0]["success"]


async def test_a_write_that_was_sent_on_to_a_closed_port_is_not_in_doubt(
    mock, request_with, refusing_url
):
    mock.on("/", Answer(307, headers={"Location": refusing_url}))
    result = await request_with(method="DELETE")
    assert ("could not connect" in result.error, result.in_doubt) == (True, [])


async def test_a_write_that_is_sent_to_a_login_page_fails(mock, request_with):
    mock.on("/", Answer(302, headers={"Location": "/login"}))
    assert "redirect to /login was not followed" in (await request_with(method="DELETE")).error
    assert mock.count("/login") == 0


async def test_a_form_login_gives_its_cookies_apart(mock, request_with):
    cookies = ["id=7; Expires=Fri, 01 Jan 2100 00:00:00 GMT", "csrf=x"]
    mock.on("/", Answer(302, headers={"Location": "/home", "Set-Cookie": cookies}))
    [payload] = (await request_with(method="POST", redirectAsGet=True)).payloads()
    assert payload["headers"]["set-cookie"] == cookies
    assert mock.requests[1].headers["Cookie"] == "id=7; csrf=x"


async def test_an_encoding_can_be_given_for_a_server_that_names_none(mock, request_with):
    mock.on("/", Answer(body=b"5 \x80"))
    assert (await request_with(encoding="cp1252")).payloads()[0]["body"] == "5 €"
