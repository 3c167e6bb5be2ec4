"""The providers, and what their refusals mean. Nothing here does I/O."""

import re
from collections.abc import Callable, Collection
from typing import Literal, TypeAlias
from urllib.parse import urlsplit

from msgspec import Struct

from yukta.model import BadInput, CallFailed, JsonObject, quoted

from ..http import Reply, seconds_to_wait
from . import _anthropic, _ollama, _openai
from ._chat import Answer, Chat
from ._credentials import bearer

ProviderName: TypeAlias = Literal["openai", "openai-compatible", "anthropic", "ollama"]

_UNWELCOME = re.compile(
    r"unsupported|not supported|unknown|unrecogni[sz]ed|unexpected|not (?:permitted|allowed)",
    re.IGNORECASE,
)


class Provider(Struct, frozen=True):
    """One dialect: where it is spoken, and how to write a request and read the reply."""

    name: str
    default_base_url: str
    path: str
    headers: Callable[[str], dict[str, str]]
    write: Callable[[str, Chat], JsonObject]
    read: Callable[[str], Answer]

    def body(self, model: str, chat: Chat, rejected_fields: Collection[str]) -> JsonObject:
        """The request, without the fields that the server has objected to."""
        body = self.write(model, chat)
        if "max_tokens" in rejected_fields:
            body["max_completion_tokens"] = body["max_tokens"]
        unwanted = set(rejected_fields) - (
            {"temperature"} if chat.insists_on_temperature else set()
        )
        return {key: item for key, item in body.items() if item is not None and key not in unwanted}

    def rejected_field(self, reply: Reply, body: JsonObject) -> str | None:
        """The field that a refusal blames, if a request can do without it."""
        if reply.status not in (400, 422):
            return None
        # A limit that is merely too high must not be renamed: the new name might be ignored.
        wants_new_name = "max_completion_tokens" in reply.text or (
            "max_tokens" in reply.text and _UNWELCOME.search(reply.text)
        )
        if self is OPENAI and "max_tokens" in body and wants_new_name:
            return "max_tokens"
        blamed = (key for key in ("response_format", "temperature") if key in reply.text)
        return next((key for key in blamed if key in body), None)


OPENAI = Provider(
    "openai",
    "https://api.openai.com/v1",
    "/chat/completions",
    bearer,
    _openai.write,
    _openai.read,
)
ANTHROPIC = Provider(
    "anthropic",
    "https://api.anthropic.com",
    "/v1/messages",
    _anthropic.headers,
    _anthropic.write,
    _anthropic.read,
)
OLLAMA = Provider(
    "ollama", "http://localhost:11434", "/api/chat", bearer, _ollama.write, _ollama.read
)
_BY_NAME = {"openai": OPENAI, "openai-compatible": OPENAI, "anthropic": ANTHROPIC, "ollama": OLLAMA}


def provider_named(name: str) -> Provider:
    if provider := _BY_NAME.get(name.strip().lower()):
        return provider
    raise BadInput(f"The provider must be one of {', '.join(_BY_NAME)}, not {quoted(name)}")


def endpoint(base_url: str, path: str) -> str:
    """The path under a base URL, which may already end in the path or in its first segment."""
    try:
        url = urlsplit(base_url)
    except ValueError as error:
        raise BadInput(f"The baseUrl is malformed: {error}") from error
    base = url.path.rstrip("/").removesuffix(path).removesuffix(path.rpartition("/")[0])
    return url._replace(path=base + path).geturl()


def failure_of(reply: Reply) -> CallFailed:
    """The error for a status outside 2xx. A bad key or an empty account is not retried."""
    error = reply.failure()
    advice = reply.headers.get("x-should-retry")
    error.retryable = advice == "true" or (
        error.retryable and advice != "false" and "insufficient_quota" not in reply.text
    )
    if (milliseconds := seconds_to_wait(reply.headers.get("retry-after-ms", ""))) is not None:
        error.retry_after = milliseconds / 1000
    return error
