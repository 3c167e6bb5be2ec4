"""A load generator and a slow mock, both light enough to leave the processor to what they test."""

import asyncio
import itertools
import json
import re
import selectors
import socket
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from typing import Any

from ._workload import STEPS, Figures, Payload, Runs, bump, expect, payload

HOST = "127.0.0.1"
CHAT_PATH = "/v1/chat/completions"
RUN_PATH = "/api/run"
BACKLOG = 1024

_READ_SIZE = 2**14
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Connection:
    """HTTP/1.1 with JSON bodies, kept alive."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def call(self, path: str, body: object = None) -> Any:
        """A GET or, with a body, a POST. It must succeed."""
        self.send(f"{'GET' if body is None else 'POST'} {path} HTTP/1.1", body)
        return _accepted(*await self.receive())

    async def follow(self, path: str) -> None:
        """Open a stream of events."""
        self.send(f"GET {path} HTTP/1.1", accept="text/event-stream")
        head, _ = await self.receive()
        expect(head[:12], b"HTTP/1.1 200")

    async def rest_of_stream(self) -> bytes:
        chunks = []
        while size := int(await self._reader.readline(), 16):
            chunks.append((await self._reader.readexactly(size + 2))[:-2])
        return b"".join(chunks)

    def send(self, first_line: str, body: object = None, accept: str = "application/json") -> None:
        self._writer.write(_message(first_line, body, accept))

    async def receive(self) -> tuple[bytes, Any]:
        head = await self._reader.readuntil(b"\r\n\r\n")
        body = await self._reader.readexactly(_body_length(head))
        return head, json.loads(body or b"null")


@asynccontextmanager
async def connected(port: int) -> AsyncIterator[Connection]:
    reader, writer = await asyncio.open_connection(HOST, port)
    with closing(writer):
        yield Connection(reader, writer)


def runs_over_http(
    port: int,
    connections: int,
    paths: Sequence[str] = (RUN_PATH,),
    request: Callable[[Payload], Payload] = dict,
    result: Callable[[Payload], Payload] = dict,
) -> Figures:
    """Each POST is one run. By default its body is the payload, and its answer is the result.

    The load shares the cores with what it tests, so it uses bare sockets, which cost less than
    asyncio's streams. The connections are split evenly among the paths.
    """

    def work(runs: Runs, peer: socket.socket, path: str) -> Iterator[bool]:
        """Yields whenever it must wait for the socket to be readable."""
        for n in runs.turns():
            peer.sendall(_message(f"POST {path} HTTP/1.1", request(payload(n))))
            received = b""
            while (answer := _whole_message(received)) is None:
                yield True
                if not (more := peer.recv(_READ_SIZE)):
                    raise ConnectionError("The server closed the connection")
                received += more
            expect(result(_accepted(*answer)), payload(n + STEPS))

    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        peers = [
            stack.enter_context(socket.create_connection((HOST, port))) for _ in range(connections)
        ]
        for runs in Runs.warm_up_then_measured():
            for peer, path in zip(peers, itertools.cycle(paths)):
                if next(worker := work(runs, peer, path), False):
                    selector.register(peer, selectors.EVENT_READ, worker)
            while selector.get_map():
                for key, _ in selector.select():
                    if not next(key.data, False):
                        selector.unregister(key.fileobj)
    return runs.figures()


def mock(port: int, delay: float) -> None:
    """Does one step, after the delay: on the body or, as a chat model, on the last turn."""

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = Connection(reader, writer)
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head, body = await connection.receive()
                await asyncio.sleep(delay)
                answer = _completion(body) if CHAT_PATH.encode() in head else bump(body)
                connection.send("HTTP/1.1 200 OK", answer)

    async def serve() -> None:
        server = await asyncio.start_server(converse, HOST, port, backlog=BACKLOG)
        print("ready", flush=True)
        await server.serve_forever()

    asyncio.run(serve())


def _message(first_line: str, body: object, accept: str = "application/json") -> bytes:
    text = "" if body is None else json.dumps(body)
    return (
        f"{first_line}\r\nhost: {HOST}\r\naccept: {accept}\r\n"
        f"content-type: application/json\r\ncontent-length: {len(text)}\r\n\r\n{text}".encode()
    )


def _whole_message(received: bytes) -> tuple[bytes, Any] | None:
    head, separator, body = received.partition(b"\r\n\r\n")
    if not separator or len(body) < _body_length(head):
        return None
    return head, json.loads(body.decode() or "null")


def _body_length(head: bytes) -> int:
    return int(length[1]) if (length := _LENGTH.search(head)) else 0


def _accepted(head: bytes, answer: Any) -> Any:
    expect(head[:10] == b"HTTP/1.1 2" or answer, True)
    return answer


def _completion(chat: Payload) -> Payload:
    result = bump(json.loads(chat["messages"][-1]["content"]))
    message = {"role": "assistant", "content": json.dumps(result)}
    return {
        "model": chat["model"],
        "choices": [{"message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 12, "completion_tokens": 12},
    }
