"""Ollama's own chat API."""

import msgspec
from msgspec import Struct

from yukta.model import JsonObject, read_json

from ._chat import Action, Answer, Chat, Turn, wire_name
from ._openai import Function, function_tool, system_turn


class _ToolCall(Struct):
    function: Function
    id: str | None = None


class _Message(Struct):
    content: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Response(Struct):
    message: _Message
    model: str | None = None
    done_reason: str | None = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None


def write(model: str, chat: Chat) -> JsonObject:
    options = {"temperature": chat.temperature, "num_predict": chat.max_tokens}
    return {
        "model": model,
        "messages": [*system_turn(chat), *map(_message, chat.turns)],
        "tools": list(map(function_tool, chat.tools)) or None,
        "format": chat.enforced_schema or None,
        "options": {name: value for name, value in options.items() if value is not None},
        "stream": False,
    }


def read(text: str) -> Answer:
    response = msgspec.convert(read_json(text), _Response)
    return Answer(
        content=response.message.content or "",
        actions=[
            Action(call.function.name, call.function.arguments, call.id or "")
            for call in response.message.tool_calls or ()
        ],
        finish_reason=response.done_reason or "stop",
        model=response.model,
        input_tokens=response.prompt_eval_count,
        output_tokens=response.eval_count,
    )


def _message(turn: Turn) -> JsonObject:
    message: JsonObject = {"role": turn.role, "content": turn.text}
    if turn.tool_name:
        message["tool_name"] = wire_name(turn.tool_name)
    if turn.actions:
        message["tool_calls"] = [
            {"function": {"name": wire_name(action.tool), "arguments": action.valid_arguments}}
            for action in turn.actions
        ]
    return message
