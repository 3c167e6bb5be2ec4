"""A program that runs other programs for the server, and sees to it that none is left behind.

For each program the server sends five descriptors: a pipe with its arguments as JSON, a control
socket, and its three streams. This forks a reaper, which starts the program and answers on the
control socket once the program and all that it started are gone. A byte on that socket asks the
reaper to stop them. If the socket closes, as it does when the server is killed, it kills them.

On Linux a reaper adopts its orphaned descendants, so not even a daemon gets away. Elsewhere the
process group is all that it can be sure of. It imports nothing of Yukta's, so that forks are cheap.
"""

import ctypes
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_TO_FLUSH = 0.2  # For a straggler such as `tee`, which ends just after the program does.
_SECONDS_TO_STOP = 2.0
_SECONDS_BETWEEN_KILLS = 0.05


class ProcessTree:
    """A running program, with all that it starts."""

    def __init__(self, arguments: bytes, control: int, streams: list[int]) -> None:
        self.exit_code: int | None = None
        self._control = control
        self._may_run = True  # Until the server asks for a stop, or disconnects.
        self._is_connected = True
        self._wakeup_reader, wakeup_writer = os.pipe()
        os.set_blocking(wakeup_writer, False)
        signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, _ignore_signal)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        stdin, stdout, stderr = streams
        self._program = subprocess.Popen(
            **json.loads(arguments),
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
        for stream in streams:
            os.close(stream)

    def wait_and_reap(self) -> None:
        while self._has_children() and self.exit_code is None and self._may_run:
            self._wait(None)
        if self._may_run:
            self._wait_for_children(_SECONDS_TO_FLUSH)
        if self._is_connected:
            self._signal(signal.SIGTERM)
            self._wait_for_children(_SECONDS_TO_STOP)
        self._signal(signal.SIGKILL)
        while self._has_children():
            self._wait(_SECONDS_BETWEEN_KILLS)
            self._signal(signal.SIGKILL)

    def _has_children(self) -> bool:
        """Reap those that have ended, and say whether any has not."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._program.pid:
                    self.exit_code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _wait_for_children(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (
            self._is_connected
            and self._has_children()
            and (left := deadline - time.monotonic()) > 0
        ):
            self._wait(left)

    def _wait(self, seconds: float | None) -> None:
        """Until a child ends, or the server writes to the control socket or closes it."""
        sources = (
            [self._wakeup_reader, self._control] if self._is_connected else [self._wakeup_reader]
        )
        ready, _, _ = select.select(sources, [], [], seconds)
        if self._wakeup_reader in ready:
            os.read(self._wakeup_reader, 4096)
        if self._control in ready:
            self._may_run = False
            self._is_connected = bool(os.read(self._control, 1))

    def _signal(self, number: int) -> None:
        group = self._program.pid
        descendants = psutil.Process().children(recursive=True) if self._has_children() else []
        with suppress(OSError):
            os.killpg(group, number)
        for process in descendants:
            with suppress(OSError, psutil.Error):
                if os.getpgid(process.pid) != group:
                    process.send_signal(number)


def run_and_reap(arguments_pipe: int, control: int, *streams: int) -> None:
    with os.fdopen(arguments_pipe, "rb") as pipe:
        arguments = pipe.read()
    try:
        tree = ProcessTree(arguments, control, list(streams))
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        answer: dict[str, object] = {"errno": error.errno, "error": f"{error.strerror}{place}"}
    else:
        tree.wait_and_reap()
        answer = {"exitCode": tree.exit_code}
    os.write(control, json.dumps(answer).encode())


def _ignore_signal(number: int, frame: object) -> None:
    """Unlike `SIG_IGN`, a handler is not handed down to the programs."""


def main() -> None:
    signal.signal(signal.SIGTERM, _ignore_signal)  # The server stops us by closing its sockets.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    server = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(server, 1, 5)[1]:
        if os.fork() == 0:
            try:
                server.close()
                run_and_reap(*descriptors)
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    main()
