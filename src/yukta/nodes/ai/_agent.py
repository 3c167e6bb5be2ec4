"""AGENT: a model and its tools in a loop.

The loop keeps no state of its own. After a crash it runs again from the top, and every turn and
tool call that was recorded gives its old answer.
"""

from collections import Counter
from functools import partial

import attrs
import msgspec

from yukta.model import JsonObject, Message, quoted, to_builtins
from yukta.plugin import Context, OptionError, Output, option, processor

from ._answers import require_whole
from ._chat import Action, Answer, Turn
from ._guards import Refused
from ._llm_call import ChatOptions
from ._options import IN_FLIGHT
from ._toolbox import AgentServer, Toolbox, WorkflowTool
from ._tools import Approvals, ToolUser


@attrs.define(kw_only=True, slots=False)
class AgentOptions(ChatOptions, Approvals):
    servers: list[AgentServer] = option(factory=list, doc="MCP servers whose tools it may use")
    workflows: list[WorkflowTool] = option(factory=list, doc="Workflows that it may run as tools")
    max_turns: int = option(10, above=0, doc="Model calls within which it must answer")

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        names = Counter(name for server in self.servers for name in set(server.allowed_tools))
        names.update(workflow.workflow_id for workflow in self.workflows)
        if not names:
            raise OptionError("servers", "is required, unless workflows is given")
        for name, times in names.items():
            if times > 1:
                key = "servers" if self.servers else "workflows"
                raise OptionError(key, f"{quoted(name)} names more than one tool")

    def idle_timeout(self) -> float:
        return max([super().idle_timeout(), *(server.idle_timeout() for server in self.servers)])

    def has_approvals(self) -> bool:
        sources: list[AgentServer | WorkflowTool] = [*self.servers, *self.workflows]
        return any(source.require_approval for source in sources)


@processor(
    "AGENT",
    options=AgentOptions,
    effect="none",
    concurrency=IN_FLIGHT,
    ordered=lambda options: not options.has_approvals(),
    question=lambda options: options.question() if options.has_approvals() else None,
    ports=AgentOptions.ports,
    idle_timeout=AgentOptions.idle_timeout,
    careful=True,
)
async def agent(message: Message, options: AgentOptions, context: Context) -> Output:
    """Lets a model use tools until it answers, and emits `content`, `messages`, `usage`, `turns`.

    Each turn and each tool call is recorded, so a crash repeats none that had finished.
    """
    return await options.routed(_converse(message, options, context))


async def _converse(message: Message, options: AgentOptions, context: Context) -> JsonObject:
    # Having made its last allowed tool call, the model may still say what it found.
    model = options.model_for(message, context, attrs.evolve(options.budget, max_calls=None))
    toolbox = Toolbox(
        ToolUser(message, options, options.budget), options.servers, options.workflows
    )
    chat = options.chat(message, context, await toolbox.list_tools(context))
    replies: list[JsonObject] = []
    while True:
        replies.append(reply := await model.ask(context, chat, partial(_reply, options)))
        actions = msgspec.convert(reply["actions"], list[Action])
        chat.turns.append(Turn("assistant", reply["content"], actions or None))
        if not actions:
            return _summary(replies, chat.turns)
        if len(replies) == options.max_turns:
            raise Refused(f"The model still wants tools after maxTurns ({options.max_turns})")
        for action in actions:
            chat.turns.append(await toolbox.use(context, action))


def _reply(options: AgentOptions, answer: Answer, facts: JsonObject) -> JsonObject:
    # A tool call that was cut off is reported to the model, like any other broken one.
    if not (answer.actions and answer.finish_reason == "length"):
        require_whole(answer)
    return options.said(answer) | facts


def _summary(replies: list[JsonObject], turns: list[Turn]) -> JsonObject:
    last, usages = replies[-1], [reply["usage"] for reply in replies]
    usage = {key: sum(each[key] for each in usages) for key in ("inputTokens", "outputTokens")}
    summary: JsonObject = {key: last[key] for key in ("content", "json") if key in last}
    summary |= {"messages": to_builtins(turns), "usage": usage, "turns": len(replies)}
    if any("estimated" in each for each in usages):
        usage["estimated"] = True
    if "cost" in last:
        summary["cost"] = sum(reply["cost"] for reply in replies)
    return summary
