"""HTTP_REQUEST, and how any other node calls out.

The module `client` is public too, but not imported here, since httpx2 is slow to load.
"""

from ._call import Call, NoReply, Reply, check_url, fetch, open_client, seconds_to_wait
from ._request import http_request

__all__ = [
    "Call",
    "NoReply",
    "Reply",
    "check_url",
    "fetch",
    "http_request",
    "open_client",
    "seconds_to_wait",
]
