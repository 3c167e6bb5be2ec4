"""OpenAI's Chat Completions, as OpenAI and the servers that imitate it speak them."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from yukta.model import Json, JsonObject, as_text, read_json

from ._chat import Action, Answer, Chat, Tool, Turn, wire_name


class Function(Struct):
    name: str
    arguments: Json = None


class _ToolCall(Struct):
    function: Function
    id: str | None = None
    extra_content: Json = None  # Gemini's thought signature.


class _Part(Struct):
    text: str = ""


class _Message(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None
    reasoning_content: Json = None  # DeepSeek's.
    reasoning_details: Json = None  # OpenRouter's.


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    model: str | None = None
    usage: _Usage | None = None


def write(model: str, chat: Chat) -> JsonObject:
    schema = chat.enforced_schema
    return {
        "model": model,
        "messages": [*system_turn(chat), *map(_message, chat.turns)],
        "tools": list(map(function_tool, chat.tools)) or None,
        "temperature": chat.temperature,
        # A server that wants `max_completion_tokens` says so. One that does not know it ignores it.
        "max_tokens": chat.max_tokens,
        "response_format": (
            {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
            if schema
            else None
        ),
    }


def read(text: str) -> Answer:
    completion = msgspec.convert(read_json(text), _Completion)
    choice, usage = completion.choices[0], completion.usage or _Usage()
    message = choice.message
    content = message.content or ""
    reasoning = _present(message, "reasoning_content", "reasoning_details")
    return Answer(
        content=content if isinstance(content, str) else "".join(part.text for part in content),
        actions=[
            _action(call, {} if place else reasoning)
            for place, call in enumerate(message.tool_calls or ())
        ],
        finish_reason=choice.finish_reason or "stop",
        model=completion.model,
        input_tokens=usage.prompt_tokens,
        output_tokens=usage.completion_tokens,
        refusal=message.refusal,
    )


def system_turn(chat: Chat) -> list[JsonObject]:
    return [{"role": "system", "content": chat.system}] if chat.system else []


def function_tool(tool: Tool) -> JsonObject:
    function = {
        "name": wire_name(tool.name),
        "description": tool.description or "",
        "parameters": tool.parameters,
    }
    return {"type": "function", "function": function}


def _message(turn: Turn) -> JsonObject:
    if turn.role == "tool":
        return {"role": "tool", "tool_call_id": turn.tool_call_id, "content": turn.text}
    if not turn.actions:
        return {"role": turn.role, "content": turn.text}
    calls = [
        {
            **_kept(action, "extra_content"),
            "id": action.id,
            "type": "function",
            "function": {
                "name": wire_name(action.tool),
                "arguments": as_text(action.valid_arguments),
            },
        }
        for action in turn.actions
    ]
    reasoning = _kept(turn.actions[0], "reasoning_content", "reasoning_details")
    return {**reasoning, "role": turn.role, "content": turn.text or None, "tool_calls": calls}


def _action(call: _ToolCall, reasoning: JsonObject) -> Action:
    kept = reasoning | _present(call, "extra_content")
    return Action(call.function.name, call.function.arguments, call.id or "", provider_data=kept)


def _present(part: Struct, *names: str) -> JsonObject:
    return {name: value for name in names if (value := getattr(part, name))}


def _kept(action: Action, *names: str) -> JsonObject:
    return {name: value for name, value in action.provider_data.items() if name in names}
