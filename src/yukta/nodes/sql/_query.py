"""SQL_QUERY."""

from collections.abc import AsyncIterator, Collection
from contextlib import AbstractContextManager, asynccontextmanager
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
from yukta.plugin import Context, Fallback, OptionError, in_thread, option, processor

from .._common import FailureMode, failed
from .._slots import open_slots, own_thread
from ._idle_connections import IdleConnections, open_idle_connections
from ._statement import Statement
from ._transaction import Connection, Database, Transaction, Values
from ._urls import POSTGRES, SQLITE, describe

_URL_RULE = "must start with postgresql:// or sqlite:///"
_SLOTS_PER_DATABASE = 32
_SLOTS_PER_STATEMENT = 24  # One that waits for a locked table leaves some for the others.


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
        doc="The payload's field for each `?`, in order. A list fills `IN (?)` or a PostgreSQL "
        "array. Any other list, and an object, is bound as JSON",
    )
    rows: Expression | None = option(
        None,
        doc="Gives a list. The statement then runs for each element, with that one's fields as "
        "`params`, and takes effect for all of them or none",
    )
    max_rows: int = option(1000, above=0, doc="A statement that gives more rows fails")
    timeout_seconds: float = option(30, above=0, doc="Limit for one message, connecting included")
    failure_mode: FailureMode = option(
        "ERROR",
        doc="`CONTINUE` sends a message to the port `error` once its last attempt has failed",
    )
    statement: Statement = attrs.field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        url = self.url.source.removeprefix("jdbc:")
        if self.url.is_constant and not url.startswith((*POSTGRES, SQLITE)):
            raise OptionError("url", _URL_RULE)
        try:
            self.statement = Statement(self.sql)
        except ValueError as error:
            raise OptionError("sql", str(error)) from error
        if (markers := len(self.statement.markers)) != len(self.params):
            raise OptionError("params", f"has {len(self.params)} names, and sql has {markers} ?")
        if self.rows is not None and not self.statement.fits_transaction:
            raise OptionError("rows", "needs a statement that can run in a transaction")


def _target(message: Message, options: SqlOptions, context: Context) -> str:
    return f"{options.statement.verb} on {describe(options.url, message, context)}"


@asynccontextmanager
async def _slot(options: SqlOptions, context: Context) -> AsyncIterator[None]:
    """Calls queue here, before their intent, so those that never began are never in doubt."""
    slots, database = await context.shared(open_slots), describe(options.url, None, context)
    if database.startswith(f"{SQLITE}///") and not options.statement.is_query:
        first = slots.at((database, "writer"), 1)  # SQLite would make the others wait anyway.
    else:
        first = slots.at((database, options.sql), _SLOTS_PER_STATEMENT)
    async with first, slots.at(database, _SLOTS_PER_DATABASE):
        yield


@processor(
    "SQL_QUERY",
    options=SqlOptions,
    effect="once",
    idle_timeout=lambda options: options.timeout_seconds + 5,
    ports=lambda options: [DEFAULT_PORT] + [ERROR_PORT] * (options.failure_mode == "CONTINUE"),
    target=_target,
    room=lambda options: partial(_slot, options),
    careful=True,
)
async def sql_query(message: Message, options: SqlOptions, context: Context) -> JsonObject:
    """Runs one statement on PostgreSQL or SQLite, in a transaction of its own.

    Emits `{"rows", "count"}`, with column names in lower case, or `{"updated"}` for a statement
    that gives no rows. Dates, times and intervals are ISO-8601 text, and a decimal keeps its
    digits. Bytes are base64, both as they are read and as they are given for a `bytea` or `BLOB`.

    SQLite enforces foreign keys. It has no decimals, so a number that it would round is refused,
    unless it goes to a `TEXT` column. A `?` counts as a column's if it is a whole value of an
    `INSERT`, or stands alone after `name =` or the like. Elsewhere, `decode(?, 'base64')` gives
    bytes.

    A server runs up to 32 statements at once on each database, and one write on each SQLite file.
    The others wait before they begin, and that time does not count toward `timeoutSeconds`.

    Even a `SELECT` can change things, so set `engine.idempotent` where a crash may repeat it.
    SQLite cannot open Yukta's own data folder, nor `ATTACH` another file. A PostgreSQL host is
    held to `http.allowed-hosts`, and a database that holds a Yukta store is refused.
    """
    try:
        idle = await context.shared(open_idle_connections)
        database = _database(message, options, idle, context)
        batch = await _batch(message, options, context)
        transaction = Transaction(database, options.statement, batch, options.max_rows)
        return await _run(transaction, options.timeout_seconds, context)
    except (BadInput, OSError, InDoubt) as error:
        if options.failure_mode == "ERROR":
            raise
        raise Fallback(failed(ERROR_PORT, error, context)) from error


async def _run(transaction: Transaction, seconds: float, context: Context) -> JsonObject:
    try:
        with trio.move_on_after(seconds):
            return await in_thread(transaction.run, own_thread(), abandon=True)
    finally:
        if (connection := transaction.abort()) is not None:
            with context.cleanup():
                await in_thread(connection.interrupt, own_thread(), abandon=True)
    timeout = TimeoutError(f"The statement took longer than timeoutSeconds ({seconds:g})")
    if transaction.may_take_effect:
        raise InDoubt(f"{timeout}, and may have taken effect") from timeout
    raise timeout


def _database(
    message: Message, options: SqlOptions, idle: IdleConnections, context: Context
) -> Database:
    url = options.url.fill_url(message, context).removeprefix("jdbc:")
    seconds = options.timeout_seconds
    if url.startswith(SQLITE):
        from ._sqlite import connect

        folder = Path(context.project_path or "")
        return partial(connect, url, folder, context.settings.data_dir, seconds)
    if not url.startswith(POSTGRES):
        raise BadInput(f"The url {_URL_RULE}")
    given = {"user": options.username, "password": options.password}
    credentials = {key: text.fill_text(message, context) for key, text in given.items() if text}
    allowed = context.settings.http.allowed_hosts
    return partial(_postgres, url, credentials, allowed, idle, seconds)


def _postgres(
    url: str,
    credentials: dict[str, str],
    allowed: Collection[str],
    idle: IdleConnections,
    seconds: float,
) -> AbstractContextManager[Connection]:
    from ._postgres import connect  # A slow import, so it is made here, off the event loop.

    return connect(url, credentials, allowed, idle, seconds)


async def _batch(message: Message, options: SqlOptions, context: Context) -> list[Values]:
    if options.rows is None:
        return [_values(message.payload, options.params, None)]
    rows = options.rows.evaluate(message, context)
    if not isinstance(rows, list):
        raise BadInput(f"rows ({options.rows.text}) gave {quoted(rows)}, which is not a list")
    batch = (_values(row, options.params, place) for place, row in enumerate(rows))
    return await in_thread(lambda: list(batch), own_thread())


def _values(record: Json, names: list[str], place: int | None) -> Values:
    try:
        return [record[name] for name in names]
    except (KeyError, TypeError) as error:
        subject = "The payload" if place is None else f"rows[{place}]"
        problem = f"has no field {error}" if isinstance(record, dict) else "is not an object"
        raise BadInput(f"{subject} {problem}, which params needs") from None
