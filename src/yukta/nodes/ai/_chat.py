"""A conversation with a model, in no provider's form. Nothing here does I/O."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct, field

from yukta.model import BadInput, Json, JsonObject, as_text, digest, read_json

Shape = TypeVar("Shape")

_UNSAFE_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_NAME = 64


class Tool(Struct, frozen=True, rename="camel"):
    """Something that a model may ask for."""

    name: str
    description: str | None = None
    input_schema: JsonObject = field(default_factory=dict)

    @property
    def parameters(self) -> JsonObject:
        """Providers refuse a schema that leaves these two out, which MCP servers often do."""
        return {"type": "object", "properties": {}, **self.input_schema}


class Action(Struct, frozen=True, rename="camel", omit_defaults=True):
    """A model's request for a tool. One with an `error` must not be carried out."""

    tool: str
    arguments: Json = None
    id: str = ""
    error: str | None = None
    # Signed reasoning, which a provider wants back untouched along with the tool's result.
    provider_data: JsonObject = field(default_factory=dict)

    @property
    def valid_arguments(self) -> JsonObject:
        """What to show the provider again. It would refuse the request over broken arguments."""
        return self.arguments if isinstance(self.arguments, dict) else {}


class Turn(Struct, frozen=True, rename="camel", omit_defaults=True):
    """One message of a conversation."""

    role: Literal["user", "assistant", "tool"]
    content: Json = None
    actions: list[Action] | None = None
    tool_call_id: str = ""
    tool_name: str = ""
    is_error: bool = False

    @property
    def text(self) -> str:
        return "" if self.content is None else as_text(self.content)


class Chat(Struct, frozen=True, kw_only=True):
    """All that a model is shown, and how it is to answer."""

    system: str = ""
    turns: list[Turn]
    tools: list[Tool] = []
    temperature: float | None = None
    insists_on_temperature: bool = True
    max_tokens: int | None = None
    schema: JsonObject | None = None
    action_tags: bool = False  # Whether `<agent_action>` in the answer's text is a tool call.

    def texts(self) -> Iterator[str]:
        yield self.system
        for turn in self.turns:
            yield turn.text
            yield from (as_text(action.arguments) for action in turn.actions or ())

    @property
    def enforced_schema(self) -> JsonObject | None:
        """A server that holds every token to the schema leaves the model no way to call a tool."""
        return None if self.tools else self.schema


class Answer(Struct, frozen=True, kw_only=True):
    """What a model said. `finish_reason` is in OpenAI's words, whoever the provider is."""

    content: str
    actions: list[Action]
    finish_reason: str
    model: str | None
    input_tokens: int | None
    output_tokens: int | None
    refusal: str | None = None


def read_list(value: Json, shape: type[Shape], option: str) -> list[Shape]:
    """The turns or tools that an option gave."""
    try:
        return msgspec.convert([] if value is None else value, list[shape])  # type: ignore[valid-type]
    except msgspec.ValidationError as error:
        raise BadInput(str(error).replace("`$", f"`{option}") + f" (option {option})") from None


def wire_name(name: str) -> str:
    """A name that every provider accepts. MCP also allows dots, slashes and longer names."""
    safe = _UNSAFE_IN_A_NAME.sub("_", name)
    if safe == name and 0 < len(name) <= _LONGEST_NAME:
        return name
    return f"{safe[: _LONGEST_NAME - 9]}_{digest(name)[:8]}"


def json_within(text: str, brackets: str = "{}") -> Json:
    """The JSON that the text is, or that it wraps in prose or a code fence. Raises `ValueError`."""
    with suppress(ValueError):
        return read_json(text)
    try:
        return read_json(text[text.index(brackets[0]) : text.rindex(brackets[1]) + 1])
    except ValueError:
        raise ValueError("it holds no valid JSON") from None
