"""Wall time, which follows Trio's clock when that clock is virtual."""

import time
from datetime import UTC, datetime

import trio

# The wall time at which a virtual clock read zero. Unset on the real clock.
virtual_epoch = trio.lowlevel.RunVar[float | None]("virtual_epoch", default=None)


def now() -> float:
    """Seconds since 1970."""
    epoch = virtual_epoch.get() if trio.lowlevel.in_trio_run() else None
    return time.time() if epoch is None else epoch + trio.current_time()


def iso_time(seconds: float) -> str:
    """`2027-03-04T08:00:01.250Z`."""
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").removesuffix("+00:00") + "Z"
