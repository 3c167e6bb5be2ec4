"""Using a tool: the guards, the approval and the call, in that order and each recorded."""

from functools import partial

import attrs
import trio

from yukta.model import CallFailed, Json, JsonObject, Message, as_text, quoted
from yukta.plugin import Context, OptionError, Question, option

from ._budget import ToolBudget
from ._guards import Refused, check_tool_call
from ._mcp_options import ServerOptions

_EVERY_TOOL = "*"


class ToolFailed(CallFailed):
    """The tool ran, and reported an error."""

    def __init__(self, result: JsonObject) -> None:
        super().__init__(f"The tool {quoted(result['tool'])} failed: {result['error']}")
        self.result = result


@attrs.define(kw_only=True, slots=False)
class ToolServerOptions(ServerOptions):
    require_approval: list[str] = option(
        factory=list, doc="Tools that wait for a person's approval, or `*` for all"
    )

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        for name in self.require_approval:  # A misspelt name would let its tool run unasked.
            if name != _EVERY_TOOL and not self.allows(name):
                raise OptionError("requireApproval", f"{quoted(name)} is not in allowedTools")

    def needs_approval(self, tool: str) -> bool:
        return tool in self.require_approval or _EVERY_TOOL in self.require_approval


@attrs.define(kw_only=True, slots=False)
class Approvals:
    approval_signal: str = option("approve", doc="The signal that approves or rejects a call")
    approval_timeout_seconds: float = option(
        3600, above=0, doc="A call that gets no answer in this time is refused"
    )

    def question(self) -> Question:
        return Question(self.approval_signal)


@attrs.frozen
class ToolUser:
    """A node that uses tools for one message."""

    message: Message
    approvals: Approvals
    budget: ToolBudget

    async def call(
        self, context: Context, server: ToolServerOptions, tool: str, arguments: JsonObject
    ) -> JsonObject:
        """`tool`, `text`, `content` and so on. Raises `CallFailed`, `InDoubt` or `Fatal`."""
        if not server.allows(tool):
            raise Refused(f"The tool {quoted(tool)} is not in allowedTools")
        check_tool_call(tool, arguments, context.settings)
        if server.needs_approval(tool):
            await self.get_approval(context, tool, arguments)
        target = server.target(tool, self.message, context)
        call = partial(self._call, server, tool, arguments)
        return _as_tool_result(tool, await context.step("call", call, "once", target))

    async def get_approval(self, context: Context, tool: str, arguments: JsonObject) -> None:
        """A step, so that a retry keeps a yes, and asks again after anything else."""
        await context.step("approval", partial(self._ask, tool, arguments), "none")

    async def _ask(self, tool: str, arguments: JsonObject, context: Context) -> None:
        async def check_budget(step: Context) -> None:
            self.budget.check(step)

        await context.step("budget", check_budget, "none")  # Ask no one if the budget is spent.
        seconds = self.approvals.approval_timeout_seconds
        signal = await context.wait_for_signal(
            self.approvals.question(),
            seconds,
            {"tool": tool, "arguments": arguments},
            name=f"signal/{context.attempt}",
        )
        if signal is None:
            raise Refused(f"The call of {quoted(tool)} was not approved within {seconds:g} s")
        if signal.decision != "approve":
            because = "" if signal.data in (None, {}) else f": {as_text(signal.data)}"
            raise Refused(f"The call of {quoted(tool)} was rejected{because}")

    async def _call(
        self, server: ServerOptions, tool: str, arguments: JsonObject, context: Context
    ) -> JsonObject:
        self.budget.spend_call(context)
        began = trio.current_time()
        reply = await server.call_tool(tool, arguments, self.message, context)
        content, structured = reply.get("content", []), reply.get("structuredContent")
        text = "\n".join(part["text"] for part in content if "text" in part)
        error = (text or "it gave no reason") if reply.get("isError") else None
        result = tool_result(tool, error) | {
            "text": text,
            "content": content,
            "structured": structured,
            "latencyMs": round((trio.current_time() - began) * 1000),
        }
        if not result["success"]:
            raise ToolFailed(result)
        return result


def _as_tool_result(tool: str, value: Json) -> JsonObject:
    """A call in doubt that was settled as done has whatever result the person gave, or none."""
    empty = tool_result(tool, None)
    if isinstance(value, dict) and value.keys() == empty.keys():
        return value
    text = "The call was made" if value is None else as_text(value)
    structured = value if isinstance(value, dict) else None
    return empty | {
        "text": text,
        "content": [{"type": "text", "text": text}],
        "structured": structured,
    }


def tool_result(tool: str, error: str | None) -> JsonObject:
    """A result with nothing in it but how the call ended."""
    nothing: JsonObject = {"text": "", "content": [], "structured": None}
    return {"success": error is None, "tool": tool, **nothing, "error": error, "latencyMs": 0}
