"""The table of commands, and the one place where an error becomes a message and an exit code."""

import sys
from importlib import import_module
from typing import Any, NoReturn

import click
from click.shell_completion import CompletionItem

from ._collector import collect_rarely, importing_for_good
from ._command import Group
from ._output import say

# Each is the function of its name in the module given, which is imported only when it is called.
COMMANDS = {
    "Work on files, with no server": {
        "run": ("_run", "Run a workflow and print its results"),
        "validate": ("_validate", "Check files and show where each problem is"),
        "test": ("_test", "Test workflows with stubs, on virtual time"),
        "init": ("_init", "Write a starter workflow and its test"),
    },
    "Run a server": {
        "serve": ("_serve", "Start the server"),
        "worker": ("_worker", "Run placed nodes for a server"),
        "key": ("_key", "Make an API key"),
        "backup": ("_backup", "Copy the store, even while it is in use"),
    },
    "Call a server": {
        "session": ("_session", "List, read and apply sessions"),
        "workflow": ("_workflow", "Start, watch and steer runs; list and restore versions"),
        "schedule": ("_schedule", "List, suspend and resume schedules"),
        "approvals": ("_session", "List what waits for a decision"),
        "logs": ("_streams", "Follow a run's log"),
        "result": ("_streams", "Follow a run's results"),
        "plugin": ("_plugin", "List node types and their options"),
        "servers": ("_servers", "List the servers that share the store"),
        "controlbus": ("_controlbus", "Watch events, and talk to running nodes"),
    },
    "Set up the shell": {
        "completion": ("_completion", "Print the script that completes commands and ids"),
    },
}
_BY_NAME = {name: entry for section in COMMANDS.values() for name, entry in section.items()}

FAILED, MISUSED, INTERRUPTED = 1, 2, 130


class _Root(Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_BY_NAME)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _BY_NAME:
            return None
        collect_rarely()
        with importing_for_good():
            module = import_module(f"{__package__}.{_BY_NAME[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _BY_NAME))
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), row[1]) for name, row in section.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        return [
            CompletionItem(name, help=summary)
            for name, (_, summary) in _BY_NAME.items()
            if name.startswith(incomplete)
        ] + click.Command.shell_complete(self, ctx, incomplete)

    def main(self, *args: Any, **kwargs: Any) -> NoReturn:
        kwargs["standalone_mode"] = False
        try:
            sys.exit(super().main(*args, **kwargs))
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            sys.exit(MISUSED)
        except click.UsageError as error:
            path = error.ctx.command_path if error.ctx else "yukta"
            _fail(f"{error.format_message()}\nTry '{path} --help'.", MISUSED)
        except click.ClickException as error:
            _fail(error.format_message(), error.exit_code)
        except click.Abort:
            sys.exit(INTERRUPTED)
        except Exception as error:
            if sys.flags.dev_mode:
                raise
            _fail(_explain(error), FAILED)


def _fail(message: str, code: int) -> NoReturn:
    say(message, label="error")
    sys.exit(code)


def _explain(error: BaseException) -> str:
    from yukta.model import YuktaError

    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, click.ClickException):
        return error.format_message()
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, YuktaError | OSError):
        return str(error)
    return (
        f"Unexpected {type(error).__name__}: {error}\n"
        "To see where it came from, run the command again with PYTHONDEVMODE=1."
    )


@click.group(
    "yukta",
    cls=_Root,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="yukta", message="yukta %(version)s")
def main() -> None:
    """Run workflows written as data: streamed, steered live, and durable by default.

    \b
    Examples:
      yukta run greeting.json --payload '{"name": "Ada"}'
      yukta serve --load workflows/
      yukta workflow start greetings greet --wait
    """
