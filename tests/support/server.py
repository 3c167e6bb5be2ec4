"""A real `yukta serve` process on a free port.

with Server(tmp_path, "--execution.max-concurrent=1", plugins=["my.module"]) as server:
    server.apply(session(chain()))
    run = server.start_run({"n": 1})
    server.restart(signal.SIGKILL)
    assert server.wait_for(run)["status"] == "SUCCESS"
"""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx

from tests.support.workflows import SESSION

ROOT = Path(__file__).parents[2]
PATIENCE = 60


class Event(NamedTuple):
    id: int
    text: str

    @property
    def data(self):
        return json.loads(self.text)


def eventually(probe):
    """The first true value of `probe()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := probe()):
        assert time.monotonic() < deadline, "It never happened"
        time.sleep(0.01)
    return value


def data_of(response):
    assert response.is_success, response.text
    return response.json().get("data")


def events_in(response):
    """The server-sent events of an open response, as they come."""
    position, lines = None, []
    for line in _lines_in(response):
        if line.startswith("id: "):
            position = int(line.removeprefix("id: "))
        elif line.startswith("data: "):
            lines.append(line.removeprefix("data: "))
        elif not line and lines:
            yield Event(position, "\n".join(lines))
            lines = []


def _lines_in(response):
    """Not `iter_lines`, which also breaks at U+2028 and its like."""
    unfinished = ""
    for text in response.iter_text():
        *lines, unfinished = (unfinished + text).split("\n")
        yield from lines


class Server:
    """Its store and its output are in `folder`. `client` is an `httpx.Client` that sends `key`."""

    def __init__(self, folder, *flags, env=None, plugins=(), key=None, verify=True):
        self.folder = Path(folder)
        self.flags = [*flags, *(f"--plugin={plugin}" for plugin in plugins)]
        self.env = env or {}
        self.prefix = []  # A command that runs the server in its own place, as `nice` does.
        self.process = self.url = self.client = None
        self._headers = {"authorization": f"Bearer {key}"} if key else {}
        self._verify = verify

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def output(self):
        """What the latest process has printed."""
        return (self.folder / "server.log").read_text()

    def launch(self):
        """Start the process without waiting for it, for one that is expected to refuse."""
        self.folder.mkdir(parents=True, exist_ok=True)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("YUKTA_")}
        command = ["-m", "yukta", "serve", "--port=0", f"--data-dir={self.folder / 'data'}"]
        with (self.folder / "server.log").open("w") as log:
            self.process = subprocess.Popen(
                [*self.prefix, sys.executable, *command, *self.flags],
                env={**inherited, "PYTHONPATH": str(ROOT), **self.env},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self.process

    def start(self):
        self.launch()
        try:
            self.url = eventually(self._announced_url)
        except BaseException:
            self.kill()
            raise
        self.client = httpx.Client(
            base_url=self.url,
            headers=self._headers,
            timeout=PATIENCE,
            verify=self._verify,
            trust_env=False,
        )
        return self

    def stop(self, how=signal.SIGTERM):
        """Returns the exit code."""
        self.process.send_signal(how)
        code = self.process.wait(PATIENCE)
        if self.client is not None:
            self.client.close()
        return code

    def kill(self):
        return self.stop(signal.SIGKILL)

    def restart(self, how=signal.SIGTERM):
        """On the same store and a new port."""
        self.stop(how)
        return self.start()

    def get(self, path, **query):
        """The `data` of a call that must succeed. Likewise `post`."""
        return data_of(self.client.get(path, params=query))

    def post(self, path, body=None, **query):
        return data_of(self.client.post(path, json=body, params=query))

    def apply(self, session):
        return self.post("/api/sessions", session)

    def start_run(self, payload=None, workflow="main", session=SESSION):
        body = {"sessionId": session, "workflowId": workflow, "payload": payload}
        return self.post("/api/workflow/start", body)["executionId"]

    def wait_for(self, run):
        """Its snapshot, once it has ended."""
        return self.read_stream(f"/api/executions/{run}/status/stream")[-1].data

    def results(self, run, session=SESSION):
        """The payloads that reached terminals, once it has ended."""
        events = self.read_stream(f"/api/sessions/{session}/executions/{run}/results")
        return [event.data["payload"] for event in events if event.data["kind"] == "RESULT"]

    @contextmanager
    def follow(self, path, last_id=None, **query):
        headers = {"accept": "text/event-stream"}
        if last_id is not None:
            headers["last-event-id"] = str(last_id)
        with self.client.stream("GET", path, params=query, headers=headers) as response:
            assert response.is_success, response.read()
            yield events_in(response)

    def read_stream(self, path, last_id=None, **query):
        with self.follow(path, last_id, **query) as events:
            return list(events)

    def _announced_url(self):
        assert self.process.poll() is None, self.output
        found = re.search(r"listening on (\S+)\n", self.output)
        return found and found[1]
