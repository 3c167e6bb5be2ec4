"""The chaos command line."""

import random
import signal
import tempfile
from contextlib import nullcontext
from pathlib import Path

import click

from contrib.postgres import PostgresMissing, postgres_server

from ._havoc import wreak_havoc


@click.command(context_settings={"show_default": True})
@click.option("--store", type=click.Choice(["sqlite", "postgres"]), default="sqlite")
@click.option("--kills", type=click.IntRange(min=1), default=200, help="SIGKILLs under load.")
@click.option("--clients", type=click.IntRange(min=1), default=8, help="Runs in flight.")
@click.option("--seed", type=int, help="Chooses the moments.  [default: random]")
def main(store: str, kills: int, clients: int, seed: int | None) -> None:
    """Send a server SIGKILL, SIGTERM and SIGINT at random moments, and check every run and call.

    Exits with 1 if anything was lost, stuck or wrong, if a POST arrived twice, if a graceful signal
    aborted a run, or if too little work got done to mean anything.
    """
    # A shell's background job ignores SIGINT, and a server would inherit that while it boots.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    seed = random.randrange(10**6) if seed is None else seed
    click.echo(f"Killing a server on {store} {kills} times, with seed {seed}")
    try:
        with (
            tempfile.TemporaryDirectory(prefix="chaos-") as folder,
            postgres_server() if store == "postgres" else nullcontext() as postgres,
        ):
            report = wreak_havoc(Path(folder), kills, seed, clients, postgres)
    except PostgresMissing as missing:
        raise click.ClickException(str(missing)) from None
    click.echo(report)
    raise SystemExit(bool(report.failures))


main()
