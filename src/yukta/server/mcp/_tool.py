"""A tool is a function. Its annotations are its schemas, and an operation's rule is its rule."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, Literal, TypeAlias, get_type_hints

import attrs
import msgspec
from msgspec import Meta

from yukta import service
from yukta.model import Invalid, Json, JsonObject, NotFound, Problem, Refusal, did_you_mean
from yukta.service import (
    REQUIRED,
    Caller,
    Invocation,
    Operation,
    Reach,
    parameters_of,
    read_arguments,
)

from .._envelope import report_fault

Function: TypeAlias = Callable[..., Awaitable[Any]]
Impact: TypeAlias = Literal["reads", "adds", "destroys"]

SessionId = Annotated[str, Meta(description="The session, as in list_sessions")]
WorkflowId = Annotated[str, Meta(description="A workflow of that session")]
ExecutionId = Annotated[str, Meta(description="A run of that session")]
NodeId = Annotated[str, Meta(description="A node of the run's workflow")]
AfterCursor = Annotated[int, Meta(ge=0, le=2**53, description="An earlier answer's nextCursor")]
Cursor = Annotated[str, Meta(description="An earlier answer's nextCursor")]
Limit = Annotated[int, Meta(ge=1, description="The most items to return")]

_NEXT_STEPS = {
    "Session not found": "Use list_sessions to see available sessions.",
    "Execution not found": "Use get_workflow_history to list executions.",
    "Version not found": "Use list_workflow_versions to list versions.",
    "Node not found": "Use get_workflow_status to list the run's nodes.",
}


@attrs.frozen
class Tool:
    """`rule` is the operation at its heart. With `runs_nodes` it can reach the outside world."""

    function: Function
    rule: Operation[..., Any]
    impact: Impact
    runs_nodes: bool
    _parameters: dict[str, service.Parameter]

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    def input_schema(self) -> JsonObject:
        parameters = self._parameters
        return {
            "type": "object",
            "properties": {key: _argument_schema(each) for key, each in parameters.items()},
            "required": [key for key, each in parameters.items() if each.default is REQUIRED],
            "additionalProperties": False,
        }

    def output_schema(self) -> JsonObject:
        return _schema(get_type_hints(self.function)["return"])

    async def run(self, call: Invocation, given: Mapping[str, Json]) -> Any:
        known = self._parameters
        if unknown := [key for key in given if key not in known]:
            problems = [
                Problem(key, f"unknown argument{did_you_mean(key, known)}") for key in unknown
            ]
            raise Invalid(f"{self.name} takes: {', '.join(known) or 'no arguments'}", problems)
        arguments = read_arguments(known, given)
        try:
            return await self.function(call, **arguments)
        except NotFound:
            if "session_id" in arguments:  # If the session is what is missing, say so.
                await service.get_session(call, session_id=arguments["session_id"])
            raise


def tool(
    rule: Operation[..., Any],
    impact: Impact = "reads",
    *,
    runs_nodes: bool = False,
    also_takes: Mapping[str, service.Parameter] = {},
) -> Callable[[Function], Tool]:
    """Declare `async function(call, *, ...)`. Its docstring is what an agent reads.

    `also_takes` has the parameters that its signature cannot spell out.
    """
    return lambda function: Tool(
        function, rule, impact, runs_nodes, {**parameters_of(function), **also_takes}
    )


def admit(rule: Operation[..., Any], caller: Caller, session_id: object) -> None:
    """A key that is limited to some sessions must name one, except to read the catalogue."""
    rule.admit(caller, None if rule.reach is Reach.CATALOGUE else session_id or "(none given)")


def explained(error: Exception) -> str:
    """A refusal, with the tool to use next where there is one. A fault's cause is only logged."""
    if not isinstance(error, Refusal):
        return report_fault(error, "/mcp")
    step = _NEXT_STEPS.get(str(error).partition(":")[0])
    return f"{error}. {step}" if step else str(error)


def _argument_schema(parameter: service.Parameter) -> JsonObject:
    schema = _schema(parameter.annotation)
    if parameter.default is None:  # Agents do best with one plain type, and may leave it out.
        return dict(schema.get("anyOf", [schema])[0])
    return schema if parameter.default is REQUIRED else {**schema, "default": parameter.default}


def _schema(annotation: Any) -> JsonObject:
    """Without references, which many clients do not follow."""
    [schema], components = msgspec.json.schema_components([annotation], ref_template="{name}")

    def inlined(value: Json) -> Json:
        if isinstance(value, list):
            return [inlined(item) for item in value]
        if not isinstance(value, dict):
            return value
        merged = {**components.get(value.get("$ref", ""), {}), **value}
        if "enum" in merged:
            merged["type"] = "string"
        return {key: inlined(item) for key, item in merged.items() if key not in ("$ref", "title")}

    return dict(inlined(schema))
