"""An agent's tools: those of MCP servers, and workflows of the session."""

from collections.abc import Sequence
from functools import partial

import attrs
import msgspec

from yukta.model import CallFailed, InDoubt, Json, JsonObject, Status, as_text, quoted, to_builtins
from yukta.plugin import Context, option

from ._budget import BudgetSpent
from ._chat import Action, Tool, Turn
from ._guards import Refused
from ._mcp import CutOff
from ._schema import Schema
from ._tools import ToolServerOptions, ToolUser


@attrs.define(kw_only=True, slots=False)
class AgentServer(ToolServerOptions):
    allowed_tools: list[str] = option(at_least=1, doc="The tools that the model is offered")


@attrs.define(kw_only=True)
class WorkflowTool:
    workflow_id: str = option(doc="A workflow of this session, and the tool's name")
    description: str = option(doc="Tells the model what it is for")
    input_schema: JsonObject = option(
        factory=dict, doc="A JSON Schema for the arguments, which become the start payload"
    )
    require_approval: bool = option(False, doc="Wait for a person's approval before each run")
    timeout_seconds: float = option(300, above=0, doc="Limit for one run, not counting its waits")
    schema: Schema = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.schema = Schema(self.input_schema, "inputSchema")


class Toolbox:
    """Carries out a model's actions, and tells it how each went."""

    def __init__(
        self, user: ToolUser, servers: Sequence[AgentServer], workflows: Sequence[WorkflowTool]
    ) -> None:
        self._user = user
        self._servers = servers
        self._workflows = {workflow.workflow_id: workflow for workflow in workflows}
        self._in_doubt: set[str] = set()

    async def list_tools(self, context: Context) -> list[Tool]:
        """Recorded, so that a replay needs no server and shows the model the same tools."""
        tools = [Tool(name, w.description, w.input_schema) for name, w in self._workflows.items()]
        for server in self._servers:
            listed = await context.step("tools", partial(self._list, server), "repeatable")
            tools += msgspec.convert(listed, list[Tool])
        return tools

    async def use(self, context: Context, action: Action) -> Turn:
        """A failure is recorded as the step's value, or a retry of the agent would try it again."""
        told = await context.step("action", partial(self._execute_and_report, action), "none")
        if told.get("inDoubt"):
            self._in_doubt.add(action.tool)
        return Turn("tool", told["text"], None, action.id, action.tool, told.get("failed", False))

    async def _list(self, server: AgentServer, context: Context) -> Json:
        tools = await server.list_tools(self._user.message, context)
        for name in sorted(set(server.allowed_tools) - {tool.name for tool in tools}):
            context.log(f"The server has no tool {quoted(name)}, which allowedTools names", "WARN")
        return to_builtins(tools)

    async def _execute_and_report(self, action: Action, context: Context) -> JsonObject:
        try:
            return {"text": await self._execute(action, context)}
        except BudgetSpent:
            raise
        except (CallFailed, CutOff) as error:
            context.log(str(error), "WARN")
            return {
                "text": f"Error: {error}",
                "failed": True,
                "inDoubt": isinstance(error, InDoubt),
            }

    async def _execute(self, action: Action, context: Context) -> str:
        tool = action.tool
        if action.error:
            raise Refused(action.error)
        if tool in self._in_doubt:
            raise Refused(f"{quoted(tool)} is not called again, as its last call may have worked")
        if workflow := self._workflows.get(tool):
            return await self._run(workflow, action.arguments, context)
        for server in self._servers:
            if server.allows(tool):
                result = await self._user.call(context, server, tool, action.arguments)
                return _as_prose(result)
        raise Refused(f"There is no tool {quoted(tool)}")

    async def _run(self, workflow: WorkflowTool, arguments: JsonObject, context: Context) -> str:
        async def count_call(step: Context) -> None:
            self._user.budget.spend_call(step)

        name = workflow.workflow_id
        if violations := workflow.schema.violations(arguments):
            raise Refused(f"The arguments do not fit the tool's schema: {violations}")
        if workflow.require_approval:
            await self._user.get_approval(context, name, arguments)
        await context.step("budget", count_call, "none")
        try:
            child = await context.run_child(name, arguments, workflow.timeout_seconds)
        except TimeoutError as error:
            raise CutOff(f"{error}. It may have had some of its effects") from error
        if child.status is not Status.SUCCESS:
            # Asking again with the same arguments continues that run.
            why = f"{quoted(name)} ended {child.status}: {child.error or 'no error'}"
            raise (
                CutOff(f"{why}. It may have had its effect") if child.in_doubt else CallFailed(why)
            )
        if child.report.get("outcome", "SUCCESS") != "SUCCESS":
            outcome, reason = child.report["outcome"], child.report.get("reason") or "no reason"
            raise CallFailed(f"{quoted(name)} ended with the outcome {outcome}: {reason}")
        told = as_text(child.results[0] if len(child.results) == 1 else child.results)
        if child.failed_messages:
            return f"{told}\nWarning: {child.failed_messages} of the workflow's messages failed"
        return told


def _as_prose(result: JsonObject) -> str:
    """All of a result that a model can read. Images and other binary parts are only named."""
    inner = [(part["type"], part.get("resource", part)) for part in result["content"]]
    parts = [part.get("text", f"[{part.get('uri', kind)}]") for kind, part in inner]
    if not result["text"] and result["structured"] is not None:
        parts.append(as_text(result["structured"]))
    return "\n".join(filter(None, parts))
