"""A text file as a stream of records, which can be taken up again after a crash.

A cursor is the number of records read and a digest of them. Resuming reads those records again,
which is the only way to know that they have not changed, and works alike for every format.
Everything here blocks, so it is called on a thread.
"""

import sys
from collections.abc import Iterator
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Self

from yukta.model import BadInput, Json, encode_json, read_json

from ._folder import without_links

CHUNK_RECORDS = 256
_CHUNK_BYTES = 2**20
_BOM = "\ufeff"


def read_text(path: Path, encoding: str, max_bytes: int) -> str:
    """The whole file, with its line ends as they are."""
    with open(path, "rb", opener=without_links) as file:
        content = file.read(min(max_bytes, path.stat().st_size) + 1)
    if len(content) > max_bytes:
        raise BadInput(
            f"{path} is larger than maxBytes ({max_bytes}); "
            "the formats lines, jsonl and csv read a file of any size"
        )
    try:
        return content.decode(encoding).removeprefix(_BOM)
    except UnicodeError as error:
        raise BadInput(f"{path} {_not_text(encoding)}: {error}") from error


class Lines:
    """An open file's lines without their ends, counted and measured as they are read."""

    def __init__(self, path: Path, encoding: str, max_bytes: int, skip: int) -> None:
        self.path = path
        self.max_bytes = max_bytes
        self.number = 0
        self.bytes_read = 0
        self._encoding = encoding
        self._skip = skip
        # A byte that does not decode is kept, so that the error can name the line it is on.
        self._file = open(  # noqa: SIM115
            path, encoding=encoding, errors="surrogateescape", opener=without_links
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[str]:
        try:
            for line in iter(
                partial(self._file.readline, min(self.max_bytes + 2, sys.maxsize)), ""
            ):
                if not self.number and not (line := line.removeprefix(_BOM)):
                    return
                self.number += 1
                line = line.removesuffix("\n")
                size = len(line) if line.isascii() else len(line.encode())
                if size > self.max_bytes:
                    raise self.error(f"is larger than maxBytes ({self.max_bytes})")
                self.bytes_read += size
                if self.number > self._skip:
                    yield line
        except UnicodeError as error:
            raise self.error(_not_text(self._encoding), max(self.number, 1)) from error

    def error(self, problem: str, number: int | None = None) -> BadInput:
        """What is wrong with a line: by default, the one just read."""
        return BadInput(f"Line {number or self.number} of {self.path} {problem}")


def json_values(lines: Lines) -> Iterator[Json]:
    """The value on each line that is not blank."""
    for line in filter(str.strip, lines):
        try:
            yield read_json(line, unique_keys=True)
        except ValueError as error:
            raise lines.error(f"is not one JSON value: {error}") from error


class Chunks:
    """Records in chunks of bounded count and size."""

    def __init__(self, lines: Lines, records: Iterator[Json]) -> None:
        self._lines = lines
        self._records = records
        self._count = 0
        self._digest = sha256()
        self._fault: BadInput | None = None

    @property
    def cursor(self) -> Json:
        return [self._count, self._digest.hexdigest()[:32]]

    def take(self, limit: int = CHUNK_RECORDS) -> list[Json]:
        """The next records; none at the end. Those before a bad one come out before its error."""
        chunk: list[Json] = []
        full_at = self._lines.bytes_read + _CHUNK_BYTES
        try:
            for record in self._records:
                chunk.append(record)
                if len(chunk) == limit or self._lines.bytes_read >= full_at:
                    break
        except BadInput as fault:
            self._fault = BadInput(f"{fault}. The rest of the file was not read")
        if chunk:
            self._count += len(chunk)
            # Without its brackets, so that the digest does not depend on where chunks end.
            self._digest.update(encode_json(chunk)[1:-1] + b",")
        elif self._fault:
            raise self._fault
        return chunk

    def seek(self, cursor: Json) -> bool:
        """Pass over one more chunk of what `cursor` covers, and say whether it is reached."""
        count = cursor[0]
        if self.take(min(CHUNK_RECORDS, count - self._count)) and self._count < count:
            return False
        if self.cursor != cursor:
            raise BadInput(
                f"{self._lines.path} has changed within the {count} records that were read before "
                "the restart, so reading cannot go on from there"
            )
        return True


def _not_text(encoding: str) -> str:
    return f"is not {encoding} text; set `encoding` to the file's own, such as cp1252 or utf-16"
