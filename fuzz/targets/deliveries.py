"""A webhook's delivery is refused, or gives a start payload with none of Yukta's own keys.

An input is the content type, the query and the body, with a line break after each of the first two.
"""

from yukta.model import Invalid, encode_json
from yukta.service import Delivery

PAGES = ["composition.md"]


def check(data: bytes) -> None:
    kind, query, body, *_ = *data.split(b"\n", 2), b"", b""
    try:
        payload, metadata = Delivery({"content-type": kind.decode("latin-1")}, query, body).read()
    except Invalid as refusal:
        encode_json(refusal.problems)
        return
    encode_json([payload, metadata])
    assert not any(key.startswith("yukta.") for key in payload)
