"""The parent of the processes on one port. It starts, watches, replaces and stops them.

It forks, so that a replacement has the very settings that the others have, and all share the memory
of the imported modules. A fork is safe only without threads, so there is no event loop here. The
first process boots alone: it is the one that upgrades the store and meets most errors.
"""

import logging
import math
import os
import select
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import attrs

from yukta.model import Invalid, Problem, Unavailable, json_decoder
from yukta.settings import Settings
from yukta.telemetry import MeterBoard, structured_logs

from .. import _systemd as systemd
from .._guard import Guard
from .._sockets import listen
from ._child import Child, Report
from ._shared_port import ConnectionCounts

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_SIGNALS = (*_STOP_SIGNALS, signal.SIGCHLD)
_TICK = 0.25
_LEASES_UNTIL_KILLED = 2
_LEAST_PATIENCE_IN_BOOT = 60.0
_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 0.5, 30.0
_STABLE_AFTER = 60.0  # A process that lives this long resets the back-off.

log = logging.getLogger("yukta.server")

_decode_report = json_decoder(Report | None).decode


def fork_servers(settings: Settings, on_ready: Callable[[str], None]) -> Child | None:
    """Returns in each new process with its `Child`, and in the parent once all have stopped."""
    _require_shareable(settings)
    sockets = listen(settings.server, Guard(settings).has_a_key)
    with structured_logs(settings.logging), _signal_numbers() as signals, ExitStack() as held:
        return _Parent(settings, sockets, on_ready, held).run(signals)


def _require_shareable(settings: Settings) -> None:
    problems = []
    if settings.session.store_type == "in-memory" and not settings.database_url:
        why = "must be 1 with the in-memory store, which processes cannot share"
        problems.append(Problem("yukta.server.processes", why))
    if settings.server.peer_port + settings.server.processes > 2**16:
        why = "is too high, since each further process takes the next port"
        problems.append(Problem("yukta.server.peer-port", why))
    if problems:
        raise Invalid("The settings are invalid", problems)


