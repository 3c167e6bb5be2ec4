"""FILE_READ and FILE_WRITE."""

from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal

import attrs
from trio.to_thread import run_sync

from yukta.expressions import Text
from yukta.model import (
    DEFAULT_PORT,
    ERROR_PORT,
    BadInput,
    Json,
    Message,
    as_text,
    encode_json,
    iso_time,
    now,
    quoted,
)
from yukta.plugin import KEEP, Context, Many, Marker, OptionError, Output, option, processor

from .._common import DEFAULT_MAX_BYTES, FailureMode, failed
from ._csv import csv_rows
from ._folder import append_to_file, confine, replace_file
from ._records import Chunks, Lines, json_values, read_text


@attrs.frozen(kw_only=True)
class FileOptions:
    base_dir: str = option(
        doc="The folder that files must be in. A relative one starts at the session's `projectPath`"
    )
    path: Text | None = option(
        None, doc="The file, relative to `baseDir`; by default, the payload's field `path`"
    )
    failure_mode: FailureMode = option(
        "ERROR", doc="`CONTINUE` sends a message that failed to the port `error`"
    )

    def ports(self) -> tuple[str, ...]:
        return (DEFAULT_PORT,) if self.failure_mode == "ERROR" else (DEFAULT_PORT, ERROR_PORT)

    async def locate(self, message: Message, context: Context) -> Path:
        if self.path is None:
            path = as_text(_field(message.payload, "path", "or set the option `path`"))
        else:
            path = self.path.fill_text(message, context)
        base = Path(context.project_path or "", self.base_dir)
        return await run_sync(confine, base, path, context.settings.data_dir)

    def on_failure(self, error: Exception, context: Context) -> Output:
        if self.failure_mode == "ERROR":
            raise error
        return failed(ERROR_PORT, error, context)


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
    strings keyed by the header. After a restart a stream goes on from where it was.

    A record that cannot be read ends the stream, and those before it have left. With `engine.retry`
    or `engine.onError` a file is all or none instead. To set bad lines of JSON aside, read
    `lines` and call `parseJson()` in a `MAPPER` that has `engine.onError`.
    """
    if options.format != "text":
        return _stream(message, options, context)
    try:
        path = await options.locate(message, context)
        content = await run_sync(read_text, path, options.encoding, options.max_bytes)
    except (BadInput, OSError) as error:
        return options.on_failure(error, context)
    return {"path": str(path), "content": content}


async def _stream(
    message: Message, options: ReadOptions, context: Context
) -> AsyncIterator[Many | Output]:
    try:
        path = await options.locate(message, context)
        with await run_sync(
            Lines, path, options.encoding, options.max_bytes, options.skip_lines
        ) as lines:
            chunks = Chunks(lines, _RECORDS[options.format](lines, options))
            if (cursor := context.cursor) is not None:
                while not await run_sync(chunks.seek, cursor):
                    context.heartbeat()
            while chunk := await run_sync(chunks.take):
                yield Many(chunk, cursor=chunks.cursor)
    except (BadInput, OSError) as error:
        yield options.on_failure(error, context)


@attrs.frozen(kw_only=True)
class WriteOptions(FileOptions):
    format: Literal["text", "jsonl"] = option(
        "text", doc="`jsonl` adds the whole payload to the file as one line of JSON"
    )
    content_field: str = option(
        "content",
        doc="The payload's field that holds the text. A payload that is not an object is the text",
    )
    append: bool = option(
        False, doc="Add the text and a line end to the file, instead of replacing it"
    )

    @property
    def appends(self) -> bool:
        return self.append or self.format == "jsonl"


@processor(
    "FILE_WRITE",
    options=WriteOptions,
    effect=lambda options: "once" if options.appends else "repeatable",
    ports=FileOptions.ports,
    careful=True,
)
async def file_write(message: Message, options: WriteOptions, context: Context) -> Output | Marker:
    """Writes text to a file as UTF-8, making its folders, and passes the message on.

    A file is replaced in one step, and the text is on the disk before the message goes on.

    With `jsonl`, a message that was routed here as a failure is written as `{"payload", "node",
    "error", "attempts", "time", "executionId"}`.
    """
    try:
        text = _text(message, options, context)
        path = await options.locate(message, context)
        if options.appends:
            append = partial(append_to_file, on_a_new_line=options.format == "jsonl")
            await run_sync(append, path, f"{text}\n".encode())
        else:
            await run_sync(replace_file, path, text.encode())
    except (BadInput, OSError) as error:
        return options.on_failure(error, context)
    return KEEP


def _text(message: Message, options: WriteOptions, context: Context) -> str:
    content = message.payload
    if options.format == "jsonl":
        return encode_json(_line(message, context)).decode()
    if isinstance(content, dict):
        content = _field(content, options.content_field, "or name another in `contentField`")
    return as_text(content)


def _line(message: Message, context: Context) -> Json:
    if (failure := message.failure) is None:
        return message.payload
    metadata = message.metadata
    return {
        "payload": message.payload,
        "node": failure.node,
        "error": failure.detail or failure.reason,
        "attempts": metadata.get("failure.attempts", 1),
        "time": metadata.get("failure.time") or iso_time(now()),
        "executionId": context.execution_id,
    }


def _field(payload: Json, name: str, advice: str) -> Json:
    value = payload.get(name) if isinstance(payload, dict) else None
    if value is None:
        raise BadInput(f"The payload has no field {quoted(name)}; add it, {advice}")
    return value
