"""LLM_CALL, and the options that AGENT shares with it."""

from collections.abc import Awaitable
from functools import partial

import attrs

from yukta.expressions import Expression, Fillable, Text
from yukta.model import BadInput, CallFailed, Json, JsonObject, Message, as_text, to_builtins
from yukta.plugin import KEEP, Context, Fallback, OptionError, Output, option, processor

from .._common import checking
from ._answers import require_whole
from ._budget import Budget
from ._chat import Answer, Chat, Tool, Turn, json_within, read_list
from ._model import Model, Prices
from ._options import IN_FLIGHT, ModelOptions, Routing
from ._providers import ProviderName, provider_named
from ._schema import Schema


@attrs.define(kw_only=True, slots=False)
class ChatOptions(ModelOptions, Routing):
    provider: ProviderName | Text = option(doc="`openai` also serves any compatible server")
    system: Text | None = option(None, doc="The system prompt")
    messages: list[Fillable] | Expression | None = option(
        None, doc="The conversation so far: a list of turns, or an expression that gives one"
    )
    prompt: Text | None = option(None, doc="Added as the last user turn")
    temperature: float | None = option(None, at_least=0, doc="By default, the model's own")
    max_tokens: int | None = option(None, above=0, doc="Longest answer. One that is cut off fails")
    response_schema: JsonObject | None = option(
        None, doc="A JSON Schema that the answer must fit. The value is emitted as `json`"
    )
    action_tags: bool | None = option(
        None,
        doc="Take JSON in `<agent_action>` tags for a tool call, though the model may only be "
        "quoting it. By default, only in an `LLM_CALL` that has no `tools`",
    )
    timeout: float = option(120, above=0, doc="Seconds for each request")
    retries: int = option(0, at_least=0, at_most=100, doc="More tries after a passing failure")
    prices: Prices | None = option(None, doc="For a million tokens; adds `cost` to the result")
    budget: Budget = option(Budget(), doc="Limits on all the model and tool calls of the run")
    schema: Schema | None = attrs.field(init=False, default=None)

    def __attrs_post_init__(self) -> None:
        self.check_address()
        self.check_routing()
        if self.messages is None and self.prompt is None:
            raise OptionError("prompt", "is required, unless messages is given")
        if self.budget.max_cost is not None and self.prices is None:
            raise OptionError("budget.maxCost", "needs prices")
        if isinstance(self.provider, Text) and self.provider.is_constant:
            with checking("provider"):
                provider_named(self.provider.source)
        if isinstance(self.messages, list) and all(turn.is_constant for turn in self.messages):
            with checking("messages"):
                read_list([turn.source for turn in self.messages], Turn, "messages")
        if self.response_schema is not None:
            self.schema = Schema(self.response_schema, "responseSchema")

    def idle_timeout(self) -> float:
        return (self.timeout + 1) * (self.retries + 1) + 5

    def reads_action_tags(self) -> bool:
        return bool(self.action_tags)

    def model_for(self, message: Message, context: Context, budget: Budget) -> Model:
        given = self.provider
        name = given.fill_text(message, context) if isinstance(given, Text) else given
        model = self.reach(provider_named(name), message, context)
        return attrs.evolve(model, retries=self.retries, prices=self.prices, budget=budget)

    def chat(self, message: Message, context: Context, tools: list[Tool]) -> Chat:
        given = self.messages or []
        if isinstance(given, Expression):
            turns = read_list(given.evaluate(message, context), Turn, "messages")
        else:
            turns = read_list([turn.fill(message, context) for turn in given], Turn, "messages")
        if self.prompt is not None:
            turns.append(Turn("user", self.prompt.fill_text(message, context)))
        if not turns:
            raise BadInput("There is nothing to send: messages is empty, and there is no prompt")
        system = [self.system.fill_text(message, context)] if self.system else []
        if self.schema:  # Not every server takes a schema, and some that do hide it from the model.
            schema = as_text(self.schema.source)
            system.append(f"Your final answer is only JSON that fits this schema: {schema}")
        return Chat(
            system="\n\n".join(system),
            turns=turns,
            tools=tools,
            temperature=self.temperature,
            max_tokens=self.max_tokens,
            schema=self.response_schema,
            action_tags=self.reads_action_tags(),
        )

    def said(self, answer: Answer) -> JsonObject:
        """`content` and `actions`, and `json` if this is a final answer under a schema."""
        said = {"content": answer.content, "actions": to_builtins(answer.actions)}
        if self.schema is None or answer.actions:
            return said
        is_list = self.schema.source.get("type") == "array"
        try:
            value = json_within(answer.content, "[]" if is_list else "{}")
            violations = self.schema.violations(value)
        except ValueError as error:
            violations = str(error)
        if violations:
            raise CallFailed(f"The answer does not fit responseSchema: {violations}")
        return said | {"json": value}

    async def routed(self, payload: Awaitable[Json]) -> Output:
        """The result or, under `CONTINUE`, the message as it came with the reason."""
        try:
            return Output(await payload, self.port(True), {"llmSuccess": True})
        except CallFailed as error:
            if self.failure_mode == "ERROR":
                raise
            metadata = {"llmSuccess": False, "llmError": str(error)}
            raise Fallback(Output(KEEP, self.port(False), metadata)) from error


@attrs.define(kw_only=True, slots=False)
class LlmCallOptions(ChatOptions):
    tools: list[JsonObject] | Expression | None = option(
        None,
        doc="`name`, `description` and `inputSchema` of each tool that the model may ask for, or "
        "an expression that gives them. This node runs none",
    )

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if isinstance(self.tools, list):
            with checking("tools"):
                read_list(self.tools, Tool, "tools")

    def reads_action_tags(self) -> bool:
        """With no tools to call, tags are the only way in which a model can ask for an action."""
        return self.tools is None if self.action_tags is None else self.action_tags


@processor(
    "LLM_CALL",
    options=LlmCallOptions,
    effect="none",
    concurrency=IN_FLIGHT,
    ports=LlmCallOptions.ports,
    idle_timeout=LlmCallOptions.idle_timeout,
    careful=True,
)
async def llm_call(message: Message, options: LlmCallOptions, context: Context) -> Output:
    """Asks a chat model, and emits its `content`, the `actions` it wants taken, and its `usage`.

    An answer that is refused, cut off or empty is a failure.
    """
    given = options.tools
    tools = given.evaluate(message, context) if isinstance(given, Expression) else given
    chat = options.chat(message, context, read_list(tools, Tool, "tools"))
    model = options.model_for(message, context, options.budget)
    return await options.routed(model.ask(context, chat, partial(_payload, options)))


def _payload(options: ChatOptions, answer: Answer, facts: JsonObject) -> JsonObject:
    require_whole(answer)
    return {"success": True, **options.said(answer), "finishReason": answer.finish_reason, **facts}
