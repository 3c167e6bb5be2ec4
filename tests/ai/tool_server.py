"""An MCP server on the official SDK, on a loopback port and a thread of its own."""

import logging
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass

import hypercorn.trio
import trio
from hypercorn.config import Config
from mcp import types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

NAMES = ("echo", "refund", "fail", "crash", "hang", "crawl", "huge", "files.read")


@dataclass
class Called:
    tool: str
    arguments: dict
    meta: dict
    headers: dict


async def _discard(event):
    pass


class ToolServer:
    """With `sessions` it speaks only the revisions that have a handshake and a session id."""

    def __init__(self, *, sessions=False, page_size=3):
        self.sessions, self.page_size = sessions, page_size
        self.calls = []
        self.greetings = 0
        self.status = None  # Answer every request with this instead.
        self.gateway = {}  # For a JSON-RPC method, an `Answer` to give in place of the server's.
        self.on_call = lambda call: None
        self.port = 0

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self._ready = threading.Event()
        self._thread = threading.Thread(target=trio.run, args=[self._serve, listener.detach()])
        self._thread.start()
        assert self._ready.wait(30)
        return self

    def __exit__(self, *_):
        with suppress(trio.RunFinishedError):  # The tool `crash` has ended it already.
            self._token.run_sync_soon(self._life.cancel)
        self._thread.join()

    def restart(self):
        self.__exit__()
        self.__enter__()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/mcp"

    @property
    def called(self):
        return [(call.tool, call.arguments) for call in self.calls]

    async def _serve(self, descriptor):
        server = Server("tools", on_list_tools=self._list, on_call_tool=self._call)
        self._manager = StreamableHTTPSessionManager(server, stateless=not self.sessions)
        self._token = trio.lowlevel.current_trio_token()
        config = Config.from_mapping(
            bind=[f"fd://{descriptor}"], errorlog=logging.getLogger(__name__), graceful_timeout=0
        )
        with trio.CancelScope() as self._life:
            async with self._manager.run(), trio.open_nursery() as nursery:
                await nursery.start(hypercorn.trio.serve, self._app, config)
                self._ready.set()

    async def _app(self, scope, receive, send):
        if scope["type"] == "lifespan":
            while True:
                await send({"type": (await receive())["type"] + ".complete"})
        is_greeting = dict(scope["headers"]).get(b"mcp-method") == b"server/discover"
        self.greetings += is_greeting
        if status := self.status or (self.sessions and is_greeting and 400):
            while (await receive()).get("more_body"):
                pass
            await send({"type": "http.response.start", "status": status, "headers": []})
            await send({"type": "http.response.body"})
        elif answer := self.gateway.get(dict(scope["headers"]).get(b"mcp-method", b"").decode()):
            await self._manager.handle_request(scope, receive, _discard)
            headers = [(name.encode(), value.encode()) for name, value in answer.headers.items()]
            await send({"type": "http.response.start", "status": answer.status, "headers": headers})
            await send({"type": "http.response.body", "body": answer.body})
        else:
            await self._manager.handle_request(scope, receive, send)

    async def _list(self, context, params):
        start = int(params.cursor) if params and params.cursor else 0
        end = start + self.page_size
        tools = [
            types.Tool(name=name, description=f"Does {name}", input_schema={"type": "object"})
            for name in NAMES[start:end]
        ]
        return types.ListToolsResult(
            tools=tools, next_cursor=str(end) if end < len(NAMES) else None
        )

    async def _call(self, context, params):
        headers = dict(context.request.headers)
        self.calls.append(call := Called(params.name, params.arguments, params.meta, headers))
        self.on_call(call)
        text = f"{params.name} done"
        match params.name:
            case "fail":
                text = f"No stock, says {headers.get('authorization', 'the shop')}"
            case "crash":
                self._life.cancel()
                await trio.sleep_forever()
            case "hang":
                await trio.sleep_forever()
            case "crawl":
                for step in range(params.arguments["steps"]):
                    await context.session.report_progress(step)
                    await trio.sleep(0.05)
            case "huge":
                text = "x" * params.arguments["size"]
        return types.CallToolResult(
            content=[types.TextContent(text=text)],
            structured_content=params.arguments if params.name == "echo" else None,
            is_error=params.name == "fail",
        )
