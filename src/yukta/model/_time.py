"""Wall time, which follows Trio's clock when that clock is virtual."""

import time
from datetime import UTC, datetime

import trio

_epoch = trio.lowlevel.RunVar[float | None]("virtual_epoch", default=None)
_any_clock_was_virtual = False  # Saves every other process the look-up, which is slow.


def follow_trio_clock(epoch: float) -> None:
    """For the rest of this `trio.run`, wall time is `epoch` plus Trio's time."""
    global _any_clock_was_virtual
    _any_clock_was_virtual = True
    _epoch.set(epoch)


def now() -> float:
    """Seconds since 1970."""
    epoch = _epoch.get() if _any_clock_was_virtual and trio.lowlevel.in_trio_run() else None
    return time.time() if epoch is None else epoch + trio.current_time()


def iso_time(seconds: float) -> str:
    """`2027-03-04T08:00:01.250Z`."""
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").removesuffix("+00:00") + "Z"
