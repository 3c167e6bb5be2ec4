"""A program that runs other programs for the server, and sees to it that none is left behind.

For each job the server sends five descriptors: the job as a pipe of JSON, a socket that is its
line, and the program's three streams. This forks a keeper, which starts the program and answers on
the line once the program and all that it started are gone. A byte on the line asks the keeper to
stop them. The end of the line, which is also how a killed server sounds, has them killed.

On Linux a keeper adopts its orphaned descendants, so not even a daemon gets away. Elsewhere the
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


class Tree:
    """A running program, with all that it starts."""

    def __init__(self, job: bytes, line: int, streams: list[int]) -> None:
        self.exit_code: int | None = None
        self._line = line
        self._is_wanted = self._is_heard = True
        self._alarm, bell = os.pipe()
        os.set_blocking(bell, False)
        signal.set_wakeup_fd(bell, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, _carry_on)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        stdin, stdout, stderr = streams
        self._program = subprocess.Popen(
            **json.loads(job), stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
        )
        for stream in streams:
            os.close(stream)

    def see_out(self) -> None:
        while self._has_children() and self.exit_code is None and self._is_wanted:
            self._wait(None)
        if self._is_wanted:
            self._outwait(_SECONDS_TO_FLUSH)
        if self._is_heard:
            self._signal(signal.SIGTERM)
            self._outwait(_SECONDS_TO_STOP)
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

    def _outwait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._is_heard and self._has_children() and (left := deadline - time.monotonic()) > 0:
            self._wait(left)

    def _wait(self, seconds: float | None) -> None:
        """Until a child ends, or the server speaks."""
        sources = [self._alarm, self._line] if self._is_heard else [self._alarm]
        ready, _, _ = select.select(sources, [], [], seconds)
        if self._alarm in ready:
            os.read(self._alarm, 4096)
        if self._line in ready:
            self._is_wanted = False
            self._is_heard = bool(os.read(self._line, 1))

    def _signal(self, number: int) -> None:
        group = self._program.pid
        descendants = psutil.Process().children(recursive=True) if self._has_children() else []
        with suppress(OSError):
            os.killpg(group, number)
        for process in descendants:
            with suppress(OSError, psutil.Error):
                if os.getpgid(process.pid) != group:
                    process.send_signal(number)


def keep(job_pipe: int, line: int, *streams: int) -> None:
    with os.fdopen(job_pipe, "rb") as pipe:
        job = pipe.read()
    try:
        tree = Tree(job, line, list(streams))
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        answer: dict[str, object] = {"errno": error.errno, "error": f"{error.strerror}{place}"}
    else:
        tree.see_out()
        answer = {"exitCode": tree.exit_code}
    os.write(line, json.dumps(answer).encode())


def _carry_on(number: int, frame: object) -> None:
    """Unlike `SIG_IGN`, a handler is not handed down to the programs."""


def main() -> None:
    signal.signal(signal.SIGTERM, _carry_on)  # Meant for the server, which then closes the lines.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    server = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(server, 1, 5)[1]:
        if os.fork() == 0:
            try:
                server.close()
                keep(*descriptors)
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    main()
