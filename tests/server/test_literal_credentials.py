"""A credential that is written into a workflow and echoed, looked for in all that a run shows."""

from urllib.parse import quote, unquote

from tests.server.test_secrets import all_told_of
from tests.support.http_mock import Answer, HttpMock
from tests.support.server import Server
from tests.support.workflows import chain, line, node, session

KEY = "dummy+s3cr3t/word="
IN_URL = quote(KEY, safe="")


def echo(status):
    def answer(request):
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        said = f"{token} {request.headers['x-passcode']} {unquote(request.target)}"
        location = f"/login?from={quote(said, safe='')}"
        return Answer(status, {"error": {"message": said}}, {"Location": location})

    return answer


def refuse_over_mcp(request):
    error = {"code": -32000, "message": f"Wrong passcode {request.headers['x-passcode']}"}
    return Answer(body={"jsonrpc": "2.0", "id": request.json.get("id"), "error": error})


def callers(mock):
    bearer, passcode = {"Authorization": f"Bearer {KEY}"}, {"X-Passcode": KEY}
    script = 'echo "$2"; echo "$2" >&2; exit 1'
    for path in ("/200", "/302", "/401"):
        yield "HTTP_REQUEST", {"url": mock.url(path), "headers": bearer, "method": "POST"}
    yield "HTTP_REQUEST", {"url": mock.url(f"/401?api_key={IN_URL}")}
    yield "MCP_TOOL_CALL", {"url": mock.url("/mcp"), "tool": "t", "headers": passcode}
    model = {"provider": "openai", "model": "m", "prompt": "Hi"}
    yield "LLM_CALL", {**model, "baseUrl": mock.url(), "apiKey": KEY}
    yield "PROCESS_EXECUTOR", {"command": ["sh", "-c", script, "sh", "--token", KEY]}


def test_an_echoed_literal_is_in_no_error_log_or_output(tmp_path):
    with HttpMock() as mock, Server(tmp_path, "--process.allow-any=true") as server:
        for status in (200, 302, 401):
            mock.on(f"/{status}", echo(status))
        mock.on("/mcp", refuse_over_mcp)
        mock.on("/chat/completions", echo(401))
        notify = node("call", "NOTIFY_TERMINAL", url=mock.url(f"/401?token={IN_URL}"))
        workflows = [chain(node("call", name, **config)) for name, config in callers(mock)]
        for workflow in (*workflows, line(node("in", "API_TRIGGER"), notify)):
            server.apply(session(workflow))
            told = str([*all_told_of(server, server.start_run())])
            assert "s3cr3t" not in told, workflow
            assert "******" in told, workflow
    assert mock.requests[0].headers["authorization"] == f"Bearer {KEY}"
