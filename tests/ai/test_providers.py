"""What goes to each provider, and what is made of its reply."""

import pytest

from tests.ai.models import claude_says, complains, ollama_says, says
from tests.ai.rig import error_of, many, result_of
from tests.support.http_mock import Answer
from yukta.nodes.ai._providers import endpoint, provider_named

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
EXCHANGE = {
    "system": "Be brief",
    "messages": [
        {"role": "user", "content": "Weather?"},
        {
            "role": "assistant",
            "actions": [
                {"tool": "sky", "arguments": {"city": "Oslo"}, "id": "a"},
                {"tool": "sky", "arguments": {}, "id": "b"},
            ],
        },
        {"role": "tool", "toolCallId": "a", "toolName": "sky", "content": "rain"},
        {"role": "tool", "toolCallId": "b", "toolName": "sky", "content": {"wind": 3}},
    ],
    "prompt": "And ${payload.day}?",
    "tools": [{"name": "sky", "description": "Looks up", "inputSchema": SCHEMA}],
    "temperature": 0,
    "maxTokens": 50,
    "apiKey": "key-0123456789",
}
FUNCTION = {
    "type": "function",
    "function": {"name": "sky", "description": "Looks up", "parameters": SCHEMA},
}


async def exchange(model, reply, provider):
    result = await result_of("LLM_CALL", model(reply, provider=provider, **EXCHANGE), {"day": "Mo"})
    assert result.pop("latencyMs") >= 0
    assert result.pop("actions")[0].items() >= {"tool": "sky", "arguments": {"city": "Å"}}.items()
    assert result == {
        "success": True,
        "content": "Looking",
        "finishReason": "tool_calls",
        "usage": {"inputTokens": 10, "outputTokens": 5},
        "model": "m-1",
    }
    (request,) = model.mock.requests
    return request


async def test_a_tool_exchange_reaches_openai_in_its_form(model):
    request = await exchange(model, says("Looking", ("sky", {"city": "Å"})), "openai")
    calls = [
        {"id": id_, "type": "function", "function": {"name": "sky", "arguments": arguments}}
        for id_, arguments in (("a", '{"city":"Oslo"}'), ("b", "{}"))
    ]
    assert request.headers["authorization"] == "Bearer key-0123456789"
    assert request.json == {
        "model": "m",
        "temperature": 0,
        "max_tokens": 50,
        "tools": [FUNCTION],
        "messages": [
            {"role": "system", "content": "Be brief"},
            {"role": "user", "content": "Weather?"},
            {"role": "assistant", "content": None, "tool_calls": calls},
            {"role": "tool", "tool_call_id": "a", "content": "rain"},
            {"role": "tool", "tool_call_id": "b", "content": '{"wind":3}'},
            {"role": "user", "content": "And Mo?"},
        ],
    }


async def test_anthropic_gets_all_of_a_turns_tool_results_in_one_message(model):
    use = {"type": "tool_use", "id": "toolu_1", "name": "sky", "input": {"city": "Å"}}
    request = await exchange(model, claude_says("Looking", use, stop="tool_use"), "anthropic")
    uses = [use | {"id": "a", "input": {"city": "Oslo"}}, use | {"id": "b", "input": {}}]
    results = [
        {"type": "tool_result", "tool_use_id": id_, "content": text, "is_error": False}
        for id_, text in (("a", "rain"), ("b", '{"wind":3}'))
    ]
    assert request.headers["x-api-key"] == "key-0123456789"
    assert request.headers["anthropic-version"] == "2023-06-01"
    assert request.json == {
        "model": "m",
        "temperature": 0,
        "max_tokens": 50,
        "system": "Be brief",
        "tools": [{"name": "sky", "description": "Looks up", "input_schema": SCHEMA}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Weather?"}]},
            {"role": "assistant", "content": uses},
            {"role": "user", "content": [*results, {"type": "text", "text": "And Mo?"}]},
        ],
    }


async def test_a_tool_exchange_reaches_ollama_in_its_form(model):
    def call(**arguments):
        return {"function": {"name": "sky", "arguments": arguments}}

    request = await exchange(model, ollama_says("Looking", tool_calls=[call(city="Å")]), "ollama")
    assert request.json == {
        "model": "m",
        "stream": False,
        "options": {"temperature": 0, "num_predict": 50},
        "tools": [FUNCTION],
        "messages": [
            {"role": "system", "content": "Be brief"},
            {"role": "user", "content": "Weather?"},
            {"role": "assistant", "content": "", "tool_calls": [call(city="Oslo"), call()]},
            {"role": "tool", "tool_name": "sky", "content": "rain"},
            {"role": "tool", "tool_name": "sky", "content": '{"wind":3}'},
            {"role": "user", "content": "And Mo?"},
        ],
    }


async def test_anthropic_always_gets_the_limit_that_it_requires(model):
    await result_of("LLM_CALL", model(claude_says("Hi"), provider="anthropic", prompt="Hi"))
    assert model.asked[0].keys() == {"model", "messages", "max_tokens"}


@pytest.mark.parametrize(
    ("provider", "base_url", "url"),
    [
        ("openai-compatible", None, "https://api.openai.com/v1/chat/completions"),
        ("anthropic", None, "https://api.anthropic.com/v1/messages"),
        ("ollama", None, "http://localhost:11434/api/chat"),
        ("openai", "http://h/v1/", "http://h/v1/chat/completions"),
        ("openai", "http://h/v1/chat/completions", "http://h/v1/chat/completions"),
        ("openai", "http://h/d?api-version=1", "http://h/d/chat/completions?api-version=1"),
        ("anthropic", "http://h/v1", "http://h/v1/messages"),
        ("anthropic", "http://v1", "http://v1/v1/messages"),
        ("ollama", "http://h/api/", "http://h/api/chat"),
    ],
)
def test_a_base_url_may_be_written_as_any_client_takes_it(provider, base_url, url):
    provider = provider_named(provider)
    assert endpoint(base_url or provider.default_base_url, provider.path) == url


