"""Short ways to try a limit. The server loads this module as a plugin."""

import socket
import threading
from contextlib import contextmanager, suppress

import yukta
from tests.support.server import data_of
from tests.support.workflows import SESSION, chain, each, session
from yukta.model import FAILED

START = "/api/workflow/start?wait=50"
SURVIVING = {"onError": "CONTINUE"}


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


@yukta.processor("NEST", effect="none")
def nest(message, options, context):
    return nested(message.payload)


class Arena:
    def __init__(self, server, folder):
        self.server = server
        self.folder = folder

    def apply(self, *nodes, **others):
        self.server.apply(session(chain(*nodes), **others) | {"projectPath": str(self.folder)})

    def post_start(self, payload):
        """`payload` is JSON text."""
        body = f'{{"sessionId":"{SESSION}","workflowId":"main","payload":{payload}}}'
        return self.server.client.post(START, content=body)

    def run(self, *nodes, payload=None, **others):
        self.apply(*nodes, **others)
        body = {"sessionId": SESSION, "workflowId": "main", "payload": payload}
        return data_of(self.server.client.post(START, json=body))

    def error_of(self, *nodes, payload=None):
        outcome = self.run(*nodes, payload=payload)
        assert outcome["status"] in FAILED
        return outcome["error"]

    def results_for(self, items, *nodes, **others):
        """Each item is one message."""
        outcome = self.run(each(), *nodes, payload={"items": items}, **others)
        assert outcome["status"] == "SUCCESS", outcome.get("error")
        return outcome["results"]

    def call_tool(self, name, **arguments):
        params = {"name": name, "arguments": arguments}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        return self.server.client.post("/mcp", json=request, headers={"accept": "application/json"})


@contextmanager
def endless_answer(head, piece, pause=0.0):
    """The URL of a loopback server that sends `head` and then `piece` until its client leaves."""
    is_over = threading.Event()

    def answer():
        with suppress(OSError), listener.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(head)
            while not is_over.wait(pause):
                connection.sendall(piece)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        thread = threading.Thread(target=answer)
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            is_over.set()
            thread.join()
