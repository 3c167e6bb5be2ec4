"""An engine with the built-in and installed node types, for programs that embed Yukta."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from os import PathLike, fspath

from yukta._plugins import load_plugins
from yukta.engine import Engine, running_engine
from yukta.plugin import NodeType
from yukta.settings import load_settings


def open_engine(
    data_dir: str | PathLike[str] | None,
    *,
    plugins: Iterable[NodeType] = (),
    settings: Mapping[str, object] | None = None,
) -> AbstractAsyncContextManager[Engine]:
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
    registry = load_plugins(values=plugins).registry()
    return running_engine(load_settings(chosen, environ={}), registry)
