"""A throw-away PostgreSQL server, started from the machine's own binaries."""

import itertools
import os
import pwd
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeAlias

# "smart" waits for clients to leave, "fast" disconnects them, and "immediate" is a crash.
StopMode: TypeAlias = Literal["smart", "fast", "immediate"]

LOOPBACK = "127.0.0.1"


class PostgresMissing(RuntimeError):
    """The machine has no PostgreSQL server to start."""


class PostgresServer:
    """One server on `host`, with the default durability. It keeps its port across restarts."""

    def __init__(self, binaries: Path, folder: Path, host: str = LOOPBACK) -> None:
        self.host = host
        self.port = free_port()
        self.url = self._url_of("postgres")
        self._binaries = binaries
        self._folder = folder
        self._log = folder / "server.log"
        self._database_numbers = itertools.count(1)
        self._owner = hand_over(folder)
        self._run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync")
        if host != LOOPBACK:
            (folder / "data" / "pg_hba.conf").write_text("host all all samenet trust\n")

    @property
    def running(self) -> bool:
        return (self._folder / "data" / "postmaster.pid").exists()

    def new_database(self) -> str:
        """Create an empty database and give its URL."""
        name = f"database_{next(self._database_numbers)}"
        self._run("createdb", f"--maintenance-db={self.url}", name)
        return self._url_of(name)

    def start(self) -> None:
        """Return once the server takes connections."""
        options = f"-h {self.host} -p {self.port} -c unix_socket_directories="
        self._run("pg_ctl", "start", f"--log={self._log}", f"--options={options}")

    def stop(self, mode: StopMode = "fast") -> None:
        self._run("pg_ctl", "stop", f"--mode={mode}")

    def restart(self, mode: StopMode = "fast") -> None:
        self.stop(mode)
        self.start()

    def _url_of(self, database: str) -> str:
        return f"postgresql://postgres@{self.host}:{self.port}/{database}"

    def _run(self, program: str, *arguments: str) -> None:
        finished = subprocess.run(
            [self._binaries / program, *arguments],
            cwd=self._folder,
            # None of the caller's PG* variables, which are meant for some other server.
            env={"PATH": os.defpath, "LC_ALL": "C", "PGDATA": str(self._folder / "data")},
            capture_output=True,
            text=True,
            **self._owner,
        )
        if finished.returncode:
            log = self._log.read_text()[-2000:] if self._log.exists() else ""
            raise RuntimeError(f"{program} {' '.join(arguments)} failed:\n{finished.stderr}{log}")


@contextmanager
def postgres_server(host: str = LOOPBACK) -> Iterator[PostgresServer]:
    """A running server that is gone, with its data, after the block. Raises `PostgresMissing`."""
    binaries = find_binaries()
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        server = PostgresServer(binaries, Path(folder), host)
        try:
            server.start()
            yield server
        finally:
            if server.running:
                server.stop("immediate")


def free_port() -> int:
    """A loopback port on which nothing listens just now."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def find_binaries() -> Path:
    # Debian keeps the server's programs off the PATH, in one folder per version.
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    initdb = shutil.which("initdb", path=os.pathsep.join([*os.get_exec_path(), *debian]))
    if initdb is None:
        raise PostgresMissing(
            "PostgreSQL is not installed: there is no initdb on the PATH or in /usr/lib/postgresql"
        )
    return Path(initdb).resolve().parent


def hand_over(folder: Path) -> dict[str, Any]:
    """PostgreSQL refuses to run as root: give `folder` to another user, and say how to be them."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
