"""The soak's command line."""

import shutil
import tempfile
from pathlib import Path

import click

from ._soak import soak


@click.command(context_settings={"show_default": True})
@click.option("--minutes", type=click.FloatRange(min=0, min_open=True), default=30.0)
@click.option(
    "--rate", type=click.FloatRange(min=0, min_open=True), default=10.0, help="Scenarios a second."
)
def main(minutes: float, rate: float) -> None:
    """Keep a server under mixed load, commands and disconnects, with 30 s of retention.

    Exits with 1 unless memory, tasks, threads, descriptors and disk level off, every scenario gets
    the right answer, and no run is stuck. The server's store and log are then kept.
    """
    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    click.echo(f"Soaking a server in {folder} for {minutes:g} minutes")
    report = soak(folder, minutes * 60, rate)
    click.echo(report)
    if report.failures:
        raise SystemExit(1)
    shutil.rmtree(folder)


main()
