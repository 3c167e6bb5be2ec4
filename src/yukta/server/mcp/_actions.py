"""The actions of control_workflow and control_node, which follow from the classes of commands."""

import re
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta

from yukta import commands
from yukta.model import Invalid, StopMode
from yukta.service import REQUIRED, Parameter, parameters_of

from .._commands import REPAIRS, RUN_COMMANDS, name_of

Immediate = Annotated[bool, Meta(description="For STOP: do not finish the work in hand")]
Count = Annotated[int, Meta(ge=1, description="For STEP: messages to let through")]
Mode = Annotated[StopMode, Meta(description="DRAIN lets work in hand finish")]
Reason = Annotated[str, Meta(description="Why, for a stop or a dismissal")]
Latest = Annotated[bool, Meta(description="For a retry or a restart: use the current definition")]
DryRun = Annotated[
    bool, Meta(description="For a retry, recovery or restart: change nothing, and answer `calls`")
]
Doubts = Annotated[
    commands.Doubts,
    Meta(
        description="For a retry or recovery, what became of the calls in `inDoubt`: repeat (the "
        "default) makes them again, done says that they happened, and fail that they did not. "
        "Or an object from each `callKey` to its outcome and, with done, its `result`. "
        "Send only what the user has confirmed"
    ),
]

# What agents are told about the commands' fields. Any other is offered by its name and type.
_DESCRIBED = {
    "immediate": Parameter.of("immediate", Immediate, False),
    "reason": Parameter.of("reason", Reason | None, None),
    "count": Parameter.of("count", Count, 1),
    "mode": Parameter.of("mode", Mode, StopMode.DRAIN),
    "latest": Parameter.of("latest", Latest, False),
    "doubts": Parameter.of("doubts", Doubts | None, None),
}
_SET_BY_THE_TOOL = ("nodeId", "skip")


class Actions:
    """Some commands, by names such as `STEP_ENABLE`."""

    def __init__(self, kinds: Iterable[type[commands.Command]]) -> None:
        self._kinds = {re.sub("[-/]", "_", name_of(kind)).upper(): kind for kind in kinds}
        self._fields = {action: parameters_of(kind) for action, kind in self._kinds.items()}

    def parameters(self, *other_actions: str) -> dict[str, Parameter]:
        """`action`, `dryRun`, and each field of any of the commands, as an optional argument."""
        names = StrEnum("Action", {name: name for name in (*self._kinds, *other_actions)})  # type: ignore[misc]
        taken = {key: field for fields in self._fields.values() for key, field in fields.items()}
        return {
            "action": Parameter.of("action", names),
            **{key: described for key, described in _DESCRIBED.items() if key in taken},
            **{
                key: field._replace(default=None)
                for key, field in taken.items()
                if key not in (*_DESCRIBED, *_SET_BY_THE_TOOL)
            },
            "dryRun": Parameter.of("dry_run", DryRun, False),
        }

    def command(self, action: str, given: Mapping[str, Any]) -> commands.Command:
        """Made of those arguments that are its fields."""
        values = {}
        for key, field in self._fields[action].items():
            if field.name in given:
                values[field.name] = given[field.name]
            elif field.default is REQUIRED:
                raise _missing(action, key)
        return self._kinds[action](**values)

    def refuse_strays(self, action: str, given: Mapping[str, Any]) -> None:
        """An argument that was ignored could turn a trial into the real thing."""
        for key in ("latest", "doubts"):
            if given.get(key):
                _only_for([name for name in self._kinds if key in self._fields[name]], action, key)
        if given.get("dry_run"):
            _only_for(
                [name for name, kind in self._kinds.items() if kind in REPAIRS], action, "dryRun"
            )


def required(action: str, key: str, value: str | None) -> str:
    if not value:
        raise _missing(action, key)
    return value


def _missing(action: str, key: str) -> Invalid:
    return Invalid(f"{key} is required for action {action}.")


def _only_for(actions: list[str], action: str, key: str) -> None:
    if action not in actions:
        raise Invalid(f"{key} is not for action {action}, only for {', '.join(actions)}.")


def _is_for_a_node(kind: type[commands.Command]) -> bool:
    return issubclass(kind, commands.NodeCommand) and kind is not commands.RestartFromNode


# A breakpoint and a signal have tools of their own, and a priority has none.
_OFFERED = [
    kind
    for kind in RUN_COMMANDS
    if kind not in (commands.SetBreakpoint, commands.SignalNode, commands.SetPriority)
]
RUN_ACTIONS = Actions(kind for kind in _OFFERED if not _is_for_a_node(kind))
NODE_ACTIONS = Actions(filter(_is_for_a_node, _OFFERED))
