"""A load generator and a slow mock, both light enough to leave the processor to what they test."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

from ._workload import Figures, Payload, Runs, bump, expect

HOST = "127.0.0.1"
CHAT_PATH = "/v1/chat/completions"
RUN_PATH = "/api/run"
BACKLOG = 1024

_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Connection:
    """HTTP/1.1 with JSON bodies, kept alive."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def call(self, path: str, body: object = None) -> Any:
        """A GET or, with a body, a POST. It must succeed."""
        self.send(f"{'GET' if body is None else 'POST'} {path} HTTP/1.1", body)
        head, answer = await self.receive()
        expect(head[:10] == b"HTTP/1.1 2" or answer, True)
        return answer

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
        text = "" if body is None else json.dumps(body)
        self._writer.write(
            f"{first_line}\r\nhost: {HOST}\r\naccept: {accept}\r\n"
            f"content-type: application/json\r\ncontent-length: {len(text)}\r\n\r\n{text}".encode()
        )

    async def receive(self) -> tuple[bytes, Any]:
        head = await self._reader.readuntil(b"\r\n\r\n")
        length = _LENGTH.search(head)
        body = await self._reader.readexactly(int(length[1]) if length else 0)
        return head, json.loads(body or b"null")


@asynccontextmanager
async def connected(port: int) -> AsyncIterator[Connection]:
    reader, writer = await asyncio.open_connection(HOST, port)
    with closing(writer):
        yield Connection(reader, writer)


def runs_over_http(
    port: int,
    connections: int,
    path: str = RUN_PATH,
    request: Callable[[Payload], Payload] = dict,
    result: Callable[[Payload], Payload] = dict,
) -> Figures:
    """Each POST is one run. By default its body is the payload, and its answer is the result."""

    async def work(runs: Runs) -> None:
        async def run(start: Payload) -> Payload:
            return result(await connection.call(path, request(start)))

        async with connected(port) as connection:
            await runs.work_async(run)

    async def measure() -> Figures:
        for runs in Runs.warm_up_then_measured():
            await asyncio.gather(*(work(runs) for _ in range(connections)))
        return runs.figures()

    return asyncio.run(measure())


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


def _completion(chat: Payload) -> Payload:
    result = bump(json.loads(chat["messages"][-1]["content"]))
    message = {"role": "assistant", "content": json.dumps(result)}
    return {
        "model": chat["model"],
        "choices": [{"message": message, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 12, "completion_tokens": 12},
    }