@pytest.mark.parametrize("taken", ["max_tokens", "max_completion_tokens"])
async def test_the_limit_goes_under_the_name_that_the_server_takes(model, taken):
    def picky(request):
        (name,) = (key for key in request.json if key.startswith("max_"))
        return says("Hi") if name == taken else complains(400, f"Unsupported parameter: '{name}'")

    config = model(picky, prompt="Hi", maxTokens=9, budget={"maxTokens": 99})
    assert len((await many("LLM_CALL", config, [1, 2, 3])).results) == 3
    assert [body.get(taken) for body in model.asked] == [None] * (taken != "max_tokens") + [9] * 3


@pytest.mark.parametrize(
    ("complaint", "options"),
    [
        ("max_tokens is too large: 9", {"maxTokens": 9}),
        ("Unsupported value: 'temperature'", {"temperature": 0.5}),
    ],
)
async def test_what_the_author_asked_for_is_never_dropped(model, complaint, options):
    config = model(complains(400, complaint), says("Hi"), prompt="Hi", **options)
    assert complaint in await error_of("LLM_CALL", config)


@pytest.mark.parametrize(
    ("provider", "reply", "reason"),
    [
        ("openai", says("Half a sen", finish="length"), "cut off"),
        ("openai", says(None, ("sky", '{"ci'), finish="length"), "cut off"),
        ("openai", says("Half a sen", finish="error"), "cut off"),
        ("openai", says(" "), "empty"),
        ("openai", says(None, refusal="I will not"), "refused to answer: I will not"),
        ("openai", says("Some", finish="content_filter"), "refused"),
        ("openai", Answer(body={"choices": []}), "not openai's form"),
        ("openai", Answer(body={"error": {"message": "Upstream is down"}}), "Upstream is down"),
        ("openai", Answer(body="<html>Sign in</html>"), "Sign in"),
        ("anthropic", claude_says("Half", stop="max_tokens"), "cut off"),
        ("anthropic", claude_says("Half", stop="model_context_window_exceeded"), "cut off"),
        ("anthropic", claude_says(stop="refusal", stop_details={"explanation": "Harm"}), "Harm"),
        ("anthropic", claude_says(), "empty"),
        ("ollama", ollama_says("Half", "length"), "cut off"),
        ("ollama", Answer(404, {"error": "model 'm' not found"}), "model 'm' not found"),
    ],
)
async def test_an_answer_that_is_not_whole_fails(model, provider, reply, reason):
    assert reason in await error_of("LLM_CALL", model(reply, provider=provider, prompt="Hi"))


async def test_missing_usage_is_estimated_and_said_to_be(model):
    usage = (await result_of("LLM_CALL", model(says("x" * 400, usage=None), prompt="Hi")))["usage"]
    assert usage["estimated"]
    assert 0 < usage["inputTokens"] < 100 <= usage["outputTokens"] < 110


async def test_empty_arguments_are_none_and_broken_ones_are_marked(model):
    reply = says(None, *(("sky", text) for text in ("", "null", "[]", "[1]", '{"a": ')))
    actions = (await result_of("LLM_CALL", model(reply, prompt="Hi")))["actions"]
    assert [action["arguments"] for action in actions] == [{}, {}, {}, "[1]", '{"a": ']
    assert ["error" in action for action in actions] == [False, False, False, True, True]


async def test_action_blocks_are_taken_out_of_the_text(model):
    text = (
        'On it. <agent_action>{"tool": "sky", "arguments": {"n": 1}}</agent_action>\n'
        "<agent_action>oops</agent_action>"
    )
    result = await result_of("LLM_CALL", model(says(text), prompt="Hi"))
    good, bad = result["actions"]
    assert (result["content"], good["tool"], good["arguments"]) == ("On it.", "sky", {"n": 1})
    assert "error" in bad
    assert good["id"] != bad["id"]


@pytest.mark.parametrize("more", [{"tools": [{"name": "sky"}]}, {"actionTags": False}])
async def test_action_blocks_stay_text_for_a_model_that_can_make_real_calls(model, more):
    text = '<agent_action>{"tool": "sky"}</agent_action>'
    result = await result_of("LLM_CALL", model(says(text), prompt="Hi", **more))
    assert (result["content"], result["actions"]) == (text, [])


async def test_signed_reasoning_goes_back_with_the_tools_result(model):
    thought = {"type": "thinking", "thinking": "Hm", "signature": "s1"}
    use = {"type": "tool_use", "id": "t", "name": "sky", "input": {}}
    completion = says(None, ("sky", {}), reasoning_content="Hm")
    original = completion.body["choices"][0]["message"]
    original["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "s2"}}
    for provider, reply in (("anthropic", claude_says(thought, use)), ("openai", completion)):
        config = model(reply, provider=provider, prompt="Hi")
        turn = {"role": "assistant", "actions": (await result_of("LLM_CALL", config))["actions"]}
        await result_of("LLM_CALL", config | {"messages": "payload.turns"}, {"turns": [turn]})
    assert model.asked[1]["messages"][0]["content"] == [thought, use]
    assert model.asked[3]["messages"][0] | {"refusal": None} == original
