"""What the operator forbids: the `llm.*` and `mcp-client.*` settings."""

from collections.abc import Iterable, Iterator, Sequence

from yukta.expressions import compile_regex
from yukta.model import CallFailed, Json, JsonObject, as_text, encode_json, quoted
from yukta.settings import Settings

from ._chat import Answer


class Refused(CallFailed):
    """A call that a rule, a person or the model turned down. Trying again would not help."""

    def __init__(self, message: str) -> None:
        super().__init__(message, retryable=False)


def check_prompt(texts: Sequence[str], settings: Settings) -> None:
    length, most = sum(map(len, texts)), settings.llm.max_input_chars
    if most and length > most:
        raise Refused(f"The prompt has {length} characters; yukta.llm.max-input-chars is {most}")
    _deny("The prompt", texts, settings.llm.deny_input_patterns, "llm.deny-input-patterns")


def check_answer(answer: Answer, settings: Settings) -> None:
    said = [answer.content, answer.refusal or "", *(action.arguments for action in answer.actions)]
    _deny("The answer", said, settings.llm.deny_output_patterns, "llm.deny-output-patterns")


def check_tool_call(tool: str, arguments: JsonObject, settings: Settings) -> None:
    rules = settings.mcp_client
    if rules.allowed_tools and tool not in rules.allowed_tools:
        raise Refused(f"The tool {quoted(tool)} is not in yukta.mcp-client.allowed-tools")
    size, most = len(encode_json(arguments)), rules.max_argument_bytes
    if size > most:
        raise Refused(
            f"The arguments take {size} bytes; yukta.mcp-client.max-argument-bytes is {most}"
        )
    patterns = rules.deny_argument_patterns
    _deny("An argument", [arguments], patterns, "mcp-client.deny-argument-patterns")


def _deny(what: str, values: Iterable[Json], patterns: Sequence[str], setting: str) -> None:
    """The error names the pattern by its place, since both it and the match may be secret."""
    texts = [text for value in values for text in _texts_of(value)] if patterns else []
    for place, pattern in enumerate(patterns):
        if any(map(compile_regex(pattern, groups=False).search, texts)):
            raise Refused(f"{what} matches yukta.{setting}[{place}]")


def _texts_of(value: Json) -> Iterator[str]:
    """The value as JSON, and each string in it as it is, so that no escape hides a match."""
    yield as_text(value)
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            pending += [*item, *item.values()]
        elif isinstance(item, list):
            pending += item
        elif isinstance(item, str) and item is not value:
            yield item
