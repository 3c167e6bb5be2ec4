"""`yukta worker`."""

from pathlib import Path

import click
import trio

from yukta._plugins import load_plugins
from yukta.remote import run_worker
from yukta.telemetry import structured_logs

from ._local import Configurable, config_option, plugin_option, settings_from


@click.command(cls=Configurable)
@click.option(
    "--server",
    metavar="URL",
    multiple=True,
    help="Whom to work for. Repeat it to name others to try.",
)
@click.option("--pool", metavar="NAME", multiple=True, help="May be repeated. Default: default.")
@click.option(
    "--type", "types", metavar="TYPE", multiple=True, help="A node type to run. May be repeated."
)
@click.option("--capacity", metavar="N", help="Attempts at once. Default: 4.")
@config_option
@plugin_option
def worker(
    server: tuple[str, ...],
    pool: tuple[str, ...],
    types: tuple[str, ...],
    capacity: str | None,
    config: Path | None,
    plugins: tuple[str, ...],
    assigned: dict[str, str],
) -> None:
    """Make the attempts of nodes that are placed on a pool, until Ctrl-C or SIGTERM.

    The token is the server's, and best given as YUKTA_WORKERS_TOKEN.

    \b
    Examples:
      yukta worker --server https://yukta.example.com --pool office --type HTTP_REQUEST
      yukta worker --server http://localhost:8080 --plugin render.py --type RENDER --capacity 1
    """
    named = {
        "workers.control-plane": server or None,
        "workers.pools": pool or None,
        "workers.plugin-types": types or None,
        "workers.capacity": capacity,
    }
    settings = settings_from(named | assigned, config)
    registry = load_plugins(plugins).registry()
    with structured_logs(settings.logging):
        trio.run(run_worker, settings, registry)
