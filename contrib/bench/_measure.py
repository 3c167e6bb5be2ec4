"""Takes a row's measurements, each in a fresh process and an empty folder."""

import functools
import json
import signal
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import attrs
import psutil

from ._environments import Environment, Unavailable
from ._rows import Contender, Row

CLEAN_UP_LIMIT = 15

_install = functools.cache(Environment.install)


class Failed(Exception):
    """A contender crashed, hung or gave a wrong result."""


@attrs.define
class Result:
    """What one contender achieved in one row."""

    versions: list[str] = attrs.Factory(list)
    samples: dict[str, list[float]] = attrs.Factory(dict)
    skipped: str | None = None
    failed: str | None = None

    def median(self, figure: str) -> float | None:
        return statistics.median(self.samples[figure]) if figure in self.samples else None


def measure_row(
    row: Row,
    contenders: Sequence[Contender],
    repeat: int,
    scratch: Path,
    announce: Callable[[str], object],
) -> dict[Contender, Result]:
    """Contenders take turns, so that a slow spell of the machine falls on all of them."""
    results = {contender: Result() for contender in contenders}
    turns = 1 if row.is_long else repeat * (3 if row.is_unsteady else 1)
    for turn in range(1, turns + 1):
        for contender, result in results.items():
            if result.skipped or result.failed:
                continue
            announce(f"{row.name}, {turn} of {turns}: {contender.name}")
            try:
                result.versions = _install(contender.environment).versions
                for figure, value in _measure(row, contender, scratch).items():
                    result.samples.setdefault(figure, []).append(value)
            except Unavailable as reason:
                results[contender] = Result(skipped=str(reason))
            except Failed as reason:
                results[contender] = Result(failed=str(reason))
    return results


def _measure(row: Row, contender: Contender, scratch: Path) -> dict[str, float]:
    installation = _install(contender.environment)
    arguments = json.dumps({**contender.arguments, **row.arguments})
    entry_point = [*installation.python, "-m", f"{__package__}.contenders"]
    with tempfile.TemporaryDirectory(prefix="yukta-bench-", dir=scratch) as folder:
        Path(folder).chmod(0o711)  # PostgreSQL may run as another user, in a folder below this.
        output = _output_of(
            [*entry_point, contender.module, row.workload, arguments],
            Path(folder),
            {**installation.variables, "TMPDIR": folder},
            row.time_limit,
        )
    answer = json.loads(output.splitlines()[-1])
    if "unavailable" in answer:
        raise Unavailable(answer["unavailable"])
    return dict(answer["figures"])


def _output_of(command: list[str], folder: Path, variables: dict[str, str], seconds: int) -> str:
    output, errors = folder / "stdout", folder / "stderr"
    with output.open("w") as stdout, errors.open("w") as stderr:
        # In a group of its own, so that Ctrl-C reaches it once, through `_end`.
        process = subprocess.Popen(
            command, cwd=folder, env=variables, stdout=stdout, stderr=stderr, process_group=0
        )
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        raise Failed(f"No answer in {seconds} s") from None
    finally:
        _end(process)
    if process.returncode:
        raise Failed(f"Exit status {process.returncode}\n{errors.read_text()[-3000:]}")
    return output.read_text()


def _end(process: subprocess.Popen[bytes]) -> None:
    """Interrupt before killing, so that a contender can stop the servers it started."""
    process.send_signal(signal.SIGINT)
    try:
        process.wait(CLEAN_UP_LIMIT)
    except subprocess.TimeoutExpired:
        for server in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                server.kill()
        process.kill()
        process.wait()
