"""How long to wait before a failed call is made again."""

import random

from yukta.model import CallFailed

_LONGEST_RETRY_AFTER = 300.0


def backoff_delay(
    error: BaseException,
    failures: int,
    *,
    first: float,
    longest: float,
    jitter: tuple[float, float],
) -> float:
    """Seconds to wait: what the service asked for, or else `first` doubled at each later failure.

    The doubled delay is multiplied by a random factor in the range `jitter`.
    """
    if isinstance(error, CallFailed) and error.retry_after is not None:
        return min(max(error.retry_after, 0), max(_LONGEST_RETRY_AFTER, longest))
    doubled = min(first * 2.0 ** (failures - 1), longest)
    return min(doubled * random.uniform(*jitter), longest)
