"""Asking a model: the one way that every node does it.

A question is a step, and each try at it is a step within that one. The outer step holds the waits
and the verdict, so a replay passes over them. The inner one is the request alone, so no request
starts during a pause or a shutdown, and its cost is stored together with its outcome.
"""

import random
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

import attrs
import trio
from cachetools import LRUCache

from yukta.model import CallFailed, Json, JsonObject, as_text, encode_json
from yukta.plugin import Context, option
from yukta.settings import Settings

from ..http import Call, Reply, fetch
from ._answers import tidied
from ._budget import Amounts, Budget
from ._chat import Answer, Chat
from ._guards import check_answer, check_prompt
from ._providers import Provider, failure_of

_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 30.0
_LONGEST_RETRY_AFTER = 300.0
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
        return await context.step("model", partial(self._persist, chat, read), "none")

    async def _persist(self, chat: Chat, read: Reader, context: Context) -> Json:
        check_prompt(list(chat.texts()), context.settings)
        traffic = await context.shared(_open_traffic)
        # No token is shorter than a byte.
        most_read = len(encode_json([chat.system, chat.turns, chat.tools])) + _TEMPLATE_TOKENS
        share = self._amounts(most_read, chat.max_tokens or _LONGEST_ANSWER)
        retried = 0
        while True:
            try:
                async with self.budget.reserve(context, share):
                    await traffic.keep_pace(self, context)
                    request = partial(self._try, chat, read, traffic)
                    return await context.step("try", request, "repeatable")
            except CallFailed as error:
                if retried >= self.retries or not error.retryable:
                    raise
                delay = _delay(error, retried)
                context.log(f"{error}. Asking again in {delay:.3g} s", "WARN")
            await context.sleep(delay, f"back-off/{context.attempt}")
            retried += 1

    async def _try(self, chat: Chat, read: Reader, traffic: "_Traffic", context: Context) -> Json:
        began = trio.current_time()
        reply = await self._send(chat, traffic, context)
        try:
            answer = tidied(self.provider.read(reply.text), chat, context.call_key)
        except ValueError as error:
            dialect = self.provider.name
            raise CallFailed(f"{reply.failure()} (not {dialect}'s form: {error})") from None
        facts = self._account(chat, answer, context)
        check_answer(answer, context.settings)
        latency = round((trio.current_time() - began) * 1000)
        return read(answer, facts | {"latencyMs": latency, "model": answer.model or self.name})

    async def _send(self, chat: Chat, traffic: "_Traffic", context: Context) -> Reply:
        """Servers differ in the fields they take, so go by what this one objects to."""
        provider, place = self.provider, (self.url, self.name)
        objections = traffic.objections.get(place, frozenset())
        while True:
            body = provider.body(self.name, chat, objections)
            reply = await post(context, self.url, provider.headers(self.key), body, self.timeout)
            if reply.is_success:
                # An objection to one schema says nothing of the next.
                traffic.objections[place] = objections - {"response_format"}
                return reply
            objection = provider.objection(reply, body)
            if objection is None or objection in objections:
                raise failure_of(reply)
            objections |= {objection}
            if provider.body(self.name, chat, objections) == body:
                raise failure_of(reply)
            context.heartbeat()

    def _account(self, chat: Chat, answer: Answer, context: Context) -> JsonObject:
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
    call = Call(
        method="POST",
        url=url,
        headers=headers,
        body=encode_json(body),
        timeout=timeout,
        is_repeatable=True,
    )
    return await fetch(context, call)


class _Traffic:
    """What all the runs of a server know of the providers."""

    def __init__(self) -> None:
        self.objections = LRUCache[tuple[str, str], frozenset[str]](1024)
        self._next_turn: dict[str, float] = {}

    async def keep_pace(self, model: Model, context: Context) -> None:
        name = model.provider.name
        per_minute = getattr(context.settings.llm.rate_limit, name)
        if not per_minute:
            return
        time = trio.current_time()
        turn = max(time, self._next_turn.get(name, time))
        if (wait := turn - time) > model.timeout / 2:
            raise CallFailed(
                f"yukta.llm.rate-limit.{name} would hold the call for {wait:.3g} s, "
                "more than half its timeout",
                retry_after=wait,
            )
        self._next_turn[name] = turn + 60 / per_minute
        with context.waiting():
            await trio.sleep_until(turn)


@asynccontextmanager
async def _open_traffic(_: Settings) -> AsyncIterator[_Traffic]:
    yield _Traffic()


def _delay(error: CallFailed, retried: int) -> float:
    if error.retry_after is not None:
        return min(error.retry_after, _LONGEST_RETRY_AFTER)
    return min(_FIRST_BACKOFF * 2.0**retried * random.uniform(1, 1.25), _LONGEST_BACKOFF)


def _estimate(value: Json) -> int:
    return len(as_text(value)) // _CHARACTERS_PER_TOKEN + 1
