"""`paginate`, against a real server."""

from contextlib import asynccontextmanager
from urllib.parse import parse_qs, urlsplit

import pytest
import trio

import yukta
from tests.nodes.rig import problems, through
from tests.support.crashes import Crashes
from tests.support.http_mock import Answer, HttpMock
from tests.support.workflows import chain, node, run, start

BY_CURSOR = {"items": "body.items", "next": "body['next']", "param": "cursor"}
BY_URL = {"items": "body.items", "next": "body['next']"}


def query_of(request):
    return {name: value for name, [value] in parse_qs(urlsplit(request.target).query).items()}


def pages(count, size=2, fails=lambda page: False):
    def answer(request):
        page = int(query_of(request).get("cursor", 0))
        more = {"next": page + 1} if page + 1 < count else {}
        items = list(range(page * size, (page + 1) * size))
        return Answer(503) if fails(page) else Answer(body={"items": items, **more})

    return answer


def listing(mock, paginate=BY_CURSOR, path="/", **config):
    return node("list", "HTTP_REQUEST", url=mock.url(path), paginate=paginate, **config)


def targets(mock):
    return [request.target for request in mock.requests]


async def test_a_cursor_replaces_its_parameter_and_stays_data(mock):
    bodies = [
        {"items": [1], "next": "a&b=c"},
        {"items": None, "next": 0},
        {"items": [2], "next": ""},
    ]
    mock.on("/", *(Answer(body=body) for body in bodies))
    assert (await run(chain(listing(mock, path="/?cursor=x&q=a%20b")))).results == [1, 2]
    assert targets(mock)[1:] == ["/?q=a%20b&cursor=a%26b%3Dc", "/?q=a%20b&cursor=0"]
    assert len({request.headers["idempotency-key"] for request in mock.requests}) == 3


async def test_a_link_header_is_followed_whether_absolute_or_relative(mock):
    link = f'<{mock.url("/z")}>; rel="last", <{mock.url("/v/b?x=1,2")}>; title="x"; rel="next"'
    mock.on("/", Answer(body=[1], headers={"link": link}))
    mock.on("/v/b", Answer(body=[2], headers={"link": "<c?x=3>; rel=next"}))
    mock.on("/v/c", Answer(body=[3]))
    outcome = await run(chain(listing(mock, {"items": "payload.body", "next": "links['next']"})))
    assert (outcome.results, targets(mock)) == ([1, 2, 3], ["/", "/v/b?x=1,2", "/v/c?x=3"])


@pytest.mark.parametrize(
    "link",
    [
        '</b>; title="rel=x"; rel="next"',
        '</b>; title="a; rel=x, <c>; rel=next"; rel=next',
        r'</b>; title="a \"; rel=x"; crossorigin; REL = "last next"; rel=prev',
        '</c>; title="; rel=next", </b>;rel=next',
        ["</c>; rel=prev", "</b>; rel=next", "</c>; rel=next"],
    ],
)
async def test_a_links_other_parameters_do_not_hide_its_relation(mock, link):
    mock.on("/", Answer(body=[1], headers={"link": link}))
    mock.on("/b", Answer(body=[2]))
    outcome = await run(chain(listing(mock, {"items": "body", "next": "links['next']"})))
    assert outcome.results == [1, 2]


def by_cursor(book):
    """Serves `(items, next)` for each cursor, and for none under the empty text."""

    def answer(request):
        items, cursor = book[query_of(request).get("cursor", "")]
        return Answer(body={"items": items, "next": cursor})

    return answer


@pytest.mark.parametrize(
    ("book", "count"),
    [
        pytest.param({"": ([0], "a"), "a": ([1], "a")}, 2, id="the last page"),
        pytest.param({"": ([0], "a"), "a": ([0], "a")}, 1, id="the only page"),
        pytest.param({"": ([0], "a"), "a": ([], "a")}, 1, id="an empty page"),
        pytest.param({"": ([0], "a"), "a": ([1], "b"), "b": ([2], "a")}, 3, id="a short cycle"),
        pytest.param(
            {str(n or ""): ([n], n % 29 + 1) for n in range(30)}, 30, id="back to the start"
        ),
    ],
)
async def test_a_cursor_that_comes_again_ends_the_paging_with_no_item_doubled(mock, book, count):
    mock.on("/", by_cursor(book))
    outcome = await run(chain(listing(mock)))
    assert (outcome.status, outcome.results) == ("SUCCESS", list(range(count)))


