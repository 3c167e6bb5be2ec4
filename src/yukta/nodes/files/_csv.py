"""CSV as people and spreadsheets save it. Where a file could mean two things, it is refused."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from ._records import Lines

_DELIMITERS = ",;\t|"
_LINES_SAMPLED = 20
_DECLARATION = re.compile(r"sep=(.)[,;\t]*\s*")  # Excel reads this from a file's first line.
_ADVICE = "set `skipLines` if a title stands above the header, or `delimiter` if that was misjudged"

# The module's own limit is 128 KB for the whole process. Ours is maxBytes, checked in `_cells`.
csv.field_size_limit(2**31 - 1)


def csv_rows(lines: Lines, delimiter: str | None) -> Iterator[dict[str, str]]:
    """Each row that is not empty, keyed by the header. `lines` must keep their ends."""
    rows = _cells(lines, delimiter)
    header_line, names = next(rows, (0, []))
    names = [name.strip() for name in names]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise lines.error(f"is a header with {count} columns named '{name}'", header_line)
    width = max((place for place, name in enumerate(names, 1) if name), default=0)
    is_plain = all(names)
    for number, cells in rows:
        if is_plain and len(cells) == width:
            yield dict(zip(names, cells))  # noqa: B905
            continue
        # Spreadsheets pad with empty columns, and data frames write their index with no name.
        row = {name: cell for name, cell in zip(names, cells, strict=False) if name}
        if not names[0] and cells[0]:
            row = {"": cells[0], **row}
        if len(cells) < width or sum(map(bool, row.values())) < sum(map(bool, cells)):
            raise lines.error(
                f"has {len(cells)} fields, but the header on line {header_line} names "
                f"{sum(map(bool, names))} columns; {_ADVICE}",
                number,
            )
        yield row


def _cells(lines: Lines, delimiter: str | None) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row that has any, with the number of the line on which it starts."""
    rest = iter(lines)
    first = next(filter(_has_content, rest), "")
    if declared := _DECLARATION.fullmatch(first):
        delimiter = delimiter or declared[1]
        first = next(filter(_has_content, rest), "")
    start = offset = lines.number
    head = [first, *islice(rest, _LINES_SAMPLED)]
    delimiter = delimiter or _find_delimiter(head, lines, start)
    row_bytes = 0

    def measured(texts: Iterable[str]) -> Iterator[str]:
        nonlocal row_bytes
        for text in texts:
            row_bytes += len(text.encode())
            if row_bytes > lines.max_bytes + len("\r\n"):
                raise csv.Error(f"it is larger than maxBytes ({lines.max_bytes})")
            yield text

    is_spaced = 0 < first.count(delimiter) == first.count(delimiter + " ")
    reader = csv.reader(
        measured(chain(head, rest)), delimiter=delimiter, skipinitialspace=is_spaced, strict=True
    )
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield start, cells
            elif cells:
                lines.empty_rows += 1
            start, row_bytes = offset + reader.line_num, 0
    except csv.Error as error:
        problem = f"starts a row that cannot be read: {error}. Is a quote left open?"
        raise lines.error(problem, start) from error


def _has_content(line: str) -> bool:
    return bool(line.strip(_DELIMITERS + ' "\r\n'))


def _find_delimiter(head: list[str], lines: Lines, header_line: int) -> str:
    """The one that splits the header; of several, the one that splits the next row alike."""
    widths = {delimiter: list(map(len, _peek(head, delimiter))) for delimiter in _DELIMITERS}
    splitting = [delimiter for delimiter, seen in widths.items() if seen and seen[0] > 1]
    if not splitting:
        for delimiter in (each for each, seen in widths.items() if _is_table(seen[1:])):
            raise lines.error(
                f"names one column, but most lines below it are separated by {delimiter!r}; set "
                "`skipLines` if it is a title, or else `delimiter` to a character in no value",
                header_line,
            )
        return ","
    fitting = [delimiter for delimiter in splitting if len(set(widths[delimiter][:2])) == 1]
    if len(choices := fitting or splitting) > 1:
        either = " or ".join(map(repr, choices))
        raise lines.error(f"could be separated by {either}; set `delimiter`", header_line)
    return choices[0]


def _is_table(widths: list[int]) -> bool:
    """Whether most of these rows, and more than one, split into the same number of cells."""
    counts = Counter(width for width in widths if width > 1)
    return max(counts.values(), default=0) > max(1, len(widths) / 2)


def _peek(head: list[str], delimiter: str) -> Iterator[list[str]]:
    """The first rows, up to any that this delimiter makes malformed."""
    try:
        rows = csv.reader(head, delimiter=delimiter, skipinitialspace=True, strict=True)
        yield from (row for row in rows if any(row))
    except csv.Error:
        return
