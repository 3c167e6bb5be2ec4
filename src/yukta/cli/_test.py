"""`yukta test`."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

from yukta.model import Invalid, Problem, quoted
from yukta.testing import find_tests, load_tests

from ._command import Command, wants_json
from ._local import plugin_option
from ._output import counted, one_line, show_json, show_line


class _Verdict(NamedTuple):
    file: str
    name: str | None  # `None` for a file that could not be loaded.
    passed: bool
    seconds: float
    problems: list[Problem]


@click.command(cls=Command)
@click.argument("paths", metavar="[FILE|DIR]...", nargs=-1, type=click.Path())
@click.option(
    "-k", "--only", metavar="TEXT", default="", help="Run the cases with this in their name."
)
@plugin_option
def test(paths: tuple[str, ...], only: str, plugins: tuple[str, ...]) -> None:
    """Run workflow tests: with stubbed nodes, scripted signals and virtual time.

    A folder, by default the current one, stands for each *.test.yaml, .yml and .json in it.

    \b
    Examples:
      yukta test
      yukta test orders.test.yaml -k refund
    """
    verdicts = []
    for path in paths or ["."]:
        for file in find_tests(path) or [Path(path)]:
            for verdict in _run(file, only, plugins):
                verdicts.append(verdict)
                if not wants_json():
                    _show(verdict)
    if not verdicts:
        raise Invalid(f"No case has {quoted(only)} in its name")
    if wants_json():
        show_json([verdict._asdict() for verdict in verdicts])
    if failed := sum(not verdict.passed for verdict in verdicts):
        raise Invalid(f"{failed} of {counted(len(verdicts), 'test')} failed")
    if not wants_json():
        show_line(f"{counted(len(verdicts), 'test')} passed")


def _run(file: Path, only: str, plugins: tuple[str, ...]) -> Iterator[_Verdict]:
    try:
        cases = load_tests(file, plugins)
    except Invalid as error:
        yield _Verdict(str(file), None, False, 0, error.problems or [Problem("", error.summary)])
        return
    for case in cases:
        if only.casefold() in case.name.casefold():
            began = time.perf_counter()
            problems = case.failures()
            seconds = round(time.perf_counter() - began, 3)
            yield _Verdict(str(file), case.name, not problems, seconds, problems)


def _show(verdict: _Verdict) -> None:
    label = (
        click.style("PASS", "green") if verdict.passed else click.style("FAIL", "red", bold=True)
    )
    case = "" if verdict.name is None else f": {verdict.name} ({verdict.seconds:.2f} s)"
    click.echo(f"{label} {one_line(verdict.file + case)}")
    for problem in verdict.problems:
        show_line(f"  {problem}")
