"""FILE_READ."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Literal

import attrs
from trio.to_thread import run_sync

from yukta.model import (
    ERROR_PORT,
    BadInput,
    Json,
    Message,
    quoted,
)
from yukta.plugin import (
    Context,
    Many,
    OptionError,
    Output,
    option,
    processor,
)

from .._common import DEFAULT_MAX_BYTES, failed
from ._changes import Original
from ._csv import csv_rows
from ._options import FileOptions
from ._records import Chunks, Lines, fingerprint_in, json_values, read_text


@attrs.frozen(kw_only=True)
class ReadOptions(FileOptions):
    format: Literal["text", "lines", "jsonl", "csv"] = option(
        "text", doc="`text` is the whole file; the others make a message of each line, value or row"
    )
    max_bytes: int = option(
        DEFAULT_MAX_BYTES, above=0, doc="Largest file for `text`, and largest record otherwise"
    )
    encoding: str = option("utf-8", doc="The file's encoding, such as `cp1252` or `utf-16`")
    delimiter: str | None = option(
        None, doc="For `csv`: by default, the one of `,` `;` `|` and tab that the header uses"
    )
    skip_lines: int = option(
        0, at_least=0, doc="Lines to pass over first, such as a title. Not for `text`"
    )

    def __attrs_post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except (LookupError, ValueError):
            raise OptionError("encoding", f"unknown encoding {quoted(self.encoding)}") from None
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise OptionError("delimiter", "must be one character, and not a quote or a line end")
        if self.delimiter is not None and self.format != "csv":
            raise OptionError("delimiter", "needs the format csv")
        if self.skip_lines and self.format == "text":
            raise OptionError("skipLines", "needs the format lines, jsonl or csv")


_RECORDS: dict[str, Callable[[Lines, ReadOptions], Iterator[Json]]] = {
    "lines": lambda lines, _: iter(lines),
    "jsonl": lambda lines, _: json_values(lines),
    "csv": lambda lines, options: csv_rows(lines, options.delimiter),
}


@processor(
    "FILE_READ", options=ReadOptions, effect="repeatable", ports=FileOptions.ports, careful=True
)
async def file_read(message: Message, options: ReadOptions, context: Context) -> Json:
    """Reads a file: whole, as `{"path", "content"}`, or as a stream of any length.

    `lines` emits each line as a string, `jsonl` each JSON value, and `csv` each row as an object of
    strings keyed by the header. A row with no value in any cell is left out, and the log counts
    those. After a restart a stream goes on from where it was. The file may grow meanwhile, but the
    stream fails if it is cut, edited or replaced before all of it is read.

    A record that cannot be read ends the stream, and those before it have left. Mend it and retry
    the run to read on from there. With `engine.retry` or `engine.onError`, a file that fails its
    message gives no records at all. To set bad lines of JSON aside, read `lines` and call
    `parseJson()` in a `MAPPER` that has `engine.onError`.
    """
    if options.format != "text":
        return _stream(message, options, context)
    with options.handling_failure(context):
        path = await options.locate(message, context)
        content = await run_sync(read_text, path, options.encoding, options.max_bytes)
    return {"path": str(path), "content": content}


async def _stream(
    message: Message, options: ReadOptions, context: Context
) -> AsyncIterator[Many | Output]:
    with options.handling_failure(context):
        path, keeps_ends = await options.locate(message, context), options.format == "csv"
        with await run_sync(
            Lines, path, options.encoding, options.max_bytes, options.skip_lines, keeps_ends
        ) as lines:
            chunks, cursor = Chunks(lines, _RECORDS[options.format](lines, options)), context.cursor
            original = await Original.of(lines, fingerprint_in(cursor), context)
            while cursor is not None and not await run_sync(chunks.seek, cursor):
                context.heartbeat()
            while True:
                try:
                    chunk = await run_sync(chunks.take)
                except BadInput as fault:
                    await original.require_unchanged()
                    # Whoever mends the bad record changes the file, and a retry must accept that.
                    yield Many([], cursor=chunks.cursor(fingerprint=None))
                    if options.failure_mode == "ERROR":
                        raise
                    # No policy would try again, and a fallback would take the records' place.
                    yield failed(ERROR_PORT, fault, context)
                    return
                await original.require_unchanged(unless_growing=bool(chunk))
                if not chunk:
                    if lines.empty_rows:
                        context.log(f"Rows of {path} left out as empty: {lines.empty_rows}", "WARN")
                    return
                yield Many(chunk, cursor=chunks.cursor(original.fingerprint))
