"""Sets the figures against the targets, as a table and as JSON."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import attrs
from rich import box
from rich.table import Column, Table
from rich.text import Text

from ._measure import Result
from ._rows import Contender, Row, Target

Results: TypeAlias = Mapping[Contender, Result]
STYLES = {"met": "green", "missed": "red", "undecided": "yellow"}


@attrs.frozen
class Verdict:
    """`reached` is in the target's terms: a ratio to the best peer, if the row has peers."""

    target: Target
    reached: float | None
    word: Literal["met", "missed", "undecided"]


def judge(row: Row, target: Target, results: Results) -> Verdict:
    medians = {
        contender: median
        for contender, result in results.items()
        if (median := result.median(target.figure)) is not None
    }
    peers = [medians[peer] for peer in row.peers if peer in medians]
    if row.ours not in medians or (row.peers and not peers):
        return Verdict(target, None, "undecided")
    reached = medians[row.ours] / (target.best(peers) if peers else 1)
    if not target.is_met_by(reached):
        return Verdict(target, reached, "missed")
    # A peer that was left out might have been the best.
    return Verdict(target, reached, "met" if len(peers) == len(row.peers) else "undecided")


def as_table(row: Row, target: Target, results: Results) -> Table:
    numbers = [Column(heading, justify="right") for heading in ("Median", "Range", "Ratio")]
    table = Table(Column(target.figure, min_width=22), *numbers, "Target", box=box.SIMPLE_HEAD)
    for contender, result in results.items():
        if result.samples and target.figure not in result.samples:
            continue
        cells = _figure_cells(result, target.figure)
        if contender is row.ours:
            cells += _verdict_cells(judge(row, target, results), "x" if row.peers else "")
        table.add_row(contender.name, *cells)
    return table


def as_json(row: Row, results: Results) -> dict[str, Any]:
    return {
        "title": row.title,
        "arguments": row.arguments,
        "peers": [peer.name for peer in row.peers],
        "verdicts": [attrs.asdict(judge(row, target, results)) for target in row.targets],
        "contenders": {
            contender.name: {
                "medians": {figure: result.median(figure) for figure in result.samples},
                **attrs.asdict(result),
            }
            for contender, result in results.items()
        },
    }


def _figure_cells(result: Result, figure: str) -> list[Text | str]:
    median = result.median(figure)
    if median is None:
        return ["skipped" if result.skipped else "failed", ""]
    return [number(median), spread(result.samples[figure])]


def _verdict_cells(verdict: Verdict, times: str) -> list[Text | str]:
    ratio = number(verdict.reached) + times if times and verdict.reached is not None else ""
    wanted = aim(verdict.target.bound, verdict.target.higher_is_better)
    return [ratio, Text(f"{wanted}{times} {verdict.word}", STYLES[verdict.word])]


def aim(bound: float, higher_is_better: bool) -> str:
    return f"{'≥' if higher_is_better else '≤'} {bound}"


def spread(samples: Sequence[float]) -> str:
    return f"{number(min(samples))}-{number(max(samples))}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
