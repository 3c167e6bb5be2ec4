"""The command line of the cluster run."""

import os
import random
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import click

from contrib.postgres import PostgresMissing

from ._cluster import strike_a_cluster
from ._network import Network, new_network


@click.command(context_settings={"show_default": True})
@click.option("--store", type=click.Choice(["postgres", "pgbouncer", "sqlite"]), default="postgres")
@click.option("--seconds", type=click.FloatRange(min=0), default=120, help="How long to strike.")
@click.option("--lease", type=click.FloatRange(min=1), default=3, help="server.lease, in seconds.")
@click.option("--seed", type=int, help="Chooses the strikes.  [default: random]")
@click.option("--keep", type=click.Path(path_type=Path), help="A new folder for the logs.")
@click.option("--router", hidden=True, help="The namespace in which this process runs.")
def main(
    store: str,
    seconds: float,
    lease: float,
    seed: int | None,
    keep: Path | None,
    router: str | None,
) -> None:
    """Kill, freeze, cut off and restart the servers of one store, and check every run and limit.

    PostgreSQL and PgBouncer get three servers in network namespaces, which needs root. SQLite gets
    two processes. Exits with 1 if a promise was broken, or if too little work got done.
    """
    if store != "sqlite" and router is None:
        if os.geteuid() != 0:
            raise click.ClickException("Only root can make network namespaces")
        with new_network() as made:
            again = [sys.executable, "-m", __spec__.name, *sys.argv[1:], f"--router={made.router}"]
            raise SystemExit(subprocess.call(["ip", "netns", "exec", made.router, *again]))
    if keep is not None and keep.exists():
        raise click.BadParameter(f"{keep} exists already", param_hint="--keep")
    seed = random.randrange(10**6) if seed is None else seed
    click.echo(f"Striking a cluster on {store} for {seconds:g} s, with seed {seed}")
    network, pooler = Network(router) if router else None, store == "pgbouncer"
    try:
        with nullcontext(keep) if keep else tempfile.TemporaryDirectory(prefix="chaos-") as folder:
            report = strike_a_cluster(Path(folder).resolve(), seconds, seed, lease, network, pooler)
    except PostgresMissing as missing:
        raise click.ClickException(str(missing)) from None
    click.echo(report)
    raise SystemExit(bool(report.failures))


if __name__ == "__main__":
    main()
