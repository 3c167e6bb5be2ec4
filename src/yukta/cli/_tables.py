"""Tables for people. Every cell is `Text`, so that nothing in it is read as markup."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Column, Table
from rich.text import Text

from yukta.model import Json, as_text

from ._output import one_line

_STATUS_STYLES = {
    **dict.fromkeys(["PENDING", "SKIPPED", "UPSTREAM_FAILED"], "dim"),
    **dict.fromkeys(["QUEUED", "RUNNING"], "cyan"),
    **dict.fromkeys(["STOPPED", "CANCELLED"], "yellow"),
    **dict.fromkeys(["FAILURE", "ERROR", "TIMED_OUT", "ABORTED"], "bold red"),
    "SUCCESS": "green",
}
_UNLIMITED_WIDTH = 100_000
_GAP = 2


def cell(value: Json) -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ", ".join(value)
    return Text("-", "dim") if value in (None, "", {}) else Text(one_line(as_text(value)))


def status_cell(status: str) -> Text:
    return Text(one_line(status), _STATUS_STYLES.get(status, ""))


def table_of(
    headings: Sequence[str],
    rows: Iterable[Sequence[Json]],
    *,
    numbers: Iterable[str] = (),
    whole: Iterable[str] = (),
) -> Table:
    """Columns of `numbers` stand to the right. They and the `whole` ones are never wrapped."""
    right, unwrapped = set(numbers), {*numbers, *whole}
    columns = [
        Column(
            Text(heading),
            justify="right" if heading in right else "left",
            no_wrap=heading in unwrapped,
            overflow="fold",
        )
        for heading in headings
    ]
    table = _bare(*columns)
    for row in rows:
        table.add_row(*map(cell, row))
    return table


def _bare(*columns: Column) -> Table:
    return Table(*columns, box=None, pad_edge=False, header_style="bold")


def fields_of(record: Mapping[str, Json]) -> Table:
    rows = (
        (name, status_cell(value) if name == "status" else value) for name, value in record.items()
    )
    return table_of(["FIELD", "VALUE"], rows, whole=["FIELD"])


def show_rows(headings: Sequence[str], rows: Sequence[Sequence[Json]]) -> None:
    """Columns or, where the terminal is too narrow for them, a block of lines for each row."""
    titles = [Text(heading, "bold") for heading in headings]
    cells = [[cell(value) for value in row] for row in rows]
    widths = [max(text.cell_len for text in column) for column in zip(titles, *cells, strict=True)]
    if sys.stdout.isatty() and sum(widths) + _GAP * (len(widths) - 1) > Console().width:
        show(_blocks(headings, cells))
    else:
        show(Segments(_in_columns([titles, *cells], widths)))


def _in_columns(rows: Iterable[Sequence[Text]], widths: Sequence[int]) -> Iterator[Segment]:
    """With nothing to wrap, a `Table` would only be ten times as slow."""
    for row in rows:
        for text, width in zip(row, widths, strict=True):
            yield Segment(text.plain, Style.parse(str(text.style)))
            yield Segment(" " * (width - text.cell_len + _GAP))
        yield Segment.line()


def _blocks(headings: Sequence[str], rows: Iterable[Sequence[Text]]) -> Table:
    table = _bare(Column(style="bold", no_wrap=True), Column(overflow="fold"))
    table.show_header = False
    for row in rows:
        for heading, text in zip(headings, row, strict=True):
            table.add_row(Text(heading), text)
        table.add_row()
    return table


def show(*parts: RenderableType) -> None:
    """In a pipe nothing is wrapped, so that `grep` and `awk` find one row on each line."""
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
    with console.capture() as drawn:
        console.print(*parts)
    sys.stdout.writelines(f"{line.rstrip()}\n" for line in drawn.get().splitlines())
    sys.stdout.flush()
