"""Run with `tox -e real-model`. The model is tiny, so these test the wire and not its wits."""

import pytest

from tests.ai.real_model.llama_cpp import llama_server
from tests.ai.rig import error_of, many, result_of

QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama") / "server.log") as url:
        yield url


@pytest.fixture(params=["openai", "anthropic"])
def smol(request, address):
    options = {"provider": request.param, "baseUrl": f"{address}/v1", "model": "smol"}
    return options | {"temperature": 0, "maxTokens": 100, "prompt": QUESTION}


async def test_it_answers_and_counts_its_tokens(smol):
    result = await result_of("LLM_CALL", smol | {"system": "Answer in one sentence."})
    assert ("Paris" in result["content"], result["finishReason"]) == (True, "stop")
    assert result["usage"].keys() == {"inputTokens", "outputTokens"}
    assert result["usage"]["inputTokens"] > 20


async def test_it_sees_the_history(smol):
    turns = [
        {"role": "user", "content": "My name is Ada."},
        {"role": "assistant", "content": "Hello!"},
    ]
    config = smol | {"messages": turns, "prompt": "What is my name?"}
    assert "Ada" in (await result_of("LLM_CALL", config))["content"]


async def test_an_answer_that_hits_the_limit_fails(smol):
    assert "cut off" in await error_of("LLM_CALL", smol | {"maxTokens": 2})


async def test_a_prompt_that_is_too_long_fails_with_the_servers_reason(smol):
    assert "context size" in await error_of("LLM_CALL", smol | {"prompt": "word " * 3000})


async def test_a_budget_stops_parallel_calls(smol):
    config = smol | {"budget": {"maxTokens": 10}, "failureMode": "CONTINUE"}
    assert (await many("LLM_CALL", config, [0] * 5)).results.count(0) == 4


async def test_the_server_takes_a_tool_exchange(smol):
    action = {"tool": "atlas", "arguments": {"country": "France"}, "id": "a1"}
    turns = [
        {"role": "user", "content": QUESTION},
        {"role": "assistant", "actions": [action]},
        {"role": "tool", "toolCallId": "a1", "toolName": "atlas", "content": "Paris"},
    ]
    config = smol | {"messages": turns, "tools": [{"name": "atlas"}]}
    assert "Paris" in (await result_of("LLM_CALL", config))["content"]


async def test_the_server_takes_an_agents_tools(smol, tools):
    config = smol | {"servers": [{"url": tools.url, "allowedTools": ["echo", "files.read"]}]}
    assert "Paris" in (await result_of("AGENT", config))["content"]


@pytest.mark.parametrize("smol", ["openai"], indirect=True)
async def test_the_server_holds_an_answer_to_its_schema(smol):
    city = {"enum": ["Paris", "Rome"]}
    schema = {"type": "object", "properties": {"city": city}, "required": ["city"]}
    config = smol | {"responseSchema": schema | {"additionalProperties": False}}
    assert (await result_of("LLM_CALL", config))["json"]["city"] in city["enum"]
