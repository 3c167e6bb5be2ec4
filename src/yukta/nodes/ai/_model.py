"""Asking a model: the one way that every node does it.

A question is a step, and each try at it is a step within that one. The outer step holds the waits
and the verdict, so a replay passes over them. The inner one is the request alone, so no request
starts during a pause or a shutdown, and its cost is stored together with its outcome.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

import attrs
import trio
from cachetools import LRUCache

from yukta.model import CallFailed, Json, JsonObject, as_text, encode_json
from yukta.plugin import Context, backoff_delay, open_rate_limiter, option
from yukta.settings import Settings

from ..http import HttpCall, Reply, fetch
from ._answers import normalize_answer
from ._budget import Amounts, Budget
from ._chat import Answer, Chat
from ._guards import check_answer, check_prompt
from ._providers import Provider, failure_of

_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 30.0
_JITTER = (1, 1.25)
_LONGEST_ANSWER = 128_000  # Tokens, where `maxTokens` does not say.
_TEMPLATE_TOKENS = 1000  # What a provider may add to a prompt.
_CHARACTERS_PER_TOKEN = 4

# Turns an answer and its `usage`, `cost`, `model` and `latencyMs` into the step's value, or raises.
Reader = Callable[[Answer, JsonObject], Json]


@attrs.frozen(kw_only=True)
class Prices:
    input: float = option(0, at_least=0, doc="For a million tokens read")
    output: float = option(0, at_least=0, doc="For a million tokens written")


@attrs.frozen(kw_only=True)
class Model:
    """A node's options, filled in for one message."""

    provider: Provider
    name: str
    url: str
    key: str = attrs.field(repr=False)
    timeout: float
    retries: int = 0
    prices: Prices | None = None
    budget: Budget = Budget()

    async def ask(self, context: Context, chat: Chat, read: Reader) -> Json:
        """What `read` makes of the answer. Raises `CallFailed`, or `Fatal` for a hard stop."""
        return await context.step("model", partial(self._ask_with_retries, chat, read), "none")

    async def _ask_with_retries(self, chat: Chat, read: Reader, context: Context) -> Json:
        check_prompt(list(chat.texts()), context.settings)
        state = await context.shared(_open_provider_state)
        # No token is shorter than a byte.
        most_read = len(encode_json([chat.system, chat.turns, chat.tools])) + _TEMPLATE_TOKENS
        share = self._amounts(most_read, chat.max_tokens or _LONGEST_ANSWER)
        retried = 0
        while True:
            try:
                async with self.budget.reserve(context, share):
                    await _wait_for_rate_limit(self, context)
                    request = partial(self._try, chat, read, state)
                    return await context.step("try", request, "repeatable")
            except CallFailed as error:
                if retried >= self.retries or not error.retryable:
                    raise
                delay = backoff_delay(
                    error,
                    retried + 1,
                    first=_FIRST_BACKOFF,
                    longest=_LONGEST_BACKOFF,
                    jitter=_JITTER,
                )
                context.log(f"{error}. Asking again in {delay:.3g} s", "WARN")
            await context.sleep(delay, f"back-off/{context.attempt}")
            retried += 1

    async def _try(
        self, chat: Chat, read: Reader, state: "_ProviderState", context: Context
    ) -> Json:
        began = trio.current_time()
        reply = await self._send(chat, state, context)
        try:
            answer = normalize_answer(self.provider.read(reply.text), chat, context.call_key)
        except ValueError as error:
            dialect = self.provider.name
            raise CallFailed(f"{reply.failure()} (not {dialect}'s form: {error})") from None
        facts = self._record_usage(chat, answer, context)
        check_answer(answer, context.settings)
        latency = round((trio.current_time() - began) * 1000)
        return read(answer, facts | {"latencyMs": latency, "model": answer.model or self.name})

    async def _send(self, chat: Chat, state: "_ProviderState", context: Context) -> Reply:
        """Servers differ in the fields they take, so resend without any that this one rejects."""
        provider, place = self.provider, (self.url, self.name)
        rejected_fields = state.rejected_fields.get(place, frozenset())
        while True:
            body = provider.body(self.name, chat, rejected_fields)
            reply = await post(context, self.url, provider.headers(self.key), body, self.timeout)
            if reply.is_success:
                # A server that rejects one schema may still accept the next.
                state.rejected_fields[place] = rejected_fields - {"response_format"}
                return reply
            rejected_field = provider.rejected_field(reply, body)
            if rejected_field is None or rejected_field in rejected_fields:
                raise failure_of(reply)
            rejected_fields |= {rejected_field}
            if provider.body(self.name, chat, rejected_fields) == body:
                raise failure_of(reply)
            context.heartbeat()

    def _record_usage(self, chat: Chat, answer: Answer, context: Context) -> JsonObject:
        """Charge for an answer, usable or not. A server that reports no usage is not free."""
        read, written = answer.input_tokens, answer.output_tokens
        usage: JsonObject = {} if None not in (read, written) else {"estimated": True}
        if read is None:
            read = _estimate([chat.system, chat.turns, chat.tools])
        if written is None:
            written = _estimate([answer.content, answer.actions])
        elif chat.max_tokens and written > chat.max_tokens:
            context.log(f"The server ignored maxTokens, and wrote {written} tokens", "WARN")
        amounts, provider = self._amounts(read, written), self.provider.name
        self.budget.spend(context, **amounts)
        context.count("llm.tokens", read, provider=provider, direction="input")
        context.count("llm.tokens", written, provider=provider, direction="output")
        facts: JsonObject = {"usage": {"inputTokens": read, "outputTokens": written, **usage}}
        if self.prices:
            context.count("llm.cost", amounts["cost"], provider=provider)
            facts["cost"] = amounts["cost"]
        return facts

    def _amounts(self, read: int, written: int) -> Amounts:
        prices = self.prices or Prices()
        cost = (read * prices.input + written * prices.output) / 1e6
        return {"tokens": read + written, "cost": cost}


async def post(
    context: Context, url: str, headers: dict[str, str], body: JsonObject, timeout: float
) -> Reply:
    headers = headers | {"content-type": "application/json"}
    call = HttpCall(
        method="POST",
        url=url,
        headers=headers,
        body=encode_json(body),
        timeout=timeout,
        is_repeatable=True,
    )
    return await fetch(context, call)


class _ProviderState:
    """What all the runs of a server share about the providers."""

    def __init__(self) -> None:
        # By URL and model, the request fields that the server has rejected.
        self.rejected_fields = LRUCache[tuple[str, str], frozenset[str]](1024)


async def _wait_for_rate_limit(model: Model, context: Context) -> None:
    name = model.provider.name
    per_minute = getattr(context.settings.llm.rate_limit, name)
    if not per_minute:
        return
    limiter = await context.shared(open_rate_limiter)
    if (wait := limiter.expected_wait(name, per_minute / 60)) > model.timeout / 2:
        raise CallFailed(
            f"yukta.llm.rate-limit.{name} would hold the call for {wait:.3g} s, "
            "more than half its timeout",
            retry_after=wait,
        )
    with context.waiting():
        async with limiter.turn(name, per_minute / 60):
            pass


@asynccontextmanager
async def _open_provider_state(_: Settings) -> AsyncIterator[_ProviderState]:
    yield _ProviderState()


def _estimate(value: Json) -> int:
    return len(as_text(value)) // _CHARACTERS_PER_TOKEN + 1
