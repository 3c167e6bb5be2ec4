"""A text file as a stream of records, which can be taken up again after a crash.

A cursor is the number of records read, a digest of them, and the fingerprint of the whole file.
Resuming reads those records again, which works alike for every format.
Everything here blocks, so it is called on a thread.
"""

import os
import re
import sys
from collections.abc import Iterator
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from yukta.model import BadInput, Json, encode_json, quoted, read_json

from ._folder import without_links
from ._signatures import refuse_binary

CHUNK_RECORDS = 256
_CHUNK_BYTES = 2**20
_BOM = "\ufeff"


def read_text(path: Path, encoding: str, max_bytes: int) -> str:
    """The whole file, with its line ends as they are."""
    with open(path, "rb", opener=without_links) as file:
        refuse_binary(path, file.fileno())
        content = bytearray()
        while len(content) <= max_bytes and (piece := file.read(_CHUNK_BYTES)):
            content += piece
    if len(content) > max_bytes:
        raise BadInput(
            f"{path} is larger than maxBytes ({max_bytes}); "
            "the formats lines, jsonl and csv read a file of any size"
        )
    try:
        return content.decode(encoding).removeprefix(_BOM)
    except UnicodeError as error:
        raise BadInput(f"{path} {_not_text(encoding)}: {error}") from error


class Stamp(NamedTuple):
    """Differs once a file has been written to."""

    size: int
    changed_ns: int


class Lines:
    """An open file's lines, counted and measured as they are read."""

    def __init__(
        self, path: Path, encoding: str, max_bytes: int, skip: int, keeps_ends: bool
    ) -> None:
        self.keeps_ends = keeps_ends
        self.path = path
        self.max_bytes = max_bytes
        self.number = 0
        self.bytes_read = 0
        self.empty_rows = 0  # Of a table: those that have cells, and no value in any.
        self._encoding = encoding
        self._skip = skip
        # A byte that does not decode is kept, so that the error can name the line it is on.
        self._file = open(  # noqa: SIM115
            path, encoding=encoding, errors="surrogateescape", newline="", opener=without_links
        )
        self.descriptor = self._file.fileno()
        self.update_stamp()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._file.close()

    def update_stamp(self) -> None:
        status = os.fstat(self.descriptor)
        self.stamp = Stamp(status.st_size, status.st_ctime_ns)

    def __iter__(self) -> Iterator[str]:
        refuse_binary(self.path, self.descriptor)
        longest = min(self.max_bytes + len(f"{_BOM}\r\n"), sys.maxsize)
        try:
            for whole in iter(partial(self._file.readline, longest), ""):
                if not self.number and not (whole := whole.removeprefix(_BOM)):
                    return
                self.number += 1
                line = whole.rstrip("\r\n")
                size = len(line) if line.isascii() else len(line.encode())
                if size > self.max_bytes:
                    raise self.error(f"is larger than maxBytes ({self.max_bytes})")
                self.bytes_read += size
                if self.number > self._skip:
                    yield whole if self.keeps_ends else line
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
            raise lines.error(f"is not one JSON value: {error}{_json_advice(line)}") from error


def _json_advice(line: str) -> str:
    if line.strip() in ("[", "{", "[{"):
        return ". For one value over many lines, read the format text and call parseJson()"
    if word := re.search(r"(?:^|[:,\[])\s*(NaN|-?Infinity)\b", line):
        return f". JSON has no {word[1]}; write null"
    return f". The line is {quoted(line)}"


class Chunks:
    """Records in chunks of bounded count and size."""

    def __init__(self, lines: Lines, records: Iterator[Json]) -> None:
        self._lines = lines
        self._records = records
        self._count = 0
        self._digest = sha256()
        self._inexact_digest = sha256()
        self._fault: BadInput | None = None

    def cursor(self, fingerprint: Json) -> Json:
        return [self._count, self._digest.hexdigest()[:32], fingerprint]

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
        self._lines.update_stamp()
        if chunk:
            self._count += len(chunk)
            self._digest.update(_joinable(encode_json(chunk)))
        elif self._fault:
            raise self._fault
        return chunk

    def seek(self, cursor: Json) -> bool:
        """Pass over one more chunk of what `cursor` covers, and say whether it is reached."""
        count, digest, *fingerprint = cursor
        if self._count < count and (chunk := self.take(min(CHUNK_RECORDS, count - self._count))):
            if not fingerprint:
                self._inexact_digest.update(_joinable(_inexact(chunk, self._lines)))
            return False
        found = self._digest if fingerprint else self._inexact_digest
        if (self._count, found.hexdigest()[:32]) != (count, digest):
            raise BadInput(
                f"{self._lines.path} has changed within the {count} records that were read before "
                "the restart, so reading cannot go on from there"
            )
        return True


def fingerprint_in(cursor: Json) -> Json:
    return cursor[2] if cursor and cursor[2:] else None


def _joinable(chunk: bytes) -> bytes:
    """Without its brackets, so that a digest does not depend on where chunks end."""
    return chunk[1:-1] + b","


def _inexact(chunk: list[Json], lines: Lines) -> bytes:
    """As a stored cursor of two parts hashed them: decimals rounded, and a cell's line ends LF."""
    data = encode_json(chunk)
    if lines.keeps_ends:
        return re.sub(rb"(\\r(?:\\n)?)|\\.", lambda found: b"\\n" if found[1] else found[0], data)
    return encode_json(msgspec.json.decode(data))


def _not_text(encoding: str) -> str:
    return f"is not {encoding} text; set `encoding` to the file's own, such as cp1252 or utf-16"
