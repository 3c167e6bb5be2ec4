"""Writes a report into the manual's page on performance."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ._chart import as_chart
from ._report import aim, number, spread
from ._rows import ROWS

BEGIN = "<!-- figures: written by `python -m contrib.bench --publish` -->"
END = "<!-- end of figures -->"
MOST_BUSY_PERCENT = 25


def has_failures(row: Mapping[str, Any]) -> bool:
    return any(result["failed"] for result in row["contenders"].values())


def unfit_rows(measured: Mapping[str, Any]) -> list[str]:
    """The names of those that must be measured again before anything is published."""
    return [
        row.name
        for row in ROWS
        if (found := measured.get(row.name)) is None
        or len(found["contenders"]) < len(row.contenders)
        or has_failures(found)
        or found["busy % before"] > MOST_BUSY_PERCENT
    ]


def publish(report: Mapping[str, Any], page: Path) -> None:
    """Replace what is between the page's markers, and the chart beside it."""
    before, rest = page.read_text(encoding="utf-8").split(BEGIN)
    _, after = rest.split(END)
    chart = page.with_suffix(".svg")
    chart.write_text(as_chart(report["rows"]), encoding="utf-8")
    lines = [
        f"![Bar charts of the rows below that have a peer]({chart.name})",
        "",
        "| Workload | Figure | Yukta | Against the best peer | Target | Others |",
        "|---|---|--:|--:|---|---|",
        *(line for row in report["rows"].values() for line in _lines(row)),
        "",
        *_conditions(report),
    ]
    page.write_text("\n".join([before + BEGIN, "", *lines, "", END + after]), encoding="utf-8")


def _lines(row: Mapping[str, Any]) -> Iterator[str]:
    (_, ours), *others = row["contenders"].items()
    times = "x" if row["peers"] else ""
    for place, verdict in enumerate(row["verdicts"]):
        target, reached, word = verdict["target"], verdict["reached"], verdict["word"]
        figure, wanted = target["figure"], aim(target["bound"], target["higher_is_better"])
        cells = [
            "" if place else row["title"],
            figure,
            _figure(ours, figure),
            number(reached) + times if times and reached is not None else "",
            f"{wanted}{times}: {word if word == 'met' else f'**{word}**'}",
            "<br>".join(
                f"{name}: {_figure(result, figure)}"
                for name, result in others
                if figure in result["samples"] or not result["samples"]
            ),
        ]
        yield f"| {' | '.join(cells)} |"


def _figure(result: Mapping[str, Any], figure: str) -> str:
    if not (samples := result["samples"].get(figure)):
        return "not measured"
    median = number(result["medians"][figure])
    return f"{median} ({spread(samples)})" if len(samples) > 1 else median


def _conditions(report: Mapping[str, Any]) -> Iterator[str]:
    results = [result for row in report["rows"].values() for result in row["contenders"].values()]
    versions = sorted({version for result in results for version in result["versions"]})
    machine = ", ".join(f"{key}: {value}" for key, value in report["machine"].items())
    yield f"Measured on {report['time'][:10]} with {machine}."
    yield ""
    yield f"Versions: {', '.join(f'`{version}`' for version in versions)}."
