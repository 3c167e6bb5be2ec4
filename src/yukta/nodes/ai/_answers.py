"""Making sense of what a model wrote, whichever provider carried it."""

from collections.abc import Iterator

from msgspec import structs

from yukta.model import CallFailed, Json, digest, quoted, read_json

from ._chat import Action, Answer, Chat, json_within, wire_name
from ._guards import Refused

_OPENING, _CLOSING = "<agent_action>", "</agent_action>"
# How OpenRouter, vLLM, DeepSeek and Anthropic say that they gave up halfway, with status 200.
_INTERRUPTIONS = ("error", "abort", "insufficient_system_resource", "pause_turn")
_MOST_TOKENS = 10**12


def normalize_answer(answer: Answer, chat: Chat, seed: str) -> Answer:
    """With every action found and given an id, its tool's own name, and arguments or an error."""
    content, written = _take_blocks(answer.content) if chat.action_tags else (answer.content, [])
    names = {wire_name(tool.name): tool.name for tool in chat.tools}
    actions = [
        structs.replace(
            _with_arguments(action),
            tool=names.get(action.tool, action.tool),
            id=action.id or digest(f"{seed}/{place}")[:9],  # Mistral takes no other length.
        )
        for place, action in enumerate([*answer.actions, *written])
    ]
    reason = answer.finish_reason
    if actions and reason == "length":  # What is left of its arguments may well parse.
        actions[-1] = structs.replace(actions[-1], error="The call was cut off at the token limit")
    elif actions and reason == "stop":
        reason = "tool_calls"
    return structs.replace(
        answer,
        content=content,
        actions=actions,
        finish_reason=reason,
        input_tokens=_valid_count(answer.input_tokens),
        output_tokens=_valid_count(answer.output_tokens),
    )


def require_whole(answer: Answer) -> None:
    """Fail on an answer that was refused, cut off or empty."""
    if answer.refusal or answer.finish_reason == "content_filter":
        raise Refused(f"The model refused to answer: {answer.refusal or 'content filter'}")
    if answer.finish_reason == "length":
        raise Refused(
            "The model's answer was cut off at its token limit; raise maxTokens or ask for less"
        )
    if answer.finish_reason in _INTERRUPTIONS:
        raise CallFailed(f"The model's answer was cut off (finish reason {answer.finish_reason})")
    if not (answer.content.strip() or answer.actions):
        raise CallFailed(f"The model's answer is empty (finish reason {answer.finish_reason})")


def _valid_count(tokens: int | None) -> int | None:
    """A count that cannot be true is as good as none. A negative one would refill the budget."""
    return tokens if tokens is not None and 0 <= tokens <= _MOST_TOKENS else None


def _with_arguments(action: Action) -> Action:
    arguments = action.arguments
    if action.error:
        return action
    if isinstance(arguments, str):
        try:
            arguments = read_json(arguments.strip() or "null")
        except ValueError as error:
            return structs.replace(action, error=f"The arguments are not valid JSON: {error}")
    if arguments in (None, [], ""):
        arguments = {}
    if isinstance(arguments, dict):
        return structs.replace(action, arguments=arguments)
    return structs.replace(
        action, error=f"The arguments must be an object, not {quoted(arguments)}"
    )


def _take_blocks(text: str) -> tuple[str, list[Action]]:
    """The text without its `<agent_action>` blocks, and the actions in them."""
    first, *rest = text.split(_OPENING)
    prose, actions = [first], list[Action]()
    for piece in rest:
        block, closing, after = piece.partition(_CLOSING)
        prose.append(after if closing else _OPENING + piece)
        actions += _actions_in(block) if closing else ()
    return "".join(prose).strip() if actions else text, actions


def _actions_in(block: str) -> Iterator[Action]:
    try:
        written: Json = json_within(block)
    except ValueError:
        written = None
    for item in written if isinstance(written, list) else [written]:
        tool = item.get("tool", item.get("name")) if isinstance(item, dict) else None
        if isinstance(tool, str):
            yield Action(tool, item.get("arguments", item.get("args")))
        else:
            yield Action("", block, error='An action is JSON: {"tool": ..., "arguments": {...}}')
