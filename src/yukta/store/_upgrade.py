"""Bringing a store to this version's format, or refusing one from a later version."""

from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, String, Table, inspect, text

from yukta.model import Unavailable

from ._identity import ensure_key
from ._schema import REVISION, metadata

_VERSION_TABLE = "alembic_version"


def stored_revision(connection: Connection) -> str | None:
    """The store's format, or `None` for an empty one. Writes nothing."""
    tables = {*metadata.tables, _VERSION_TABLE}.intersection(inspect(connection).get_table_names())
    if not tables:
        return None
    query = text(f"SELECT version_num FROM {_VERSION_TABLE}")
    revision = str(connection.scalar(query)) if _VERSION_TABLE in tables else ""
    if not (revision.isdigit() and len(revision) == len(REVISION)):
        raise Unavailable(
            f"The database holds another program's tables ({', '.join(sorted(tables))}) and was "
            "left untouched. Give Yukta a database of its own."
        )
    if revision > REVISION:
        raise Unavailable(
            f"The store was written by a newer Yukta (format {revision}; this one reads up to "
            f"{REVISION}) and was left untouched. Upgrade Yukta to open it."
        )
    return revision


def upgrade(connection: Connection) -> None:
    """Give the store the migrations and the key that it lacks, in the caller's transaction."""
    if (revision := stored_revision(connection)) is None:
        _create(connection)
    elif revision != REVISION:
        _migrate(connection)
    ensure_key(connection)


def _create(connection: Connection) -> None:
    """What all the migrations would make. Leaving Alembic out saves a first start a tenth."""
    metadata.create_all(connection, checkfirst=False)
    version = Table(_VERSION_TABLE, MetaData(), Column("version_num", String(32), primary_key=True))
    version.create(connection)
    connection.execute(version.insert().values(version_num=REVISION))


def _migrate(connection: Connection) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    location = Path(__file__).with_name("_migrations")
    settings.set_main_option("script_location", str(location).replace("%", "%%"))
    command.upgrade(settings, "head")
