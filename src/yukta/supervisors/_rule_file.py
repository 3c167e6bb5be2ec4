"""The rule file's format. Whatever could never work is refused when it is read."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

import attrs
from msgspec import structs

from yukta import commands
from yukta.expressions import Expression, ParseError
from yukta.graph import Document
from yukta.model import Invalid, Json, Problem, Status, StopMode, choose, quoted
from yukta.plugin import OptionError, option, problems_in, structure_options
from yukta.settings import Settings

from ._events import EVENT_TYPES

_FIELDS = {
    name: [field.encode_name for field in structs.fields(kind)]
    for name, kind in EVENT_TYPES.items()
}
_COMMANDS = {
    name: kind
    for name, kind in vars(commands).items()
    if isinstance(kind, type) and issubclass(kind, commands.Command) and not kind.__subclasses__()
}
_ON_A_NODE = ("PauseNode", "ResumeNode", "StopNode")
COMMAND_FIELDS = {"nodeId": "node_id", "mode": "mode", "reason": "reason", "immediate": "immediate"}


@attrs.define(kw_only=True)
class When:
    """The events that a rule answers."""

    event: (
        Literal["NodeStatusChanged", "WorkflowStatusChanged", "ControlOutcome", "LogLine"] | None
    ) = None
    status: Status | None = None
    module: str | None = None
    node_id: str | None = None
    workflow_id: str | None = None
    text: str | None = option(None, key="if")
    count: int = option(1, at_least=1, at_most=1000)
    within_seconds: float = option(60.0, above=0)
    condition: Expression | None = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        kinds = [self.event] if self.event else _FIELDS
        names = {name: None for kind in kinds for name in _FIELDS[kind]}
        keys = {
            "status": self.status,
            "module": self.module,
            "nodeId": self.node_id,
            "workflowId": self.workflow_id,
        }
        for key, value in keys.items():
            if value is not None and key not in names:
                raise OptionError(key, f"a {self.event} has no {key}, so this would never match")
        self.condition = _condition(self.text, [*names, "attempt"])


@attrs.frozen(kw_only=True)
class Then:
    """The command for the event's run and node."""

    command: Literal[
        "PauseWorkflow",
        "ResumeWorkflow",
        "StopWorkflow",
        "PauseNode",
        "ResumeNode",
        "StopNode",
        "Restart",
        "RestartFromNode",
        "Retry",
    ]
    mode: StopMode = StopMode.DRAIN
    reason: str = "Stopped by rule"
    immediate: bool = False
    start: str | None = option(None, key="from")

    @property
    def needs_a_node(self) -> bool:
        return self.command in _ON_A_NODE


@attrs.define(kw_only=True)
class Deny:
    """The commands that a rule refuses."""

    command: str
    reason: str | None = None
    text: str | None = option(None, key="if")
    kind: type[commands.Command] = attrs.field(init=False)
    condition: Expression | None = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        try:
            self.kind = choose(self.command.removesuffix("Command"), _COMMANDS)
        except ValueError as error:
            raise OptionError("command", str(error)) from error
        self.condition = _condition(self.text, ["executionId", "actor", *COMMAND_FIELDS])


@attrs.frozen(kw_only=True)
class Rule:
    """Either a reaction or a veto."""

    id: str
    when: When | None = None
    then: Then | None = None
    deny: Deny | None = None

    def __attrs_post_init__(self) -> None:
        given = [part is not None for part in (self.when, self.then, self.deny)]
        if given not in ([True, True, False], [False, False, True]):
            raise OptionError("", "a rule has either `when` and `then`, or `deny`")
        event = self.when and self.when.event
        if self.then and self.then.needs_a_node and event and "nodeId" not in _FIELDS[event]:
            raise OptionError("then.command", f"it needs a node, and a {event} names none")
        if self.then and self.then.command == "Retry" and event != "WorkflowStatusChanged":
            fault = "only a run that has ended can be retried, so it must be WorkflowStatusChanged"
            raise OptionError("when.event", fault)


@attrs.frozen
class _RuleFile:
    rules: list[Json]


def read_rules(path: Path, settings: Settings) -> list[Rule]:
    """Raises `Invalid`, with every problem's line and rule."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Invalid(f"Cannot read the rule file {path}: {error.strerror}") from error
    document, rules = Document(data, str(path)), list[Rule]()
    if problems := list(_collect(document.value, settings, rules)):
        placed = [Problem(document.place(problem.path), str(problem)) for problem in problems]
        raise Invalid("The supervisor rules are invalid", placed)
    return rules


def _collect(document: Json, settings: Settings, rules: list[Rule]) -> Iterator[Problem]:
    if not isinstance(document, dict):
        yield Problem("", 'expected an object such as {"rules": [...]}')
        return
    try:
        entries = structure_options(_RuleFile, document, settings).rules
    except Invalid as refusal:
        yield from refusal.problems
        return
    ids = set()
    for index, entry in enumerate(entries):
        place = f"rules[{index}]"
        if not isinstance(entry, dict):
            yield Problem(place, f"expected an object, not {quoted(entry)}")
            continue
        try:
            rules.append(rule := structure_options(Rule, entry, settings))
        except Invalid as refusal:
            naming = f" (in rule {quoted(entry['id'])})" if "id" in entry else ""
            yield from (Problem(p.path, p.message + naming) for p in problems_in(refusal, place))
            continue
        if rule.id in ids:
            yield Problem(f"{place}.id", f"two rules have the id {quoted(rule.id)}")
        ids.add(rule.id)


def _condition(text: str | None, names: Collection[str]) -> Expression | None:
    try:
        return None if text is None else Expression(text, names=names)
    except ParseError as error:
        raise OptionError("if", str(error)) from error
