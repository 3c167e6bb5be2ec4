"""The commands for one run, as REST and MCP offer them.

Both offer every such class in `yukta.commands`, under a name that follows from the class:
`PauseWorkflow` is `pause` for a run, and `PauseNode` is `pause` for a node.
"""

import re

from yukta import commands
from yukta.commands import Command

RUN_COMMANDS: tuple[type[Command], ...] = tuple(
    kind
    for kind in vars(commands).values()
    if isinstance(kind, type)
    and issubclass(kind, Command)
    and not kind.__subclasses__()
    # These are left out, since they have operations of their own.
    and not issubclass(kind, commands.ServerCommand | commands.TellNode)
)

# These make a new run, and can be tried with `dryRun`.
REPAIRS = (
    commands.Retry,
    commands.RetryNode,
    commands.Recover,
    commands.Restart,
    commands.RestartFromNode,
)

_IRREGULAR_NAMES: dict[type, str] = {
    commands.SetPriority: "priority",
    commands.EnableStepMode: "step/enable",
    commands.DisableStepMode: "step/disable",
    commands.SetBreakpoint: "breakpoint",
    commands.ClearBreakpoint: "breakpoint/clear",
    commands.RestartFromNode: "restart-from-node",
}


def name_of(kind: type[Command]) -> str:
    words = re.findall("[A-Z][^A-Z]*", re.sub("(Workflow|Node)$", "", kind.__name__))
    return _IRREGULAR_NAMES.get(kind) or "-".join(words).lower()
