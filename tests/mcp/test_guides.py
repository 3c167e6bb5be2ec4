"""What an agent is told is true."""

import json
import re
import subprocess
import sys
from urllib.parse import quote

import jsonschema_rs
import pytest
from mcp.shared.exceptions import MCPError

from tests.mcp.support import connect
from tests.support.http_mock import HttpMock
from tests.support.server import ROOT, Server
from tests.support.workflows import chain, line, node
from yukta.expressions import Expression

MANUAL = ROOT / "docs" / "mcp.md"
SHORTHANDS = {"run": ["sessionId", "executionId"], "workflow": ["sessionId", "workflowId"]}
ROW = re.compile(r"^\| `(.+)` \| (?:`(.+)`|error) \|$", re.MULTILINE)


async def test_the_example_session_runs_as_it_stands(agent):
    example = (await agent.call("get_session_creation_instructions"))["example"]
    assert (await agent.call("create_session", config=example))["warnings"] == []
    [(name, workflow)] = example["workflows"].items()
    payload = json.loads(workflow["description"].removeprefix("Start with "))
    named = {"sessionId": example["sessionId"], "workflowId": name}
    outcome = await agent.call("start_workflow", **named, payload=payload, waitSeconds=30)
    assert outcome["results"] == [{"label": "3 x tea", "total": 12}]


async def test_each_expression_and_placeholder_gives_the_value_shown(agent):
    guide = (await agent.call("get_session_creation_instructions"))["expressions"]
    payload = json.loads(re.search(r"```json\n(.+)\n```", guide)[1])
    metadata = json.loads(re.search(r"the metadata `(.+?)`", guide)[1])
    sources = [
        node("data", "CONSTANT_SOURCE", variables=payload, target="PAYLOAD"),
        node("ask", "WAIT_FOR_SIGNAL", signal="go", acceptEarly=True),
    ]
    rows = ROW.findall(guide)
    assert len(rows) == guide.count("\n| `") > 20
    with HttpMock() as mock:
        for text, value in rows:
            if "${" in text:
                step = node("a", "HTTP_REQUEST", url=mock.url(), method="POST", body={"v": text})
            else:
                step = node("a", "MAPPER", mode="PROJECTION", mapping={"v": text})
            await agent.save(line(*sources, step, node("out", "CONSOLE_TERMINAL")))
            run = await agent.start()
            answer = {"signalName": "go", "decision": metadata["signal.decision"]}
            await agent.own("signal_node", run, nodeId="ask", **answer)
            status, results = await agent.ending(run)
            assert status == ("SUCCESS" if value else "FAILURE"), text
            if value:
                got = mock.requests[-1].json if "${" in text else results[0]
                assert json.dumps(got["v"]) == value, text


async def test_each_listed_method_exists(agent):
    guide = (await agent.call("get_session_creation_instructions"))["expressions"]
    methods = ", ".join(re.findall(r"^- \w+: (.+)$", guide, re.MULTILINE)).split(", ")
    assert len(methods) > 30
    assert [name for name in methods if not takes_some_arguments(name)] == []


def takes_some_arguments(method):
    for arguments in ("", "'a'", "'a', 'b'"):
        try:
            return Expression(f"payload.{method}({arguments})")
        except ValueError:
            continue
    return None


async def test_the_plugin_templates_load_and_run(agent, tmp_path):
    templates = (await agent.call("get_plugin_creation_guide"))["templates"]
    for kind, source in templates.items():
        one = await agent.call("get_plugin_creation_guide", templateType=kind.upper())
        assert one["templates"] == {kind: source}
        (tmp_path / f"my_{kind}.py").write_text(source)
    with Server(tmp_path, plugins=[f"my_{kind}.py" for kind in templates]) as server:
        async with connect(server) as author:
            details = await author.call("get_plugin_details", type="SCALE")
            assert details["optionsSchema"]["required"] == ["factor"]
            archive = node("c", "ARCHIVE", folder=str(tmp_path))
            await author.save(line(node("a", "COUNT"), node("b", "SCALE", factor=2), archive))
            assert (await author.run())["results"] == [{"n": 2}, {"n": 4}, {"n": 6}]
    assert len(list(tmp_path.glob("*.json"))) == 3


