"""The server's own log. Code writes to the standard loggers, and structlog words each record."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING

from yukta.model import iso_time
from yukta.settings import LoggingSettings

if TYPE_CHECKING:
    from structlog.typing import EventDict, Processor

# Of the request being served. The runs that it starts inherit it.
request_id = ContextVar[str | None]("request_id", default=None)


@contextmanager
def structured_logs(settings: LoggingSettings) -> Iterator[None]:
    """Write to standard error: Yukta's records from the set level, and libraries' warnings."""
    handler, own = logging.StreamHandler(), logging.getLogger("yukta")
    handler.setFormatter(_Formatter(settings.format == "json"))
    earlier_level = own.level
    own.setLevel(settings.level)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        own.setLevel(earlier_level)


class _Formatter(logging.Formatter):
    """Imports structlog for the first record, which keeps it out of start-up."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        return self._formatter.format(record)

    @cached_property
    def _formatter(self) -> logging.Formatter:
        from structlog import dev, processors, stdlib

        # Plain tracebacks: the rich ones show local variables, which may hold secrets.
        render: list[Processor] = (
            [processors.format_exc_info, processors.JSONRenderer()]
            if self._as_json
            else [dev.ConsoleRenderer(0, colors=False, exception_formatter=dev.plain_traceback)]
        )
        return stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                stdlib.add_log_level,
                stdlib.add_logger_name,
                stdlib.ExtraAdder(),
                _add_context,
            ],
            processors=[stdlib.ProcessorFormatter.remove_processors_meta, *render],
        )


def _add_context(_logger: object, _level: str, fields: "EventDict") -> "EventDict":
    fields.pop("message", None)  # Left on the record by any handler that came before.
    fields["timestamp"] = iso_time(fields["_record"].created)
    if current := request_id.get():
        fields["request_id"] = current
    return fields
