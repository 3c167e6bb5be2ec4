"""How a webhook's sender shows that it knows the secret. Every comparison takes constant time."""

import hashlib
import hmac
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

Headers: TypeAlias = Mapping[str, str]  # By lower-case name, each value read as Latin-1.

_TOLERANCE = 300  # Seconds either way, within which a recorded delivery could be sent again.
_TIMESTAMP = re.compile(r"[0-9]{1,12}")


class Scheme(NamedTuple):
    """`is_genuine(secret, headers, body, time)` raises `ValueError` for a malformed secret."""

    is_genuine: Callable[[str, Headers, bytes, float], bool]
    id_header: str


def _github(secret: str, headers: Headers, body: bytes, _time: float) -> bool:
    signature = hmac.digest(secret.encode(), body, "sha256").hex().encode()
    return _same(_sent(headers, "x-hub-signature-256"), b"sha256=" + signature)


def _standard(secret: str, headers: Headers, body: bytes, time: float) -> bool:
    """While a sender changes its secret it signs with both, so any one signature is enough."""
    encoded = secret.removeprefix("whsec_").rstrip("=")
    if not (key := b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)):
        raise ValueError("it is empty")
    delivery_id, timestamp = _sent(headers, "webhook-id"), headers.get("webhook-timestamp", "")
    signed = b".".join([delivery_id, _sent(headers, "webhook-timestamp"), body])
    expected = b"v1," + b64encode(hmac.digest(key, signed, "sha256"))
    matches = [_same(each, expected) for each in _sent(headers, "webhook-signature").split()]
    is_recent = bool(_TIMESTAMP.fullmatch(timestamp)) and abs(int(timestamp) - time) <= _TOLERANCE
    return any(matches) and is_recent and bool(delivery_id)


def _token(secret: str, headers: Headers, _body: bytes, _time: float) -> bool:
    scheme, _, token = _sent(headers, "authorization").partition(b" ")
    return _same(token.strip(), secret.encode()) and scheme.lower() == b"bearer"


def _sent(headers: Headers, name: str) -> bytes:
    return headers.get(name, "").encode("latin-1")


def _same(given: bytes, expected: bytes) -> bool:
    """Digests are compared, so that not even a token's length shows."""
    return hmac.compare_digest(hashlib.sha256(given).digest(), hashlib.sha256(expected).digest())


SCHEMES = {
    "github": Scheme(_github, "x-github-delivery"),
    "standard": Scheme(_standard, "webhook-id"),
    "token": Scheme(_token, "idempotency-key"),
}
