"""Tells systemd that the server is ready, alive or stopping. Anywhere else it does nothing."""

import logging
import os
import socket

import trio

EXTENSION_INTERVAL = 10

_log = logging.getLogger(__name__)


def notify(*assignments: str) -> None:
    """Send one datagram, as `sd_notify` does. It never blocks, and never fails the server."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    if address.startswith("@"):  # In the abstract namespace.
        address = f"\0{address[1:]}"
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, address)
    except OSError as error:
        _log.warning("Cannot notify systemd: %s", error)


def notify_ready(url: str) -> None:
    notify("READY=1", f"STATUS=Listening on {url}")


def extend_stop_timeout() -> None:
    """A call in flight may take longer to land than the unit's `TimeoutStopSec`."""
    notify(f"EXTEND_TIMEOUT_USEC={3 * EXTENSION_INTERVAL * 10**6}")


async def keep_extending_stop_timeout() -> None:
    while True:
        extend_stop_timeout()
        await trio.sleep(EXTENSION_INTERVAL)


def watchdog_interval() -> float | None:
    """The seconds between two feedings, if this process has a watchdog."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    is_ours = os.environ.get("WATCHDOG_PID") in (None, str(os.getpid()))
    if not (is_ours and microseconds.isdecimal() and int(microseconds)):
        return None
    return int(microseconds) / 1e6 / 3


async def feed_watchdog() -> None:
    """From the event loop, so that systemd restarts a server whose loop is stuck."""
    while interval := watchdog_interval():
        notify("WATCHDOG=1")
        await trio.sleep(interval)
