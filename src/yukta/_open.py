"""An engine with the built-in and installed node types, for programs that embed Yukta."""

from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from os import PathLike, fspath

from yukta._plugins import load_plugins
from yukta.engine import Engine
from yukta.plugin import NodeType
from yukta.schedules import scheduling
from yukta.settings import load_settings
from yukta.supervisors import Watcher
from yukta.telemetry import observed_engine


@asynccontextmanager
async def open_engine(
    data_dir: str | PathLike[str] | None,
    *,
    plugins: Iterable[NodeType | Watcher] = (),
    settings: Mapping[str, object] | None = None,
) -> AsyncIterator[Engine]:
    """Open an engine on a data folder or, with `None`, in memory.

    `settings` takes the keys of `yukta serve`, such as `{"execution.max-concurrent": 8}`; with
    `"database-url"` the store is PostgreSQL. The environment's settings are not read, so that a
    program never opens a server's store by accident.
    """
    chosen = dict(settings or {})
    if data_dir is not None:
        chosen["data-dir"] = fspath(data_dir)
    elif not chosen.keys() & {"database-url", "yukta.database-url"}:
        chosen["session.store-type"] = "in-memory"
    loaded = load_plugins(values=plugins)
    observed = observed_engine(
        load_settings(chosen, environ={}), loaded.registry(), loaded.instances(Watcher)
    )
    async with observed as supervision, scheduling(supervision.engine):
        yield supervision.engine