async def test_a_crash_at_any_commit_does_not_forget_which_pages_have_come(mock, tmp_path):
    mock.on("/", by_cursor({"": ([0], "a"), "a": ([1], "a")}))
    trials = await Crashes(tmp_path, chain(listing(mock))).everywhere(lands=(False,))
    assert trials[0].outcome.results == [0, 1]


@pytest.mark.parametrize("scroll", [False, True])
async def test_one_cursor_for_changing_pages_is_followed_only_as_a_scroll(mock, scroll):
    mock.on("/", *(Answer(body={"items": items, "next": "a"}) for items in ([0], [1], [2], [])))
    outcome = await run(chain(listing(mock, BY_CURSOR | {"scroll": scroll})))
    if scroll:
        assert (outcome.status, outcome.results) == ("SUCCESS", [0, 1, 2])
    else:
        assert "set paginate.scroll" in outcome.error


@pytest.mark.parametrize(
    ("answer", "doubts"), [(Answer(402), 0), (Answer(body="x" * 101), 1), (Answer(504), 1)]
)
async def test_a_posted_page_fails_as_any_write_does(mock, answer, doubts):
    mock.on("/", answer)
    policy = {"retry": {"backoffMs": 0, "noRetryOn": ["InDoubt"]}}
    config = listing(mock, method="POST", maxBytes=100, engine=policy)["config"]
    result = await through("HTTP_REQUEST", config, [{}])
    assert (mock.count(), len(result.in_doubt)) == (1, doubts)


async def test_numbered_pages_end_at_an_empty_one(mock):
    mock.on("/", Answer(body=[1]), Answer(body=[2]), Answer(body=[]))
    paginate = {"items": "body", "next": "body.isEmpty() ? null : page + 1", "param": "page"}
    assert (await run(chain(listing(mock, paginate)))).results == [1, 2]
    assert targets(mock) == ["/", "/?page=2", "/?page=3"]


NUMBERED = {"items": "body", "next": "body.isEmpty() ? null : page + 1", "param": "page"}


def by_number(book):
    """Serves the last page for every number past it."""

    def answer(request):
        return Answer(body=book[min(int(query_of(request).get("page", 1)), len(book)) - 1])

    return answer


async def test_a_last_page_that_comes_under_every_later_number_leaves_once(mock):
    mock.on("/", by_number([[1, 2], [3]]))
    outcome = await run(chain(listing(mock, NUMBERED)))
    assert (outcome.status, outcome.results, mock.count()) == ("SUCCESS", [1, 2, 3], 12)


async def test_equal_pages_within_a_list_all_leave_whatever_crashes(mock, tmp_path):
    mock.on("/", by_number([[0], [0], [0], [1], [1], []]))
    tagged = node("tag", "MAPPER", mode="TEMPLATE", mapping="{{metadata.page}}:{{payload}}")
    workflow = chain(listing(mock, NUMBERED), tagged)
    trials = await Crashes(tmp_path, workflow).everywhere(lands=(False,))
    assert trials[0].outcome.results == ["1:0", "2:0", "3:0", "4:1", "5:1"]


async def test_a_link_to_another_origin_is_not_followed(mock):
    with HttpMock() as other:
        mock.on("/", Answer(body={"items": [1], "next": other.url("/more")}))
        assert "another origin" in (await run(chain(listing(mock, BY_URL)))).error
        assert other.count() == 0


