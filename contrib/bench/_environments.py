"""Installs each peer, once, into a folder of its own in the user's cache."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs
import platformdirs

REPOSITORY = Path(__file__).parents[2]
CACHE = platformdirs.user_cache_path("yukta-bench")
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "NODE_RED_DISABLE_TELEMETRY": "true",
    "NPM_CONFIG_AUDIT": "false",
    "NPM_CONFIG_FUND": "false",
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
    "OTEL_SDK_DISABLED": "true",
    "RESTATE_DISABLE_TELEMETRY": "true",
    "SCARF_ANALYTICS": "false",
    "TEMPORAL_VERSION_CHECK_DISABLED": "true",
}
_LOOPBACK_ONLY = (
    *("unshare", "--map-root-user", "--net"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "sh"),
)
_NOT_INHERITED = (
    "YUKTA_",
    "DBOS_",
    "LANGCHAIN_",
    "LANGSMITH_",
    "RESTATE_",
    "TEMPORAL_",
    "PYTHONDONTWRITE",
)


class Unavailable(Exception):
    """A contender cannot run on this machine, for the reason given."""


@attrs.frozen
class Program:
    """A program that is taken from the PATH if it is new enough, and else from conda-forge."""

    name: str
    conda_package: str
    oldest_major: int = 0

    def locate(self) -> Path:
        found = shutil.which(self.name)
        if found and int(re.findall(r"\d+", _run(found, "--version"))[0]) >= self.oldest_major:
            return Path(found)
        if not shutil.which("micromamba"):
            wanted = f"{self.name} {self.oldest_major}+" if self.oldest_major else self.name
            raise Unavailable(f"the PATH has no {wanted}, and no micromamba to install it with")
        return _cached([self.conda_package], self._install) / self.name

    def _install(self, folder: Path) -> None:
        channel = ("--override-channels", "--channel=conda-forge")
        _run("micromamba", "create", "--yes", *channel, "--prefix", folder, self.conda_package)


@attrs.frozen
class Installation:
    """Where a contender runs, and what exactly it is."""

    python: list[str]  # The command that starts it.
    variables: dict[str, str]
    versions: list[str]


@attrs.frozen(kw_only=True)
class Environment:
    """What a contender needs. With nothing from PyPI, it runs in the project's own Python."""

    pypi: tuple[str, ...] = ()
    npm: tuple[str, ...] = ()
    programs: tuple[Program, ...] = ()
    is_offline: bool = False  # For one that would call out, and has no setting against that.

    def install(self) -> Installation:
        """Raises `Unavailable`."""
        isolation = _LOOPBACK_ONLY if self.is_offline else ()
        if isolation:
            _run(*isolation, "true")
        programs = [program.locate() for program in self.programs]
        folders = [program.parent for program in programs]
        if self.npm:
            folders.insert(0, _cached(self.npm, lambda prefix: self._install_npm(prefix, folders)))
        python = Path(sys.executable)
        if self.pypi:
            python = _cached([*self.pypi, sys.version], self._install_pypi) / "python"
        versions = [f"{program.name}: {_run(program, '--version')}" for program in programs]
        return Installation(
            [*isolation, str(python)], _variables(folders), [*self.pypi, *self.npm, *versions]
        )

    def _install_pypi(self, folder: Path) -> None:
        uv = shutil.which("uv", path=REPOSITORY / ".tools" / "bin") or "uv"
        _run(uv, "venv", "--python", sys.executable, folder)
        _run(uv, "pip", "install", "--compile-bytecode", "--python", folder, *self.pypi)

    def _install_npm(self, prefix: Path, folders: Sequence[Path]) -> None:
        options = ("--global", "--ignore-scripts", f"--prefix={prefix}")
        _run("npm", "install", *options, *self.npm, folders=folders)


def _cached(packages: Sequence[str], install: Callable[[Path], None]) -> Path:
    """The `bin` folder of these packages, installed now unless that was finished earlier."""
    digest = hashlib.sha256(" ".join(packages).encode()).hexdigest()[:8]
    name = re.split("[=@]", packages[0].rpartition("/")[2])[0]
    folder = CACHE / f"{name}-{digest}"
    finished = folder / ".finished"
    if not finished.exists():
        print(f"Installing {packages[0]} into {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        install(folder)
        finished.touch()
    return folder / "bin"


def _run(*command: str | Path, folders: Sequence[Path] = ()) -> str:
    try:
        done = subprocess.run(command, env=_variables(folders), capture_output=True, text=True)
    except FileNotFoundError:
        raise Unavailable(f"{command[0]} is not on the PATH") from None
    if done.returncode:
        raise Unavailable(f"{command[0]} {command[1]} failed: {done.stderr.strip()[-500:]}")
    return done.stdout.strip()


def _variables(folders: Sequence[Path]) -> dict[str, str]:
    # Everyone runs with their defaults, and with cached bytecode, whatever this shell has set.
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)
    }
    path = os.pathsep.join([*map(str, folders), *os.get_exec_path()])
    return {**inherited, **NO_TELEMETRY, "PATH": path, "PYTHONPATH": str(REPOSITORY)}
