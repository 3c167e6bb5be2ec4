"""A secret that the other side echoes, looked for in all that a real server shows and stores."""

import json
from base64 import b64encode
from urllib.parse import quote, quote_plus

import pytest

from tests.support.http_mock import Answer, HttpMock
from tests.support.server import Server
from tests.support.workflows import SESSION, chain, line, node, session

SECRET = 'dummy+s3cr3t/"word='
USE = "${decrypted:word}"
SPELLINGS = [
    SECRET,
    quote(SECRET, safe=""),
    quote_plus(SECRET),
    json.dumps(SECRET)[1:-1],
    b64encode(SECRET.encode()).decode(),
    "s3cr3t",
]
MCP_TOOLS = ("get_workflow_status", "get_execution_logs", "get_execution_result")


def echo(request):
    word = b64encode(SECRET.encode()).decode()
    said = [request.target, request.headers["x-word"], request.body.decode(), word]
    return Answer(500, {"error": {"message": " ".join(filter(None, said))}})


def callers(url):
    target, headers = f"{url}?word={USE}", {"X-Word": USE}
    script = 'echo "$1"; echo "$1" >&2; exit 1'
    return {
        "HTTP_REQUEST": {"url": target, "method": "POST", "headers": headers, "body": {"w": USE}},
        "PROCESS_EXECUTOR": {"command": ["sh", "-c", script, "sh", USE]},
        "LLM_CALL": {"provider": "openai", "model": "m", "baseUrl": url, "prompt": USE},
        "MCP_TOOL_CALL": {"url": target, "tool": "t", "headers": headers, "arguments": {"w": USE}},
        "FILE_READ": {"baseDir": "/nowhere", "path": USE},
        "SQL_QUERY": {"url": f"sqlite:////nowhere/{USE}", "sql": "SELECT 1"},
    }


def workflows(url):
    """Each node fails its run, and also passes its failure on as a result."""
    for mode in ("ERROR", "CONTINUE"):
        notify = node("call", "NOTIFY_TERMINAL", url=f"{url}?word={USE}", failureMode=mode)
        yield line(node("in", "API_TRIGGER"), notify)
        for node_type, config in callers(url).items():
            workflow = chain(node("call", node_type, **config, failureMode=mode))
            if mode == "CONTINUE" and node_type in ("FILE_READ", "SQL_QUERY"):
                workflow["edges"][-1]["sourcePort"] = "error"
            yield workflow


def all_told_of(server, run):
    for stream in ("logs", "logs/entries", "results"):
        yield server.read_stream(f"/api/sessions/{SESSION}/executions/{run}/{stream}")
    yield server.read_stream(f"/api/executions/{run}/status/stream")
    yield server.get(f"/api/executions/{run}/nodes/call/output")
    for tool in MCP_TOOLS:
        params = {"name": tool, "arguments": {"sessionId": SESSION, "executionId": run}}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        yield server.client.post("/mcp", json=request).json()["result"]["structuredContent"]


@pytest.fixture
def mock():
    with HttpMock() as mock:
        mock.on("/", echo)
        mock.on("/chat/completions", echo)
        yield mock


def test_an_echoed_secret_is_in_no_log_event_answer_or_file(tmp_path, mock):
    flags, told = ("--process.allow-any=true", "--logging.level=DEBUG"), []
    with (
        Server(tmp_path, *flags, env={"YUKTA_SECRET_WORD": SECRET}) as server,
        server.follow("/api/events/stream") as feed,
    ):
        for workflow in workflows(mock.url()):
            server.apply(session(workflow))
            told += all_told_of(server, server.start_run())
        server.process.terminate()
        told += [*feed]
        server.stop()
    stored = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert SECRET in [request.headers["x-word"] for request in mock.requests]
    for seen in (str(told), str(stored)):
        assert "******" in seen
        assert [spelling for spelling in SPELLINGS if spelling in seen] == []