@attrs.define
class _Process:
    """What the parent knows of a child."""

    pid: int
    link: socket.socket
    started_at: float
    unread: bytes = b""
    silence: float | None = None  # `None` until its loop runs, and once it has been killed.
    report: Report = attrs.Factory(Report)

    def read(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            while data := self.link.recv(2**16, socket.MSG_DONTWAIT):
                *lines, self.unread = (self.unread + data).split(b"\n")
                self.silence = 0
                for line in lines:
                    self.report = _decode_report(line) or self.report


class _Parent:
    def __init__(
        self,
        settings: Settings,
        sockets: list[socket.socket],
        on_ready: Callable[[str], None],
        held: ExitStack,
    ) -> None:
        self._settings = settings
        self._count = settings.server.processes
        self._sockets = sockets
        self._on_ready = on_ready
        self._connections = ConnectionCounts(self._count)
        self._meters = MeterBoard(self._count)
        self._lifeline, kept_open = os.pipe()
        held.callback(os.close, kept_open)  # A new process closes these as it returns.
        held.callback(self._close_links)
        self._processes: dict[int, _Process] = {}  # By index, as are the next two.
        self._starts = {0: 0.0}  # When each process that is missing is due.
        self._back_offs: dict[int, float] = {}
        self._is_first_ready = self._is_ready = self._is_stopping = False
        self._failure: str | None = None
        self._feed_at = self._extend_at = math.inf

    def run(self, signals: socket.socket) -> Child | None:
        while self._processes or self._starts:
            for index in [i for i, due in self._starts.items() if due <= time.monotonic()]:
                if child := self._fork(index):
                    return child
            began = time.monotonic()
            booting = [each.link for each in self._processes.values() if each.report == Report()]
            select.select([signals, *booting], [], [], _TICK)
            self._obey(signals)
            # Time for which the parent was frozen too does not count against its children.
            self._watch(min(time.monotonic() - began, 2 * _TICK))
            if not (self._is_ready or self._is_stopping):
                self._advance_boot()
            self._tell_systemd()
        if self._failure is not None:
            raise Unavailable(self._failure)
        return None

    def _fork(self, index: int) -> Child | None:
        del self._starts[index]
        # They stay blocked in the child until it has put the default handlers back.
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        try:
            ours, theirs = socket.socketpair()
            pid = os.fork()
        except OSError as error:
            self._on_exit(index, f"Cannot start a server process: {error}", lifetime=0)
        else:
            if pid == 0:
                ours.close()
                return self._as_child(index, theirs)
            theirs.close()
            self._processes[index] = _Process(pid, ours, time.monotonic())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        return None

    def _as_child(self, index: int, link: socket.socket) -> Child:
        server = self._settings.server
        own = attrs.evolve(server, peer_port=server.peer_port and server.peer_port + index)
        return Child(
            index=index,
            is_first=not self._is_first_ready,
            settings=attrs.evolve(self._settings, server=own),
            sockets=self._sockets,
            connections=self._connections,
            meters=self._meters,
            link=link,
            lifeline=self._lifeline,
        )

    def _obey(self, signals: socket.socket) -> None:
        with suppress(BlockingIOError):
            for number in signals.recv(4096):
                if number in _STOP_SIGNALS:
                    self._stop()

    def _stop(self) -> None:
        """Each child treats the first call as a first signal, and the next as a second."""
        if not self._is_stopping:
            self._is_stopping, self._extend_at = True, 0
            systemd.notify("STOPPING=1")
            self._starts.clear()
            for each in self._sockets:
                each.close()
        for process in self._processes.values():
            with suppress(OSError):
                process.link.send(b"x", socket.MSG_DONTWAIT)

    def _watch(self, passed: float) -> None:
        for index, process in list(self._processes.items()):
            has_exited, status = os.waitpid(process.pid, os.WNOHANG)
            if process.silence is not None:
                process.silence += passed
            process.read()
            if has_exited:
                self._bury(index, os.waitstatus_to_exitcode(status))
            elif (process.silence or 0) > self._patience_with(process):
                # On SQLite it may hold the write lock, and so stall all the others.
                log.error("The server process %d is stuck or frozen, so it is killed", process.pid)
                os.kill(process.pid, signal.SIGKILL)
                process.silence = None

    def _patience_with(self, process: _Process) -> float:
        patience = _LEASES_UNTIL_KILLED * self._settings.server.lease
        return patience if process.report.url else max(patience, _LEAST_PATIENCE_IN_BOOT)

    def _bury(self, index: int, code: int) -> None:
        process = self._processes.pop(index)
        process.link.close()
        self._connections.withdraw(index)
        how = f"exited with code {code}" if code >= 0 else f"was ended by signal {-code}"
        why = process.report.error or f"The server process {process.pid} {how}"
        if self._is_ready and not (code or self._is_stopping):  # Someone has told it to stop.
            self._starts[index] = 0.0
        elif not self._is_stopping:
            self._on_exit(index, why, time.monotonic() - process.started_at)
        elif code and process.report.url:
            self._failure = self._failure or why

    def _on_exit(self, index: int, why: str, lifetime: float) -> None:
        if not self._is_ready:
            self._failure = why
            self._stop()
            return
        pause = 0 if lifetime > _STABLE_AFTER else self._back_offs.get(index, 0)
        self._back_offs[index] = min(max(2 * pause, _FIRST_BACK_OFF), _LONGEST_BACK_OFF)
        self._starts[index] = time.monotonic() + pause
        log.error("Starting another process in %g s. %s", pause, why)

    def _advance_boot(self) -> None:
        urls = [url for process in self._processes.values() if (url := process.report.url)]
        if urls and not self._is_first_ready:
            self._is_first_ready = True
            self._starts = dict.fromkeys(range(1, self._count), 0.0)
        elif len(urls) == self._count:
            self._is_ready, self._feed_at = True, 0
            self._on_ready(urls[0])
            systemd.notify_ready(urls[0])

    def _tell_systemd(self) -> None:
        now = time.monotonic()
        if now >= self._feed_at and (interval := systemd.watchdog_interval()):
            systemd.notify("WATCHDOG=1")
            self._feed_at = now + interval
        if now >= self._extend_at:
            systemd.extend_stop_timeout()
            self._extend_at = now + systemd.EXTENSION_INTERVAL

    def _close_links(self) -> None:
        for process in self._processes.values():
            process.link.close()


@contextmanager
def _signal_numbers() -> Iterator[socket.socket]:
    """A socket that gets one byte for each signal."""
    reader, writer = socket.socketpair()
    with reader, writer:
        reader.setblocking(False)
        writer.setblocking(False)
        signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        handlers = {number: signal.signal(number, lambda *_: None) for number in _SIGNALS}
        try:
            yield reader
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            signal.set_wakeup_fd(-1)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
