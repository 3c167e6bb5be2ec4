"""A throw-away PgBouncer in transaction mode."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from contrib.postgres import PostgresServer, free_port, hand_over

_CONFIG = """
[databases]
* = host={host} port={database_port} user=postgres
[pgbouncer]
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
; So that a client seldom gets the same connection twice in a row.
server_round_robin = 1
; The default of 15 s would be the length of every outage.
server_login_retry = 1
"""


@contextmanager
def pooled(postgres: PostgresServer, url: str) -> Iterator[str]:
    """The URL of the same database, through the pooler. Servers wait until it listens."""
    program = shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if program is None:
        raise RuntimeError("PgBouncer is not installed")
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="pgbouncer-") as folder:
        config = Path(folder, "pgbouncer.ini")
        config.write_text(
            _CONFIG.format(host=postgres.host, database_port=postgres.port, port=port)
        )
        with subprocess.Popen([program, "--quiet", config], **hand_over(Path(folder))) as process:
            try:
                yield url.replace(f":{postgres.port}/", f":{port}/")
            finally:
                process.kill()
