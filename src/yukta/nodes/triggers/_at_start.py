"""API_TRIGGER and CONSTANT_SOURCE: a run's one first message."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Literal

import attrs

from yukta.expressions import Text, nest
from yukta.model import Json, JsonObject, Node, extend_path, quoted
from yukta.plugin import Context, NoOptions, OptionError, Output, Site, option, trigger


@trigger("API_TRIGGER", effect="none", aliases=("api-trigger",), careful=True)
def api_trigger(options: NoOptions, context: Context) -> JsonObject:
    """Emits one message, whose payload is the one that the run was started with."""
    return context.start_payload


def runs_per_tick(node: Node) -> bool:
    return node.type == "SCHEDULE_TRIGGER" and node.config.get("runPerTick") is True


def require_sole_starter(site: Site) -> None:
    """Every trigger fires in every run, so a second way to start one would double the work."""
    starters = (api_trigger.name, *api_trigger.aliases, "WEBHOOK_TRIGGER")
    for node in site.other_nodes():
        if node.type in starters or runs_per_tick(node):
            raise OptionError(
                "",
                f"the trigger {quoted(node.node_id)} would fire in each of its runs too; remove "
                "it, since a manual start fires this one, or give it a workflow of its own",
            )


@attrs.frozen(kw_only=True)
class ConstantOptions:
    variables: dict[str, float | bool | Text | list[Json] | JsonObject | None] = option(
        factory=dict,
        doc="What the message holds. A dotted key nests, and strings may use placeholders for "
        "`env`, `sys`, `context` and `start`. A secret would be masked as it leaves",
    )
    target: Literal["PAYLOAD", "METADATA"] = option(
        "PAYLOAD", doc="The part of the message that gets the variables"
    )


def _refuse_clashes(variables: Mapping[str, object]) -> None:
    """A dotted key may add to an object that comes before it. Otherwise one of the two is lost."""
    objects = set()
    for key, value in variables.items():
        for parent in accumulate(key.split(".")[:-1], "{}.{}".format):
            if parent in variables and parent not in objects:
                clash = f"{quoted(parent)} and {quoted(key)} would overwrite each other"
                raise OptionError("variables", clash)
        if isinstance(value, dict) or (isinstance(value, Text) and value.is_single):
            objects.add(key)


def _prepare(options: ConstantOptions, site: Site) -> ConstantOptions:
    _refuse_clashes(options.variables)
    for key, value in options.variables.items():
        if not isinstance(value, Text) or value.is_constant:
            continue
        if value.needs_message:
            raise OptionError(
                extend_path("variables", key),
                "reads a message, and a trigger gets none; the start payload is ${start}",
            )
        if "decrypted:" in value.source:
            site.warn(
                f"the secret in {quoted(key)} is masked as it leaves this node; "
                "name it in the node that needs it"
            )
    return options


@trigger(
    "CONSTANT_SOURCE",
    options=ConstantOptions,
    prepare=_prepare,
    effect="none",
    aliases=("ONE_SHOT",),
    careful=True,
)
def constant_source(options: ConstantOptions, context: Context) -> Json:
    """Emits one message made of fixed values."""
    values = nest(
        {
            key: value.fill(None, context) if isinstance(value, Text) else value
            for key, value in options.variables.items()
        }
    )
    return values if options.target == "PAYLOAD" else Output({}, metadata=values)
