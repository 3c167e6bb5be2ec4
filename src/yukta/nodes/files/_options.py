"""What FILE_READ and FILE_WRITE share."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import attrs
import trio

from yukta.expressions import Text
from yukta.model import (
    DEFAULT_PORT,
    ERROR_PORT,
    BadInput,
    Json,
    Message,
    as_text,
    quoted,
)
from yukta.plugin import (
    Context,
    Fallback,
    in_thread,
    option,
)

from .._common import FailureMode, failed
from ._folder import confine


@attrs.frozen(kw_only=True)
class FileOptions:
    base_dir: str = option(
        doc="The folder that files must be in. A relative one starts at the session's `projectPath`"
    )
    path: Text | None = option(
        None, doc="The file, relative to `baseDir`; by default, the payload's field `path`"
    )
    failure_mode: FailureMode = option(
        "ERROR",
        doc="`CONTINUE` sends a message to the port `error` once its last attempt has failed",
    )

    def ports(self) -> tuple[str, ...]:
        return (DEFAULT_PORT,) if self.failure_mode == "ERROR" else (DEFAULT_PORT, ERROR_PORT)

    def path_for(self, message: Message | None, context: Context) -> str:
        if self.path is not None:
            return self.path.fill_text(message, context)
        payload = None if message is None else message.payload
        return as_text(required_field(payload, "path", "or set the option `path`"))

    def base(self, context: Context) -> Path:
        return Path(context.project_path or "", self.base_dir)

    async def locate(
        self, message: Message | None, context: Context, threads: trio.CapacityLimiter | None = None
    ) -> Path:
        path, data_dir = self.path_for(message, context), context.settings.data_dir
        threads = threads or trio.to_thread.current_default_thread_limiter()
        return await in_thread(partial(confine, self.base(context), path, data_dir), threads)

    @contextmanager
    def handling_failure(self, context: Context) -> Iterator[None]:
        try:
            yield
        except (BadInput, OSError) as error:
            if self.failure_mode == "ERROR":
                raise
            raise Fallback(failed(ERROR_PORT, error, context)) from error


def required_field(payload: Json, name: str, advice: str) -> Json:
    value = payload.get(name) if isinstance(payload, dict) else None
    if value is None:
        raise BadInput(f"The payload has no field {quoted(name)}; add it, {advice}")
    return value
