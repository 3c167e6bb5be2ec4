"""`yukta validate`."""

from pathlib import Path
from typing import NamedTuple

import click

from yukta._plugins import load_plugins
from yukta.graph import Registry
from yukta.model import Invalid, Problem
from yukta.settings import Settings

from ._command import wants_json
from ._documents import Input
from ._local import Configurable, config_option, plugin_option, private_settings
from ._output import counted, labelled, one_line, show_json, show_line


class _Verdict(NamedTuple):
    file: str
    valid: bool
    problems: list[Problem]
    warnings: list[Problem]


@click.command(cls=Configurable)
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path())
@plugin_option
@config_option
def validate(
    files: tuple[str, ...], plugins: tuple[str, ...], config: Path | None, assigned: dict[str, str]
) -> None:
    """Check sessions or workflows, and list every problem with its line and column.

    \b
    Examples:
      yukta validate orders.yaml
      yukta validate workflows/*.json --plugin my_nodes.py -o json
    """
    settings = private_settings(None, assigned, config)
    registry = load_plugins(plugins).registry()
    verdicts = [_judge(file, registry, settings) for file in files]
    if wants_json():
        show_json([verdict._asdict() for verdict in verdicts])
    else:
        for verdict in verdicts:
            _show(verdict)
    if invalid := [verdict.file for verdict in verdicts if not verdict.valid]:
        count = sum(len(verdict.problems) for verdict in verdicts)
        raise Invalid(f"{counted(count, 'problem')} in {', '.join(invalid)}")


def _judge(file: str, registry: Registry, settings: Settings) -> _Verdict:
    try:
        return _Verdict(file, True, [], Input.named(file).check(registry, settings).warnings)
    except Invalid as error:
        return _Verdict(file, False, error.problems or [Problem(file, error.summary)], [])


def _show(verdict: _Verdict) -> None:
    for label, found in (("error", verdict.problems), ("warning", verdict.warnings)):
        for problem in found:
            click.echo(f"{one_line(problem.path)}: {labelled(label, problem.message)}")
    if verdict.valid:
        show_line(f"{verdict.file}: valid")
