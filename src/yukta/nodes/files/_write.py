"""FILE_WRITE."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Literal

import attrs
from trio.to_thread import run_sync

from yukta.model import (
    BadInput,
    Json,
    Message,
    as_text,
    encode_json,
    iso_time,
    now,
)
from yukta.plugin import (
    KEEP,
    Context,
    Marker,
    in_thread,
    option,
    processor,
)

from .._slots import open_slots, own_thread
from ._folder import append_to_file, replace_file, wait_for_lock
from ._options import FileOptions, required_field

_SLOTS_PER_FILE = 8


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
        False,
        doc="Add the text to the file instead of replacing it, with a line end if it has none",
    )

    @property
    def appends(self) -> bool:
        return self.append or self.format == "jsonl"

    @property
    def names_one_file(self) -> bool:
        return self.path is not None and not self.path.reads_message


def _target(message: Message | None, options: WriteOptions, context: Context) -> str:
    """A path that cannot be told stays as it is written."""
    path = options.path.source if options.path else "${payload.path}"
    if message is not None or options.names_one_file:
        with suppress(BadInput):
            path = options.path_for(message, context)
    return f"Append to {(options.base(context) / path).absolute()}"


@asynccontextmanager
async def _slot(options: WriteOptions, context: Context) -> AsyncIterator[None]:
    """Appends queue here, before their intent, so those that never began are never in doubt."""
    slots = await context.shared(open_slots)
    async with slots.at(_target(None, options, context), _SLOTS_PER_FILE):
        if options.names_one_file:
            with suppress(BadInput, OSError):  # The call itself reports those.
                await _until_unlocked(await options.locate(None, context))
        yield


@processor(
    "FILE_WRITE",
    options=WriteOptions,
    effect=lambda options: "once" if options.appends else "repeatable",
    ports=FileOptions.ports,
    target=_target,
    room=lambda options: partial(_slot, options) if options.appends else None,
    careful=True,
)
async def file_write(message: Message, options: WriteOptions, context: Context) -> Marker:
    """Writes text to a file as UTF-8, making its folders, and passes the message on.

    A file is replaced in one step, and the text is on the disk before the message goes on.

    With `jsonl`, a message that was routed here as a failure is written as `{"payload", "node",
    "error", "attempts", "time", "executionId"}`.
    """
    with options.handling_failure(context):
        text = _text(message, options, context)
        if options.appends:
            await _append(text if text.endswith("\n") else f"{text}\n", message, options, context)
        else:
            await run_sync(replace_file, await options.locate(message, context), text.encode())
    return KEEP


async def _append(text: str, message: Message, options: WriteOptions, context: Context) -> None:
    path = await options.locate(message, context, own_thread())
    append = partial(append_to_file, path, text.encode(), on_a_new_line=options.format == "jsonl")
    while True:
        with suppress(BlockingIOError):
            return await in_thread(append, own_thread())
        await _until_unlocked(path)


async def _until_unlocked(path: Path) -> None:
    with suppress(FileNotFoundError):
        await in_thread(partial(wait_for_lock, path), own_thread(), abandon=True)


def _text(message: Message, options: WriteOptions, context: Context) -> str:
    content = message.payload
    if options.format == "jsonl":
        return encode_json(_line(message, context)).decode()
    if isinstance(content, dict):
        content = required_field(
            content, options.content_field, "or name another in `contentField`"
        )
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
