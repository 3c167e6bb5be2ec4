"""Keeps what libraries log about our calls out of the log, since they cannot mask secrets.

No logger's level is changed, so the host program's own use of a library is logged as it chose.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_muted = ContextVar("is_muted", default=False)


def allow_muting(*logger_names: str) -> None:
    """A filter does not apply to a logger's children, so name each one."""
    for name in logger_names:
        logging.getLogger(name).addFilter(_may_log)


@contextmanager
def library_logs_muted() -> Iterator[None]:
    """Drop those loggers' records from this task, and from the tasks that it starts meanwhile."""
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


def _may_log(record: logging.LogRecord) -> bool:
    return not _is_muted.get()
