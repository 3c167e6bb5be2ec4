"""SESSION_MEMORY."""

from typing import Literal

import attrs

from yukta.expressions import Text
from yukta.model import BadInput, Json, JsonObject, Message
from yukta.plugin import KEEP, Context, Entry, OptionError, Output, option, processor

from .._common import as_object
from ._options import IN_FLIGHT

_LOADED_ID = Text("${metadata.sessionId}")
_CONTENT = Text("${payload.content}")


@attrs.frozen(kw_only=True)
class MemoryOptions:
    mode: Literal["load", "append"] = option(
        doc="`load` adds `history` and records the user's turn; `append` records the reply"
    )
    session_id: Text | None = option(
        None, doc="The conversation. For `append` it is by default the one that was loaded"
    )
    message: Text | None = option(None, doc="For `load`: the user's turn")
    assistant: Text | None = option(
        None, doc="For `append`: the reply; by default, the payload's `content`"
    )
    max_turns: int = option(20, above=0, doc="Messages kept, the user's and the model's together")
    scope: Literal["session", "server"] = option(
        "session", doc="`server` shares conversations among all sessions"
    )

    def __attrs_post_init__(self) -> None:
        for key, value in (("sessionId", self.session_id), ("message", self.message)):
            if self.mode == "load" and value is None:
                raise OptionError(key, "is required in load mode")


@processor(
    "SESSION_MEMORY", options=MemoryOptions, effect="none", concurrency=IN_FLIGHT, careful=True
)
async def session_memory(message: Message, options: MemoryOptions, context: Context) -> Output:
    """Keeps a conversation's turns: one node loads them before the model, one appends after it."""
    conversation = (options.session_id or _LOADED_ID).fill_text(message, context)
    if not conversation.strip():
        raise BadInput("The sessionId is empty, and everyone without one would share a history")
    entry = Entry(
        "conversations",
        conversation,
        shared=options.scope == "server",
        ttl=context.settings.session_memory.ttl or None,
    )
    if options.mode == "load" and options.message:
        turn = {"role": "user", "content": options.message.fill_text(message, context)}
    else:
        reply = (options.assistant or _CONTENT).fill_text(message, context)
        turn = {"role": "assistant", "content": reply}

    kept = -options.max_turns
    stored = await context.update(entry, lambda turns: [*_before(turn, turns), turn][kept:])
    if options.mode == "append":
        return Output(KEEP)
    payload = as_object(message.payload) | {"history": _before(turn, stored)[kept:]}
    return Output(payload, metadata={"sessionId": conversation})


def _before(turn: JsonObject, stored: Json) -> list[JsonObject]:
    """The turns before this one. An equal last question with no answer is a retry, and left out."""
    turns: list[JsonObject] = stored or []
    return turns[:-1] if turn["role"] == "user" and turns[-1:] == [turn] else turns
