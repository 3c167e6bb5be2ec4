"""Anthropic's Messages API."""

from itertools import groupby

import msgspec
from msgspec import Struct

from yukta.model import Json, JsonObject, read_json

from ._chat import Action, Answer, Chat, Tool, Turn, wire_name

_VERSION = "2023-06-01"
_DEFAULT_MAX_TOKENS = 8192  # The API has no default of its own.
_THOUGHTS = ("thinking", "redacted_thinking")
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


class _Block(Struct):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Json = None


class _Usage(Struct):
    input_tokens: int | None = None  # Only those that were neither cached nor read from the cache.
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None


class _StopDetails(Struct):
    explanation: str | None = None


class _Message(Struct):
    content: list[JsonObject]
    model: str | None = None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None
    usage: _Usage | None = None


def headers(key: str) -> dict[str, str]:
    return {"anthropic-version": _VERSION} | ({"x-api-key": key} if key else {})


def write(model: str, chat: Chat) -> JsonObject:
    # Tool results count as the user's, and all those for one turn must come in one message.
    spoken = [(turn.role == "assistant", block) for turn in chat.turns for block in _blocks(turn)]
    messages = [
        {"role": "assistant" if is_model else "user", "content": [block for _, block in blocks]}
        for is_model, blocks in groupby(spoken, key=lambda pair: pair[0])
    ]
    return {
        "model": model,
        "max_tokens": chat.max_tokens or _DEFAULT_MAX_TOKENS,
        "system": chat.system or None,
        "messages": messages,
        "tools": list(map(_tool, chat.tools)) or None,
        "temperature": chat.temperature,
    }


def read(text: str) -> Answer:
    message = msgspec.convert(read_json(text), _Message)
    blocks = msgspec.convert(message.content, list[_Block])
    thoughts = [block for block in message.content if block["type"] in _THOUGHTS]
    kept = {"thinking": thoughts} if thoughts else {}
    calls = [block for block in blocks if block.type == "tool_use"]
    usage, reason = message.usage or _Usage(), message.stop_reason or "end_turn"
    cached = (usage.cache_creation_input_tokens or 0) + (usage.cache_read_input_tokens or 0)
    return Answer(
        content="".join(block.text for block in blocks if block.type == "text"),
        actions=[
            Action(call.name, call.input, call.id, provider_data={} if place else kept)
            for place, call in enumerate(calls)
        ],
        finish_reason=_FINISH_REASONS.get(reason, reason),
        model=message.model,
        input_tokens=None if usage.input_tokens is None else usage.input_tokens + cached,
        output_tokens=usage.output_tokens,
        refusal=message.stop_details.explanation if message.stop_details else None,
    )


def _tool(tool: Tool) -> JsonObject:
    return {
        "name": wire_name(tool.name),
        "description": tool.description or "",
        "input_schema": tool.parameters,
    }


def _blocks(turn: Turn) -> list[JsonObject]:
    if turn.role == "tool":
        result = {"type": "tool_result", "tool_use_id": wire_name(turn.tool_call_id)}
        return [result | {"content": turn.text, "is_error": turn.is_error}]
    actions = turn.actions or []
    thoughts = [block for action in actions for block in action.provider_data.get("thinking", ())]
    text = [{"type": "text", "text": turn.text}] if turn.text.strip() else []  # Blank is refused.
    calls = [
        {
            "type": "tool_use",
            "id": wire_name(action.id),
            "name": wire_name(action.tool),
            "input": action.valid_arguments,
        }
        for action in actions
    ]
    return [*thoughts, *text, *calls]
