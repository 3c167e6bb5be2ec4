"""A loopback HTTP server that records what it is sent and answers as it is told.

    with HttpMock() as mock:
        mock.on("/flaky", Answer(503, headers={"Retry-After": "1"}), Answer(body={"ok": True}))
        ...  # call mock.url("/flaky")
        assert mock.count("/flaky") == 2

It runs on threads, so it serves Trio tests, plain tests and subprocesses alike. A virtual clock
does not wait for sockets: use it with the real one.
"""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trio


@dataclass(frozen=True)
class Received:
    method: str
    target: str  # The path with its query.
    headers: Message  # Names are in any case; a missing one is None.
    body: bytes

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def json(self):
        return json.loads(self.body)


@dataclass(frozen=True)
class Answer:
    status: int = 200
    body: object = b""  # Bytes and text go as they are, and anything else as JSON.
    headers: dict = field(default_factory=dict)  # A list gives a header for each value.
    held: bool = False  # Sent only after `release()`.
    hang_up: bool = False  # Close the connection instead.


class HttpMock:
    def __init__(self, host="127.0.0.1"):
        self.host = host
        self.requests = []
        self._scripts = {}
        self._changed = threading.Condition()
        self._released = threading.Event()
        self._server = _Server(self)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self.release()
        self._server.server_close()

    @property
    def port(self):
        return self._server.server_port

    def url(self, path="/"):
        return f"http://{self.host}:{self.port}{path}"

    def on(self, path, *answers):
        """Answer in this order and then repeat the last. A function makes one from the request.

        A path with no script answers 200 with `{"ok": true}`.
        """
        self._scripts[path] = list(answers)

    def release(self):
        """Let held answers go, now and from now on."""
        self._released.set()

    def count(self, path=None):
        return sum(path in (None, request.path) for request in self.requests)

    def block_until(self, count, path=None):
        """Wait until that many requests have arrived."""
        with self._changed:
            arrived = self._changed.wait_for(lambda: self.count(path) >= count, timeout=30)
        assert arrived, f"{self.count(path)} of {count} requests arrived"

    async def wait_until(self, count, path=None):
        await trio.to_thread.run_sync(self.block_until, count, path)

    def drain(self):
        """Once every caller is gone, wait until what they had sent has been read and answered."""
        with socket.create_connection((self.host, self.port), timeout=30) as last:
            last.shutdown(socket.SHUT_WR)
            last.recv(1)  # Connections are accepted in order, so all earlier ones now have been.
        self._server.wait_until_idle()

    def answer(self, request):
        with self._changed:
            self.requests.append(request)
            script = self._scripts.get(request.path, [Answer(body={"ok": True})])
            answer = script.pop(0) if len(script) > 1 else script[0]
            self._changed.notify_all()
        answer = answer(request) if callable(answer) else answer
        if answer.held:
            self._released.wait()
        return answer


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    daemon_threads = False  # So that closing waits for them.

    def __init__(self, mock):
        self.mock = mock
        self._connections = set()
        self._closed_one = threading.Condition()
        super().__init__((mock.host, 0), _Handler)

    def process_request(self, request, client_address):
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request):
        with self._closed_one:
            self._connections.discard(request)
            self._closed_one.notify_all()
        super().close_request(request)

    def wait_until_idle(self):
        with self._closed_one:
            is_idle = self._closed_one.wait_for(lambda: not self._connections, timeout=30)
        assert is_idle, "A connection is still open"

    def server_close(self):
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.mock.answer(Received(self.command, self.path, self.headers, body))
        if answer.hang_up:
            self.close_connection = True
            return
        content, content_type = _encode(answer.body)
        headers = {"Content-Type": content_type, "Content-Length": len(content)}
        headers |= {name.title(): value for name, value in answer.headers.items()}
        self.send_response_only(answer.status)
        for name, value in headers.items():
            for each in value if isinstance(value, list) else [value]:
                self.send_header(name, str(each))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = respond  # noqa: N815


def _encode(body):
    if isinstance(body, bytes):
        return body, "application/octet-stream"
    if isinstance(body, str):
        return body.encode(), "text/plain; charset=utf-8"
    return json.dumps(body).encode(), "application/json"
