"""The headers with which each kind of sender signs a body."""

import hmac
import time
from base64 import b64decode, b64encode
from uuid import uuid4

SECRET = "whsec_c2VjcmV0IGZvciB0aGUgdGVzdHMgb25seQ=="
JSON = {"content-type": "application/json"}


def github(body, secret=SECRET, event="pull_request", delivery=None):
    signature = hmac.new(secret.encode(), body, "sha256").hexdigest()
    return JSON | {
        "x-hub-signature-256": f"sha256={signature}",
        "x-github-event": event,
        "x-github-delivery": delivery or str(uuid4()),
    }


def standard(body, secret=SECRET, delivery=None):
    delivery, timestamp = delivery or f"msg_{uuid4().hex}", str(int(time.time()))
    key = b64decode(secret.removeprefix("whsec_"))
    signature = hmac.digest(key, f"{delivery}.{timestamp}.".encode() + body, "sha256")
    return JSON | {
        "webhook-id": delivery,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }


def token(body=b"", secret=SECRET, delivery=None):
    key = {"idempotency-key": delivery} if delivery else {}
    return JSON | {"authorization": f"Bearer {secret}"} | key
