"""HTTP_REQUEST, and how any other node calls out.

The module `client` is public too, but not imported here, since httpx2 is slow to load.
"""

from ._errors import (
    RETRY_ON_STATUS,
    DoubtfulReply,
    check_statuses,
    failure_for,
    is_transient,
    retrying_on,
    seconds_to_wait,
)
from ._fetch import fetch, open_client
from ._messages import HttpCall, Reply, check_url, shown_url
from ._request import http_request

__all__ = [
    "RETRY_ON_STATUS",
    "DoubtfulReply",
    "HttpCall",
    "Reply",
    "check_statuses",
    "check_url",
    "failure_for",
    "fetch",
    "http_request",
    "is_transient",
    "open_client",
    "retrying_on",
    "seconds_to_wait",
    "shown_url",
]
