"""The benchmark's command line."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import click
from rich.console import Console

from ._environments import CACHE, REPOSITORY
from ._machine import busy_percent, describe_machine
from ._measure import measure_row
from ._publish import has_failures, publish, unfit_rows
from ._report import as_json, as_table
from ._rows import ROWS, Contender, Row

Command = TypeVar("Command", bound=Callable[..., None])

PAGE = Path("docs/performance.md")
ROW_NAMES = [row.name for row in ROWS]
PRODUCTS = sorted({contender.module for row in ROWS for contender in row.contenders})

console = Console(markup=False, highlight=False)


def choose(flag: str, noun: str, names: list[str]) -> Callable[[Command], Command]:
    """An option that takes some of `names`, with commas between, and means all when left out."""

    def parse(context: click.Context, option: click.Parameter, text: str | None) -> list[str]:
        choice = click.Choice(names)
        return [choice(name, option, context) for name in text.split(",")] if text else names

    explanation = f"Only these {noun}: {', '.join(names)}."
    return click.option(flag, metavar="NAME,...", callback=parse, help=explanation)


@click.command(context_settings={"show_default": True})
@choose("--rows", "rows", ROW_NAMES)
@choose("--only", "contenders", PRODUCTS)
@click.option("--repeat", type=click.IntRange(min=1), default=3, help="Measurements of each.")
@click.option(
    "--scratch",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default="/var/tmp",  # Unlike /tmp it is on a disk, where an fsync has its real cost.
    help="Where the contenders keep their databases.",
)
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default=CACHE / "figures.json",
    help="The JSON file to write.",
)
@click.option("--keep", is_flag=True, help="Keep the file's rows that are not measured again.")
@click.option("--publish", "publishes", is_flag=True, help=f"Write the figures into {PAGE}.")
def main(
    rows: list[str],
    only: list[str],
    repeat: int,
    scratch: Path,
    output: Path,
    keep: bool,
    publishes: bool,
) -> None:
    """Measure Yukta beside its peers, which are installed into your cache on first use.

    The exit status is 1 if a contender crashed or gave a wrong result.
    """
    machine = describe_machine(scratch)
    console.print(", ".join(f"{key}: {value}" for key, value in machine.items()), end="\n\n")
    measured = json.loads(output.read_text())["rows"] if keep else {}
    report = {"time": datetime.now(UTC).isoformat(), "machine": machine, "rows": measured}
    output.parent.mkdir(parents=True, exist_ok=True)
    for row in ROWS:
        contenders = [contender for contender in row.contenders if contender.module in only]
        if row.name in rows and contenders:
            measured[row.name] = _measure_and_show(row, contenders, repeat, scratch)
            output.write_text(json.dumps(report, indent=2) + "\n")
    console.print(f"The figures are in {output}")
    if publishes:
        if unfit := unfit_rows(measured):
            raise click.ClickException(
                "Nothing was published, since these rows are missing, have failures or began on a "
                f"busy machine. Add: --keep --rows {','.join(unfit)}"
            )
        publish({**report, "rows": {name: measured[name] for name in ROW_NAMES}}, REPOSITORY / PAGE)
    raise SystemExit(any(map(has_failures, measured.values())))


def _measure_and_show(
    row: Row, contenders: list[Contender], repeat: int, scratch: Path
) -> dict[str, Any]:
    busy = busy_percent()
    with console.status("", refresh_per_second=1) as status:
        results = measure_row(row, contenders, repeat, scratch, status.update)
    console.print(f"{row.name}: {row.title}", style="bold")
    console.print(*(as_table(row, target, results) for target in row.targets))
    for contender, result in results.items():
        if reason := result.skipped or result.failed:
            console.print(f"{contender.name}: {reason}\n", soft_wrap=True)
    return {**as_json(row, results), "busy % before": busy}


main(prog_name="python -m contrib.bench")
