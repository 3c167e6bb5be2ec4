"""What the decision nodes share: their backend, and how questions are put to it."""

from functools import partial
from typing import Literal

import attrs

from yukta.expressions import Expression
from yukta.model import DEFAULT_PORT, CallFailed, Json, JsonObject, Message, as_text
from yukta.plugin import Context, OptionError, Output, option

from ._answers import require_whole
from ._chat import Answer, json_within
from ._credentials import bearer, credential
from ._guards import check_prompt
from ._model import post
from ._options import ModelOptions
from ._providers import OLLAMA, ProviderName, failure_of, provider_named
from ._questions import Question, Questions, as_chat, as_systemone, verdicts


@attrs.define(kw_only=True, slots=False)
class Judge(ModelOptions):
    backend: Literal["SYSTEMONE", "LLM"] | None = option(
        None, doc="By default `LLM`, a chat model, if `provider` is set, and else `SYSTEMONE`"
    )
    provider: ProviderName | None = option(None, doc="The chat model's provider")
    state: Expression | None = option(None, doc="What the model is shown; by default, the payload")
    into: str = option("answers", doc="The metadata key for the verdict")

    def __attrs_post_init__(self) -> None:
        self.check_address()
        if self.backend == "LLM" and self.provider is None:
            raise OptionError("provider", "is required by the LLM backend")

    def idle_timeout(self) -> float:
        return self.timeout + 5

    def state_of(self, message: Message, context: Context) -> str:
        value = self.state.evaluate(message, context) if self.state else message.payload
        return as_text(value)

    def output(self, verdict: JsonObject, port: str = DEFAULT_PORT) -> Output:
        return Output(port=port, metadata={self.into: verdict})

    async def ask_one(
        self, question: Question, message: Message, context: Context, state: str | None = None
    ) -> Json:
        return (await self.ask({"answer": question}, message, context, state))["answer"]

    async def ask(
        self, questions: Questions, message: Message, context: Context, state: str | None = None
    ) -> Json:
        """A verdict for each question, from one call."""
        state = self.state_of(message, context) if state is None else state
        if self.provider is None or self.backend == "SYSTEMONE":
            request = partial(self._ask_systemone, questions, state, message)
            return await context.step("systemone", request, "repeatable")
        model = self.reach(provider_named(self.provider), message, context)
        return await model.ask(context, as_chat(state, questions), partial(_read, questions))

    async def _ask_systemone(
        self, questions: Questions, state: str, message: Message, context: Context
    ) -> JsonObject:
        body = as_systemone(self.model.fill_text(message, context), state, questions)
        check_prompt([state, as_text(body["questions"])], context.settings)
        url = self.address(OLLAMA.default_base_url, "/v1/systemone", message, context)
        headers = bearer(credential(self.api_key, message, context))
        reply = await post(context, url, headers, body, self.timeout)
        if not reply.is_success:
            raise failure_of(reply)
        return verdicts(_object_in(reply.text).get("answers"), questions)


def _read(questions: Questions, answer: Answer, _facts: JsonObject) -> JsonObject:
    require_whole(answer)
    return verdicts(_object_in(answer.content), questions)


def _object_in(text: str) -> JsonObject:
    try:
        value = json_within(text)
    except ValueError as error:
        raise CallFailed(f"The model's answer is unusable: {error}") from None
    return value if isinstance(value, dict) else {}
