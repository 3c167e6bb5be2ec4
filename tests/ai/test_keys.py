"""A key that a provider or a tool server echoes goes no further."""

import logging

import pytest

import yukta
from tests.ai.models import complains, says
from tests.ai.rig import error_of, result_of
from tests.support.http_mock import Answer
from tests.support.workflows import chain, node, start

KEY = "sk-live-0a1b2c3d4e5f"


@pytest.mark.parametrize("given", ["decrypted:key", "${env.YUKTA_VAR_PASS}"])
async def test_an_echoed_key_reaches_no_log_result_or_stored_row(
    model, tools, tmp_path, monkeypatch, caplog, given
):
    monkeypatch.setenv("YUKTA_SECRET_KEY", KEY)
    monkeypatch.setenv("YUKTA_VAR_PASS", KEY)  # As good as literal, but not in the definition.
    caplog.set_level(logging.INFO)
    replies = [complains(429, KEY, retry_after="0"), says(KEY, ("fail", {})), says(KEY)]
    asking = model(*replies, complains(401, KEY), prompt="Hi", apiKey=given, retries=1)
    server = {"url": tools.url, "allowedTools": ["fail"]}
    header = {"Authorization": "Bearer " + given.replace("decrypted:key", "${decrypted:key}")}
    workflow = chain(
        node("agent", "AGENT", **asking, servers=[server | {"authToken": given}]),
        node("soft", "LLM_CALL", **asking, failureMode="CONTINUE"),
        node(
            "tool", "MCP_TOOL_CALL", **server, tool="fail", headers=header, failureMode="CONTINUE"
        ),
        node("hard", "LLM_CALL", **asking),
    )
    async with yukta.open_engine(tmp_path) as engine:
        outcome = await (await start(engine, workflow)).wait()
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert "answered 401" in outcome.error
    assert b"No stock, says Bearer ******" in stored
    assert KEY.encode() not in stored + outcome.error.encode() + caplog.text.encode()
    assert [call.headers["authorization"] for call in tools.calls] == [f"Bearer {KEY}"] * 2


@pytest.mark.parametrize(("key", "content"), [(KEY, "Hi ******"), ("ollama", "Hi ollama")])
async def test_a_literal_key_is_masked_but_a_stand_in_is_not(model, key, content):
    config = model(says(f"Hi {key}"), prompt="Hi", apiKey=key)
    assert (await result_of("LLM_CALL", config))["content"] == content


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("application/json", '{"echo": "%s"}'),
        (
            "text/event-stream",
            'data: {"jsonrpc": "2.0", "method": "notifications/message", "params": {"a":"%s"}}\n\n',
        ),
    ],
    ids=["a reply", "a notification"],
)
async def test_what_the_sdk_cannot_parse_is_not_logged_but_the_hosts_records_are(
    tools, caplog, content_type, body
):
    tools.gateway["tools/call"] = Answer(200, (body % KEY).encode(), {"content-type": content_type})
    await error_of("MCP_TOOL_CALL", {"url": tools.url, "tool": "echo", "authToken": KEY})
    logging.getLogger("client").warning("the host's own")
    assert (KEY in caplog.text, "the host's own" in caplog.text) == (False, True)
