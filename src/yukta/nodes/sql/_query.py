"""SQL_QUERY."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import attrs
import trio

from yukta.expressions import Expression, Text
from yukta.model import (
    DEFAULT_PORT,
    ERROR_PORT,
    BadInput,
    InDoubt,
    Json,
    JsonObject,
    Message,
    quoted,
)
from yukta.plugin import Context, OptionError, Output, in_thread, option, processor

from .._common import FailureMode, failed
from ._job import Connection, Database, Job, Values
from ._pool import Pool, Spares, open_pool
from ._statement import Statement

_POSTGRES = ("postgresql://", "postgres://")
_SQLITE = "sqlite:"
_URL_RULE = "must start with postgresql:// or sqlite:///"


@attrs.define(kw_only=True)
class SqlOptions:
    url: Text = option(
        doc="`postgresql://host:5432/name`, `sqlite:////absolute/file`, or `sqlite:///file` in the "
        "session's `projectPath`. It may begin with `jdbc:`"
    )
    username: Text | None = option(None, doc="For PostgreSQL")
    password: Text | None = option(None, secret=True, doc="For PostgreSQL")
    sql: str = option(
        doc="One statement, with a `?` for each value. PostgreSQL's operator `?` is written `??`"
    )
    params: list[str] = option(
        factory=list,
        doc="The payload's field for each `?`, in order. An object or list is bound as JSON",
    )
    rows: Expression | None = option(
        None,
        doc="Gives a list. The statement then runs for each element, with that one's fields as "
        "`params`, and takes effect for all of them or none",
    )
    max_rows: int = option(1000, above=0, doc="A statement that gives more rows fails")
    timeout_seconds: float = option(30, above=0, doc="Limit for one message, connecting included")
    failure_mode: FailureMode = option(
        "ERROR", doc="`CONTINUE` sends a message that failed to the port `error`"
    )
    statement: Statement = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        url = self.url.source.removeprefix("jdbc:")
        if self.url.is_constant and not url.startswith((*_POSTGRES, _SQLITE)):
            raise OptionError("url", _URL_RULE)
        try:
            self.statement = Statement(self.sql)
        except ValueError as error:
            raise OptionError("sql", str(error)) from error
        if (markers := self.statement.markers) != len(self.params):
            raise OptionError("params", f"has {len(self.params)} names, and sql has {markers} ?")
        if self.rows is not None and not self.statement.fits_transaction:
            raise OptionError("rows", "needs a statement that can run in a transaction")


@processor(
    "SQL_QUERY",
    options=SqlOptions,
    effect="once",
    idle_timeout=lambda options: options.timeout_seconds + 5,
    ports=lambda options: [DEFAULT_PORT] + [ERROR_PORT] * (options.failure_mode == "CONTINUE"),
    careful=True,
)
async def sql_query(message: Message, options: SqlOptions, context: Context) -> JsonObject | Output:
    """Runs one statement on PostgreSQL or SQLite, in a transaction of its own.

    Emits `{"rows", "count"}`, with column names in lower case, or `{"updated"}` for a statement
    that gives no rows. Dates, times and intervals are ISO-8601 text, bytes are base64, and a
    decimal is a number, or its digits as text if a number would round it.

    Even a `SELECT` can change things, so set `engine.idempotent` where a crash may repeat it.
    SQLite cannot open Yukta's own data folder, nor `ATTACH` another file. A PostgreSQL host is
    held to `http.allowed-hosts`, and a database that holds a Yukta store is refused.
    """
    try:
        pool = await context.shared(open_pool)
        database = _database(message, options, pool, context)
        job = Job(
            database, options.statement, await _batch(message, options, context), options.max_rows
        )
        return await _run(job, pool, options.timeout_seconds, context)
    except (BadInput, OSError, InDoubt) as error:
        if options.failure_mode == "ERROR":
            raise
        if isinstance(error, InDoubt):
            context.report_doubt(str(error))
        return failed(ERROR_PORT, error, context)


async def _run(job: Job, pool: Pool, seconds: float, context: Context) -> JsonObject:
    with context.waiting():
        await pool.slots.acquire()
    try:
        with trio.move_on_after(seconds):
            return await in_thread(job.run, pool.threads, abandon=True)
    finally:
        pool.slots.release()
        if (connection := job.abort()) is not None:
            with context.cleanup():
                await in_thread(connection.interrupt, pool.threads, abandon=True)
    timeout = TimeoutError(f"The statement took longer than timeoutSeconds ({seconds:g})")
    if job.may_take_effect:
        raise InDoubt(f"{timeout}, and may have taken effect") from timeout
    raise timeout


def _database(message: Message, options: SqlOptions, pool: Pool, context: Context) -> Database:
    url = options.url.fill_url(message, context).removeprefix("jdbc:")
    seconds = options.timeout_seconds
    if url.startswith(_SQLITE):
        from ._sqlite import connect

        folder = Path(context.project_path or "")
        return partial(connect, url, folder, context.settings.data_dir, seconds)
    if not url.startswith(_POSTGRES):
        raise BadInput(f"The url {_URL_RULE}")
    given = {"user": options.username, "password": options.password}
    credentials = {key: text.fill_text(message, context) for key, text in given.items() if text}
    allowed = context.settings.http.allowed_hosts
    return partial(_postgres, url, credentials, allowed, pool.spares, seconds)


def _postgres(
    url: str, credentials: dict[str, str], allowed: Collection[str], spares: Spares, seconds: float
) -> AbstractContextManager[Connection]:
    from ._postgres import connect  # Here, on the job's thread, the import holds no one up.

    return connect(url, credentials, allowed, spares, seconds)


async def _batch(message: Message, options: SqlOptions, context: Context) -> list[Values]:
    if options.rows is None:
        return [_values(message.payload, options.params, None)]
    rows = options.rows.evaluate(message, context)
    if not isinstance(rows, list):
        raise BadInput(f"rows ({options.rows.text}) gave {quoted(rows)}, which is not a list")
    batch = (_values(row, options.params, place) for place, row in enumerate(rows))
    return await trio.to_thread.run_sync(list, batch)


def _values(record: Json, names: list[str], place: int | None) -> Values:
    try:
        return [record[name] for name in names]
    except (KeyError, TypeError) as error:
        subject = "The payload" if place is None else f"rows[{place}]"
        problem = f"has no field {error}" if isinstance(record, dict) else "is not an object"
        raise BadInput(f"{subject} {problem}, which params needs") from None
