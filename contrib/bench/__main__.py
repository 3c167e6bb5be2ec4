"""The benchmark's command line."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import click
from rich.console import Console

from ._environments import CACHE
from ._machine import describe_machine
from ._measure import measure_row
from ._report import as_json, as_table
from ._rows import ROWS

Command = TypeVar("Command", bound=Callable[..., None])

ROW_NAMES = [row.name for row in ROWS]
PRODUCTS = sorted({contender.module for row in ROWS for contender in row.contenders})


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
def main(rows: list[str], only: list[str], repeat: int, scratch: Path, output: Path) -> None:
    """Measure Yukta beside its peers, which are installed into your cache on first use.

    The exit status is 1 if a contender crashed or gave a wrong result.
    """
    console = Console(markup=False, highlight=False)
    machine = describe_machine(scratch)
    console.print(", ".join(f"{key}: {value}" for key, value in machine.items()), end="\n\n")
    report: dict[str, Any] = {"time": datetime.now(UTC).isoformat(), "machine": machine, "rows": {}}
    output.parent.mkdir(parents=True, exist_ok=True)
    failed = False
    for row in ROWS:
        contenders = [contender for contender in row.contenders if contender.module in only]
        if row.name not in rows or not contenders:
            continue
        with console.status("", refresh_per_second=1) as status:
            results = measure_row(row, contenders, repeat, scratch, status.update)
        console.print(f"{row.name}: {row.title}", style="bold")
        console.print(*(as_table(row, target, results) for target in row.targets))
        for contender, result in results.items():
            failed |= bool(result.failed)
            if reason := result.skipped or result.failed:
                console.print(f"{contender.name}: {reason}\n", soft_wrap=True)
        report["rows"][row.name] = as_json(row, results)
    output.write_text(json.dumps(report, indent=2) + "\n")
    console.print(f"The figures are in {output}")
    raise SystemExit(1 if failed else 0)


main(prog_name="python -m contrib.bench")
