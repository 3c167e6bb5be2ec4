"""What a failed call says of its effect, and whether to make it again. Nothing here does I/O."""

import contextlib
import math
from collections.abc import Collection, Iterator
from datetime import UTC
from email.utils import parsedate_to_datetime

from yukta.model import CallFailed, InDoubt, extend_path, now
from yukta.plugin import OptionError

# Many servers answer a write that worked with one of these, and a login page does the same.
_REDIRECTS_AFTER_A_WRITE = (302, 303)
# A gateway passed the request on, and got no usable answer. The last two are Cloudflare's.
_GATEWAY_FAILURES = (502, 504, 520, 524)

RETRY_ON_STATUS = (
    "The only statuses that `engine.retry` retries; by default 408, 409, 425, 429 and every 5xx"
)


class DoubtfulReply(InDoubt, CallFailed):
    """A write got a status, but no answer that is usable or that rules out its effect."""


def is_transient(status: int) -> bool:
    """Whether the same request might succeed later."""
    return status in (408, 409, 425, 429) or status >= 500


def failure_for(
    status: int, message: str, *, is_write: bool, retry_after: float | None = None
) -> CallFailed:
    """The error for a call that was answered with `status`, and is of no use."""
    may_have_worked = status < 300 or status in (*_REDIRECTS_AFTER_A_WRITE, *_GATEWAY_FAILURES)
    kind = DoubtfulReply if is_write and may_have_worked else CallFailed
    return kind(message, status=status, retryable=is_transient(status), retry_after=retry_after)


@contextlib.contextmanager
def retrying_on(statuses: Collection[int] | None) -> Iterator[None]:
    """Let a node's `retryOnStatus` overrule `is_transient`, for the failures of this block."""
    try:
        yield
    except CallFailed as error:
        if statuses is not None and error.status is not None:
            error.retryable = error.status in statuses
        raise


def check_statuses(option: str, statuses: Collection[int] | None) -> None:
    for place, status in enumerate(statuses or ()):
        if not 400 <= status <= 599:
            raise OptionError(extend_path(option, place), f"must be from 400 to 599, not {status}")


def seconds_to_wait(retry_after: str) -> float | None:
    """A Retry-After header, which is seconds or a date; `None` if it is neither."""
    with contextlib.suppress(ValueError):
        seconds = float(retry_after)
        return seconds if 0 <= seconds < math.inf else None
    with contextlib.suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(retry_after)
        return max(0.0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - now())
    return None
