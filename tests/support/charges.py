"""A workflow that makes one POST for each item, for the tests of repair in each interface."""

from collections import defaultdict

from tests.support.http_mock import Answer
from tests.support.workflows import chain, each, node

ITEMS = {"items": [{"n": 1}, {"n": 2}, {"n": 3}]}
REFUSED, LOST = Answer(400), Answer(hang_up=True)


def charging(mock, path="/charge"):
    post = node(
        "pay",
        "HTTP_REQUEST",
        method="POST",
        url=mock.url(path),
        body="${payload}",
        concurrency=1,
    )
    return chain(each(), post)


def second_charge_is(mock, answer):
    mock.on("/charge", Answer(body={"ok": True}), answer, Answer(body={"ok": True}))


def charges(mock):
    """The items that were sent under each Idempotency-Key, in the order of the keys' first use."""
    by_key = defaultdict(list)
    for request in mock.requests:
        by_key[request.headers["idempotency-key"]].append(request.json["n"])
    return list(by_key.values())
