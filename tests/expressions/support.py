"""A message and a run for expressions to look at."""

from types import SimpleNamespace

from yukta.expressions import Expression, Secrets
from yukta.model import Envelope, Message
from yukta.settings import Settings

PAYLOAD = {
    "n": 7,
    "w": 2.5,
    "s": " Oak ",
    "z": None,
    "csv": "a,b,,",
    "box": {"id": "B1"},
    "xs": [3, 8, 5],
    "rows": [{"k": "p", "q": 1}, {"k": "r", "q": 4}],
}


def message(payload=PAYLOAD, metadata=None, **envelope):
    metadata = {"signal.decision": "ok"} if metadata is None else metadata
    return Message(payload, Envelope("seed", "trace", 0.0, metadata, **envelope))


def scope(secrets=None, **settings):
    return SimpleNamespace(
        start={"user": {"name": "Ada"}},
        execution_id="run-1",
        session_id="shop",
        workflow_id="take orders",
        node_id="map",
        settings=Settings(**settings),
        secret=(Secrets() if secrets is None else secrets).reveal,
    )


def evaluate(text, payload=PAYLOAD):
    return Expression(text).evaluate(message(payload), scope())
