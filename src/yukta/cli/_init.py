"""`yukta init`."""

import os
import shlex
from importlib.resources import files
from pathlib import Path

import click

from ._command import Command, wants_json
from ._output import show_json, show_line

_STARTER = ("order.yaml", "order.test.yaml")
_PAYLOAD = '{"item": "desk", "price": 120, "quantity": 2}'


@click.command(cls=Command)
@click.argument(
    "folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path)
)
def init(folder: Path) -> None:
    """Write a starter workflow and its test. No file is ever overwritten.

    \b
    Example:
      yukta init orders && yukta test orders
    """
    targets = workflow, test = [folder / name for name in _STARTER]
    if taken := [str(target) for target in targets if os.path.lexists(target)]:
        raise click.ClickException(
            f"Nothing was written, so as to keep {' and '.join(taken)}; name another folder"
        )
    folder.mkdir(parents=True, exist_ok=True)
    for target in targets:
        with target.open("xb") as file:
            file.write(files(__package__).joinpath("starter", target.name).read_bytes())
    if wants_json():
        show_json({"workflow": str(workflow), "test": str(test)})
        return
    show_line(f"Wrote {workflow} and {test}. Try:")
    show_line(f"  {shlex.join(['yukta', 'test', str(test)])}")
    show_line(f"  {shlex.join(['yukta', 'run', str(workflow), '--payload', _PAYLOAD])}")
