"""What all commands share: the global flags, which may stand before or after any of them."""

from dataclasses import dataclass
from typing import Any

import click

from ._output import show_json, show_line


@dataclass
class Flags:
    """The global flags, as given."""

    url: str | None = None
    token: str | None = None
    timeout: str = "30s"
    output: str = "table"


def flags(context: click.Context | None = None) -> Flags:
    found: Flags = (context or click.get_current_context()).meta.setdefault(__name__, Flags())
    return found


def wants_json() -> bool:
    return flags().output == "json"


def report(line: str, data: object) -> None:
    """The answer to an action."""
    if wants_json():
        show_json(data)
    else:
        show_line(line)


def _keep(context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value is not None:
        setattr(flags(context), str(option.name), value)


_GLOBAL_FLAGS: dict[tuple[str, ...], dict[str, Any]] = {
    ("--url",): {
        "metavar": "URL",
        "help": "The server. Default: $YUKTA_SERVER_URL, or http://localhost:8080.",
    },
    ("--token",): {"metavar": "KEY", "help": "An API key. Default: $YUKTA_TOKEN."},
    ("--timeout",): {
        "metavar": "TIME",
        "help": "Longest wait for an answer; 0 is no limit. Default: 30s.",
    },
    ("-o", "--output"): {
        "type": click.Choice(["table", "json"], case_sensitive=False),
        "help": "Tables for people (the default), or JSON for scripts.",
    },
}


class Command(click.Command):
    """A command that takes the global flags. Only `yukta --help` lists them."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        taken = {name for parameter in self.params for name in parameter.opts}
        self.params += [
            click.Option(
                names, expose_value=False, callback=_keep, hidden=self.name != "yukta", **details
            )
            for names, details in _GLOBAL_FLAGS.items()
            if taken.isdisjoint(names)
        ]


class Group(Command, click.Group):
    """Lists its commands in the order in which they were written."""

    command_class = Command
    group_class = type

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        known = self.list_commands(ctx)
        if not (args[0] in known or ctx.resilient_parsing):
            from yukta.model import did_you_mean, quoted

            ctx.fail(f"There is no command {quoted(args[0])}{did_you_mean(args[0], known)}")
        return super().resolve_command(ctx, args)
