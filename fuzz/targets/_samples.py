"""What fuzzed expressions, placeholders and templates are applied to."""

from decimal import Decimal
from types import SimpleNamespace

from yukta.model import Envelope, Message
from yukta.settings import load_settings

SETTINGS = load_settings({"var.region": "eu"}, environ={})
PAYLOAD = {
    "n": 7,
    "zero": -0.0,
    "huge": 1e308,
    "long": 10**1000,
    "exact": Decimal("1234567890123456.78"),
    "tiny": Decimal("-1e-4000"),
    "yes": True,
    "none": None,
    "name": 'Ada \U0001f600\0 \u05e9"\\/..',
    "text": "12.5",
    "day": "2027-01-31T12:00:00Z",
    "items": [{"id": 1, "tags": ["a", "b"]}, {"id": 2.5, "tags": []}, None, "x"],
    "numbers": [3, 1, 2],
    "map": {"": 0, "a": {"b": [[]]}},
}
MESSAGE = Message(PAYLOAD, Envelope("seed", "trace", 0.0, {"source": "fuzz"}))
SCOPE = SimpleNamespace(
    start={"n": 1},
    execution_id="run",
    session_id="session",
    workflow_id="workflow",
    node_id="node",
    settings=SETTINGS,
    secret=lambda name: "hidden",
)


def text_of(data: bytes) -> str:
    """Bad bytes become lone surrogates, which a program can hand to Yukta too."""
    return data.decode(errors="surrogateescape")