async def test_a_secret_that_a_link_repeats_is_sent_but_not_stored(mock, monkeypatch, tmp_path):
    monkeypatch.setenv("YUKTA_SECRET_K", "open-sesame")
    link = mock.url("/?after=1&key=open-sesame")
    mock.on("/", Answer(body={"items": [1], "next": link}), Answer(body={"items": [2]}))
    workflow = chain(listing(mock, BY_URL, "/?key=${decrypted:k}"))
    assert (await run(workflow, data_dir=tmp_path)).results == [1, 2]
    assert targets(mock)[1] == "/?after=1&key=open-sesame"
    assert not any(b"open-sesame" in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ({"items": {"a": 1}}, "on page 1, not a list"),
        ({"data": []}, "body.items"),
        ({"items": [], "next": "abc"}, "set paginate.param"),
        ({"items": [], "next": True}, "not text or a number"),
    ],
)
async def test_a_page_of_another_shape_fails_with_the_cause(mock, body, error):
    mock.on("/", Answer(body=body))
    assert error in (await run(chain(listing(mock, BY_URL)))).error


async def test_more_pages_than_the_limit_fail_and_just_as_many_do_not(mock):
    mock.on("/", pages(3))
    assert (await run(chain(listing(mock, BY_CURSOR | {"maxPages": 3})))).status == "SUCCESS"
    assert "maxPages (2)" in (await run(chain(listing(mock, BY_CURSOR | {"maxPages": 2})))).error


async def test_each_page_has_attempts_of_its_own_and_none_is_fetched_twice(mock):
    mock.on("/", pages(5, fails=lambda page: mock.count() % 2))
    retry = {"retry": {"maxAttempts": 2, "backoffMs": 0}}
    assert (await run(chain(listing(mock, engine=retry)))).results == list(range(10))
    assert mock.count() == 10


async def test_a_page_that_keeps_failing_is_routed_after_the_items_before_it(mock):
    mock.on("/", pages(3, fails=lambda page: page == 1))
    policy = {"retry": {"maxAttempts": 2, "backoffMs": 0}, "onError": "ROUTE"}
    config = listing(mock, engine=policy)["config"]
    result = await through("HTTP_REQUEST", config, ["start"], ports=("default", "error"))
    assert (result.payloads(), result.payloads("error"), mock.count()) == ([0, 1], ["start"], 3)


async def test_pages_are_fetched_only_as_fast_as_their_items_are_taken(mock):
    mock.on("/", pages(50, size=300))
    held = node("held", "WAIT_FOR_SIGNAL", signal="go")
    async with yukta.open_engine(None) as engine:
        await start(engine, chain(listing(mock, engine={"retry": {}}), held))
        await mock.wait_until(1)
        while len(await engine.approvals("test")) < 256:  # noqa: ASYNC110
            await trio.sleep(0.01)
        assert mock.count() <= 3


async def test_every_page_takes_a_turn_of_the_rate_limit(mock, monkeypatch):
    turns = []

    @asynccontextmanager
    async def turn(self, key, per_second):
        turns.append(mock.count())
        yield

    monkeypatch.setattr("yukta.plugin.RateLimiter.turn", turn)
    mock.on("/", pages(3))
    await run(chain(listing(mock, engine={"rateLimit": {"perSecond": 1}})))
    assert turns == [0, 0, 1, 2]  # The first page waited for the HTTP client, and took another.


@pytest.mark.parametrize("policy", [{}, {"retry": {}}], ids=["plain", "with retries"])
async def test_a_crash_at_any_commit_repeats_no_item_and_at_most_one_page(mock, tmp_path, policy):
    mock.on("/", pages(3))
    fetched = []

    def observe():
        fetched.append(mock.count() - sum(fetched))

    crashes = Crashes(tmp_path, chain(listing(mock, engine=policy)), observe=observe)
    trials = await crashes.everywhere(lands=(False,))
    assert (trials[0].outcome.results, max(fetched)) == (list(range(6)), 4)


async def test_its_expressions_and_failure_mode_are_checked_at_once():
    config = {"url": "http://localhost/", "paginate": {"items": "bdy.items", "next": "1 +"}}
    assert await problems("HTTP_REQUEST", config) == ["paginate.items", "paginate.next"]
    assert await problems("HTTP_REQUEST", config | {"failureMode": "CONTINUE"}) == ["paginate"]