async def test_every_tool_has_valid_schemas_and_says_what_it_may_change(agent):
    tools = (await agent.client.list_tools()).tools
    for tool in tools:
        for schema in (tool.input_schema, tool.output_schema):
            assert jsonschema_rs.meta.is_valid(schema)
            assert schema["type"] == "object"
            assert "$ref" not in json.dumps(schema)
        only_reads = tool.name.startswith(("get_", "list_", "diff_", "validate_"))
        assert tool.annotations.read_only_hint is only_reads
    destructive = {tool.name for tool in tools if tool.annotations.destructive_hint}
    assert destructive == {
        "create_session",
        "rollback_workflow",
        "control_workflow",
        "control_node",
        "control_schedule",
        "signal_node",
    }


async def test_prompts_and_pages_name_only_tools_that_exist(agent):
    client = agent.client
    tools = (await client.list_tools()).tools
    texts = [tool.description for tool in tools]
    for prompt in (await client.list_prompts()).prompts:
        arguments = {argument.name: f"my {argument.name}" for argument in prompt.arguments}
        [message] = (await client.get_prompt(prompt.name, arguments)).messages
        assert all(value in message.content.text for value in arguments.values())
        texts.append(message.content.text)
    for page in (await client.list_resources()).resources:
        texts.append((await client.read_resource(page.uri)).contents[0].text)
    assert len(texts) == len(tools) + 4
    assert set(re.findall(r"\b[a-z]+(?:_[a-z]+)+", " ".join(texts))) <= {t.name for t in tools}


async def test_the_log_resource_is_the_log_as_text(agent):
    agent.session_id += " é"
    await agent.save(chain(node("talk", "CHATTER")))
    [template] = (await agent.client.list_resource_templates()).resource_templates

    async def read(lines):
        run = (await agent.run({"lines": lines}))["executionId"]
        uri = template.uri_template.format(sessionId=quote(agent.session_id), executionId=run)
        return run, (await agent.client.read_resource(uri)).contents[0].text.splitlines()

    run, lines = await read(2)
    assert lines == (await agent.own("get_execution_logs", run))["lines"]
    _, (note, *lines) = await read(5000)
    assert ("earlier lines are left out" in note, len(lines)) == (True, 5000)


async def test_what_does_not_exist_is_a_protocol_error_with_a_hint(agent):
    client = agent.client
    with pytest.raises(MCPError, match="did you mean 'list_plugins'"):
        await client.call_tool("list_plugin")
    with pytest.raises(MCPError, match="debug-workflow needs executionId"):
        await client.get_prompt("debug-workflow", {"sessionId": "s"})
    with pytest.raises(MCPError, match="Session not found: nope"):
        await client.read_resource("yukta://sessions/nope/executions/e/logs")


def test_the_sdk_is_not_loaded_with_the_server():
    script = "import sys, yukta.server; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"mcp", "mcp_types", "pydantic"}.isdisjoint(loaded)


async def test_the_manual_lists_every_tool_with_its_arguments(agent):
    rows = re.findall(r"^\| `(\w+)` \| `[A-Z]+` \|(.*?)\|", MANUAL.read_text(), re.MULTILINE)
    listed = {}
    for name, cell in rows:
        shorthands = {} if name == "validate_workflow" else SHORTHANDS
        words = re.findall(r"`(.+?)`", cell)
        listed[name] = [key for word in words for key in shorthands.get(word, [word])]
    assert listed == {
        tool.name: [
            key + "?" * (key not in tool.input_schema["required"])
            for key in tool.input_schema["properties"]
        ]
        for tool in (await agent.client.list_tools()).tools
    }
