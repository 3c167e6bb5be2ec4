"""Runs `yukta`: in this process for speed, or as a process of its own on a terminal."""

import json
import os
import re
import select
import subprocess
import sys
from typing import NamedTuple

import pytest

from yukta.cli import main

YUKTA = [sys.executable, "-m", "yukta"]


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.split("\n")[:-1]]

    @property
    def rows(self):
        return [line.split() for line in self.out.splitlines()]


def invoke(capfd, *arguments):
    with pytest.raises(SystemExit) as ending:
        main([str(argument) for argument in arguments], prog_name="yukta")
    return Ran(ending.value.code or 0, *capfd.readouterr())


class Terminal:
    """A command with a pseudo-terminal as its controlling terminal, so that Ctrl-C is a key."""

    def __init__(self, *arguments):
        self._master, slave = os.openpty()
        environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120", "LINES": "24"}
        take_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
        command = [sys.executable, "-c", take_terminal, *YUKTA, *map(str, arguments)]
        self.process = subprocess.Popen(command, stdin=slave, env=environment)
        os.close(slave)
        self.raw = b""
        self._seen = 0

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    @property
    def text(self):
        """All that was written, without colours and cursor movements."""
        return re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", self.raw.decode(errors="ignore"))

    def expect(self, pattern):
        """Read until the pattern appears after the last one expected."""
        while not (found := re.compile(pattern).search(self.text, self._seen)):
            assert self._read(), f"{pattern!r} never came:\n{self.text}"
        self._seen = found.end()
        return found

    def has_written(self):
        return bool(self.raw or select.select([self._master], [], [], 0.05)[0])

    def type(self, keys):
        os.write(self._master, keys.encode())

    def finish(self):
        while self._read():
            pass
        return self.process.wait()

    def _read(self):
        assert select.select([self._master], [], [], 30)[0], f"It hangs after:\n{self.text}"
        try:
            more = os.read(self._master, 65536)
        except OSError:  # The other end has closed.
            return False
        self.raw += more
        return bool(more)
