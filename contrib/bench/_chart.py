"""The rows that have peers, as one SVG of bar charts."""

from collections.abc import Iterator, Mapping
from html import escape
from typing import Any

from ._report import number

COLUMNS = 2
PANEL_WIDTH = 480
LABEL_WIDTH = 205
LONGEST_BAR = 190
LINE = 20
MARGIN = 20
# It has a background of its own, since a page's theme need not be the system's.
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.title { font-weight: 600 } .unit { fill: #59636e } .label { text-anchor: end }
.page { fill: #ffffff } .ours { fill: #0969da } .other { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .unit { fill: #9198a1 }
  .page { fill: #0d1117 } .ours { fill: #4493f8 } .other { fill: #6e7681 }
}
"""


def as_chart(rows: Mapping[str, Any]) -> str:
    compared = [row for row in rows.values() if _has_a_rival(row)]
    shapes, bottoms = [], [MARGIN] * COLUMNS
    for row in compared:
        top = min(bottoms)
        column = bottoms.index(top)
        lines = list(_panel(row))
        for place, line in enumerate(lines, 1):
            origin = f"{MARGIN + column * PANEL_WIDTH} {top + place * LINE}"
            shapes.append(f'<g transform="translate({origin})">{line}</g>')
        bottoms[column] += (len(lines) + 1) * LINE
    width, height = COLUMNS * PANEL_WIDTH + MARGIN, max(bottoms) + MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img">',
            "<title>Yukta beside its peers</title>",
            f"<style>{STYLE}</style>",
            f'<rect class="page" width="{width}" height="{height}" rx="8"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _has_a_rival(row: Mapping[str, Any]) -> bool:
    return not all(map(_is_ours, row["contenders"]))


def _is_ours(name: str) -> bool:
    return name.startswith("Yukta")


def _panel(row: Mapping[str, Any]) -> Iterator[str]:
    """The row's first figure, best first."""
    target = row["verdicts"][0]["target"]
    figure, higher_is_better = target["figure"], target["higher_is_better"]
    medians = {
        name: result["medians"][figure]
        for name, result in row["contenders"].items()
        if figure in result["medians"]
    }
    better = "more" if higher_is_better else "less"
    yield f'<text class="title">{escape(row["title"])}</text>'
    yield f'<text class="unit" y="-4">{escape(figure)}; {better} is better</text>'
    for name in sorted(medians, key=medians.__getitem__, reverse=higher_is_better):
        length = max(1, round(LONGEST_BAR * medians[name] / max(medians.values())))
        kind = "ours" if _is_ours(name) else "other"
        yield (
            f'<text class="label" x="{LABEL_WIDTH - 8}">{escape(name)}</text>'
            f'<rect class="{kind}" x="{LABEL_WIDTH}" y="-11" width="{length}" height="14" rx="2"/>'
            f'<text x="{LABEL_WIDTH + length + 6}">{number(medians[name])}</text>'
        )
