"""A server process's side of its link to the parent.

It writes lines of JSON: `null` while its loop runs, and a `Report` of how its boot ended. The
parent writes one byte for each signal that it gets.
"""

import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import attrs
import trio
from msgspec import Struct

from yukta.model import YuktaError, encode_json
from yukta.settings import Settings
from yukta.telemetry import MeterBoard

from ._shared_port import ConnectionCounts

_BEATS_IN_A_LEASE = 4


class Report(Struct):
    """It has one of the two."""

    url: str | None = None
    error: str | None = None


@attrs.define(kw_only=True)
class Child:
    """One of the processes on a port. A replacement has the `index` of the one that it replaces."""

    index: int
    is_first: bool  # No process came before it.
    settings: Settings
    sockets: list[socket.socket]
    connections: ConnectionCounts
    meters: MeterBoard
    _link: socket.socket
    _lifeline: int  # A pipe that only the parent could write to, and never does.
    _is_ready: bool = False

    @contextmanager
    def reporting_to_parent(self) -> Iterator[None]:
        """An error in the boot goes to the parent, which shows it once for all processes."""
        os.environ.pop("NOTIFY_SOCKET", None)  # Only the parent speaks to systemd.
        threading.Thread(target=self._exit_with_parent, name="lifeline", daemon=True).start()
        with self._link:
            try:
                yield
            except YuktaError as error:
                if self._is_ready:
                    raise
                self._send(Report(error=str(error)))
                sys.exit(1)

    def report_ready(self, url: str) -> None:
        self._is_ready = True
        self._send(Report(url=url))

    async def beat_forever(self) -> NoReturn:
        while True:
            with suppress(OSError):  # The parent is frozen, and the link is full.
                self._link.send(b"null\n", socket.MSG_DONTWAIT)
            await trio.sleep(self.settings.server.lease / _BEATS_IN_A_LEASE)

    async def next_stop(self) -> None:
        """Wait for the parent's next SIGTERM or SIGINT."""
        await trio.lowlevel.wait_readable(self._link)
        with suppress(ConnectionError):
            self._link.recv(1)

    def _send(self, report: Report) -> None:
        with suppress(ConnectionError):
            self._link.sendall(encode_json(report) + b"\n")

    def _exit_with_parent(self) -> None:
        """As abruptly as it did. On a thread, this works even if the loop is stuck."""
        os.read(self._lifeline, 1)
        os._exit(1)
