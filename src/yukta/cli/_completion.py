"""`yukta completion`."""

import click
from click.shell_completion import get_completion_class

from ._command import Command


@click.command(cls=Command)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script with which a shell completes commands, flags and the server's ids.

    \b
    In ~/.bashrc:  eval "$(yukta completion bash)"
    In ~/.zshrc:   eval "$(yukta completion zsh)"
    For fish:      yukta completion fish > ~/.config/fish/completions/yukta.fish
    """
    completer = get_completion_class(shell)
    assert completer is not None
    click.echo(completer(context.find_root().command, {}, "yukta", "_YUKTA_COMPLETE").source())
