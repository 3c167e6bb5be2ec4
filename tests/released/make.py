"""Pins the stores that a release makes: `python -m tests.released.make COMMIT`."""

import json
import lzma
import os
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import click

from contrib.postgres import find_binaries, postgres_server
from tests.support.postgres import execute

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
FORMAT = "SELECT version_num FROM alembic_version"
NO_HOST_NAME = "UPDATE owner SET name = 'the release'"


@click.command()
@click.argument("commit")
def main(commit):
    """Run the cases on COMMIT, and write its stores to the folder named for their format."""
    with tempfile.TemporaryDirectory(prefix="released-") as temporary:
        work = Path(temporary)
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", work], input=archive, check=True)

        cases = run_release(work, {"data-dir": str(work / "data")})
        write("sqlite", commit, cases, *dump_sqlite(work / "data" / "yukta.db"))
        with postgres_server() as server:
            cases = run_release(work, {"database-url": server.url})
            write("postgres", commit, cases, *dump_postgres(server.url))


def run_release(work, store):
    source, manifest = work / "src", work / "manifest.json"
    manifest.write_text("{}")
    for boot in ("earlier", "before"):
        arguments = [source, boot, json.dumps(store), manifest]
        finished = subprocess.run(
            [sys.executable, "-m", "tests.released.release", *arguments],
            cwd=ROOT,
            env={**os.environ, "PYTHONPATH": str(source)},
            timeout=90,
        )
        if finished.returncode != -signal.SIGKILL:
            raise click.ClickException(f"The release did not get through the boot {boot!r}")
    return json.loads(manifest.read_text())


def dump_sqlite(path):
    """The file itself, which keeps the pragmas that SQL would lose."""
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        [(revision,)] = database.execute(FORMAT)
        database.executescript(f"{NO_HOST_NAME}; VACUUM")
    return revision, path.read_bytes()


def dump_postgres(url):
    """Tables and rows as plain SQL, less the lines that only psql or one version understands."""
    execute(url, NO_HOST_NAME)
    [(revision,)] = execute(url, FORMAT)
    dump = subprocess.check_output([find_binaries() / "pg_dump", "--inserts", "--no-owner", url])
    return revision, re.sub(rb"(?m)^(--|\\|SET |$).*\n", b"", dump)


def write(kind, commit, cases, revision, store):
    shown = json.dumps({name: case.pop("shown") for name, case in cases.items()}).encode()
    for private in (socket.gethostname(), str(ROOT), tempfile.gettempdir() + "/"):
        if any(text.encode() in store + shown for text in (private, private.encode().hex())):
            raise click.ClickException(f"The {kind} store tells of this machine: {private}")
    folder = HERE / revision / kind
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "store.xz").write_bytes(lzma.compress(store))
    (folder / "shown.json.xz").write_bytes(lzma.compress(shown))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(case)}" for name, case in cases.items())
    (folder / "manifest.json").write_text(f'{{"commit": "{commit}", "cases": {{\n{lines}\n}}}}\n')
    click.echo(f"Wrote {folder.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
