"""`yukta key`."""

import click

from yukta.model import encode_json
from yukta.service import Role, hash_key, new_key

from ._command import Group, wants_json
from ._output import show_json, show_line


@click.group(cls=Group)
def key() -> None:
    """Make API keys. A server that has a key asks every caller for one.

    \b
    Example:
      yukta key new deploy-bot --role operator --session orders
    """


@key.command()
@click.argument("name")
@click.option(
    "--role",
    required=True,
    type=click.Choice(list(Role.__members__), case_sensitive=False),
    help="A viewer reads, an operator also starts and steers runs, and an admin may do all.",
)
@click.option(
    "--session",
    "sessions",
    metavar="ID",
    multiple=True,
    help="Reach only this session. May be repeated.",
)
def new(name: str, role: str, sessions: tuple[str, ...]) -> None:
    """Print a new key, once, and the setting that makes a server accept it."""
    if not all(text.strip() for text in (name, *sessions)):
        raise click.UsageError("A name or a session cannot be blank.")
    plain = new_key()
    limit = {"sessions": sessions} if sessions else {}
    setting = {"name": name, "key": hash_key(plain), "role": role, **limit}
    if wants_json():
        show_json({"key": plain, "setting": setting})
        return
    click.echo(f"The key, which is not stored and cannot be shown again:\n\n{plain}\n")
    click.echo("Add this to the file that 'yukta serve --config' reads, and restart the server:\n")
    click.echo("[[api-keys]]")
    for field, value in setting.items():
        show_line(f"{field} = {encode_json(value).decode()}")
