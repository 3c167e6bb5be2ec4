"""`yukta backup`."""

from pathlib import Path

import click

from yukta.model import Invalid
from yukta.store import back_up

from ._command import report
from ._local import Configurable, config_option, settings_from

_OTHER_STORES = {
    "postgres": "The store is PostgreSQL. Back it up with pg_dump.",
    "in-memory": "The store is in memory, so there is no file to copy.",
}


@click.command(cls=Configurable)
@click.argument("path", type=click.Path(path_type=Path))
@click.option("--data-dir", type=click.Path(), help="The server's data folder.")
@config_option
def backup(path: Path, data_dir: str | None, config: Path | None, assigned: dict[str, str]) -> None:
    """Write a consistent copy of the file store to a new file. The server may be running.

    To restore it, put the copy into an empty data folder as yukta.db.

    \b
    Example:
      yukta backup monday.db --data-dir /var/lib/yukta
    """
    settings = settings_from({"data-dir": data_dir, **assigned}, config)
    if refusal := _OTHER_STORES.get(settings.session.store_type):
        raise Invalid(refusal)
    back_up(settings.data_dir, path)
    report(f"Backup written: {path}", {"path": str(path), "bytes": path.stat().st_size})
