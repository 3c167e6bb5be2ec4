"""What the commands that hold an engine of their own share: settings and plugins."""

import re
from collections.abc import Mapping
from pathlib import Path

import click

from yukta.model import Invalid
from yukta.settings import Settings, load_settings

from ._command import Command

_ASSIGNMENT = re.compile(r"--([^=\s]+)=(.*)", re.DOTALL)

plugin_option = click.option(
    "--plugin",
    "plugins",
    metavar="MODULE",
    multiple=True,
    help="A module name or a .py file with more node types. May be repeated.",
)
config_option = click.option(
    "--config", type=click.Path(path_type=Path), metavar="FILE", help="A TOML file of settings."
)


class Configurable(Command):
    """A command that takes any setting as `--KEY=VALUE`, and is passed them as `assigned`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = {name for parameter in self.get_params(ctx) for name in parameter.opts}
        assigned, rest = {}, []
        for argument in args:
            found = _ASSIGNMENT.fullmatch(argument)
            if found and f"--{found[1]}" not in own:
                assigned[found[1]] = found[2]
            else:
                rest.append(argument)
        left = super().parse_args(ctx, rest)
        ctx.params["assigned"] = assigned
        return left

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        options, *arguments = super().collect_usage_pieces(ctx)
        return [options, "[--KEY=VALUE]...", *arguments]


def settings_from(assigned: Mapping[str, object], config: Path | None) -> Settings:
    """Flags, the environment and a file. A bad flag is a misuse of the command."""
    try:
        return load_settings(assigned, config_file=config)
    except Invalid as error:
        if any(problem.path in assigned for problem in error.problems):
            raise click.UsageError(str(error)) from error
        raise


def private_settings(
    data_dir: Path | None, assigned: Mapping[str, object], config: Path | None
) -> Settings:
    """As `settings_from`, but only a flag can name the store, so that it is never a server's."""
    store = {
        "session.store-type": "file" if data_dir else "in-memory",
        "database-url": "",
        "server.processes": 1,
        "workers.token": "",  # No worker can dial in here, so none is waited for.
        "data-dir": data_dir,
    }
    return settings_from({**store, **assigned}, config)
