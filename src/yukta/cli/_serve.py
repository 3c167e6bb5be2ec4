"""`yukta serve`."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import click
import trio

from yukta import server
from yukta._plugins import load_plugins
from yukta.expressions import load_credentials
from yukta.graph import Registry
from yukta.model import Invalid, Json
from yukta.settings import Settings
from yukta.supervisors import Watcher

from ._collector import importing_for_good
from ._documents import Input
from ._local import Configurable, config_option, plugin_option, settings_from
from ._output import say

_SUFFIXES = (".json", ".yaml", ".yml")


@click.command(cls=Configurable)
@click.option("--host", metavar="ADDRESS", help="Where to listen. Default: 127.0.0.1.")
@click.option("--port", metavar="PORT", help="Default: 8080; 0 takes a free one.")
@click.option("--processes", metavar="N|auto", help="Default: 1; auto is one for each core.")
@click.option("--data-dir", type=click.Path(), help="The folder of the store.")
@config_option
@click.option(
    "--load",
    metavar="FILE|DIR",
    multiple=True,
    type=click.Path(path_type=Path),
    help="Apply this session, or those in this folder, at start. May be repeated.",
)
@plugin_option
def serve(
    host: str | None,
    port: str | None,
    processes: str | None,
    data_dir: str | None,
    config: Path | None,
    load: tuple[Path, ...],
    plugins: tuple[str, ...],
    assigned: dict[str, str],
) -> None:
    """Serve the REST API, MCP and the web pages on one port, until Ctrl-C or SIGTERM.

    \b
    Examples:
      yukta serve --load workflows/
      yukta serve --processes auto
      yukta serve --port 9000 --data-dir state --execution.max-concurrent=8
    """
    named = {
        "server.address": host,
        "server.port": port,
        "server.processes": processes,
        "data-dir": data_dir,
    }
    settings = settings_from(named | assigned, config)
    load_credentials()
    documents = list(_documents(load))
    if settings.server.processes == 1:
        _serve(settings, plugins, documents)
    elif child := server.fork_servers(settings, _announce):
        with child.reporting_to_parent():
            _serve(child.settings, plugins, documents if child.is_first else [], child)


def _serve(
    settings: Settings,
    plugins: Iterable[str],
    documents: Iterable[Input],
    child: server.Child | None = None,
) -> None:
    # After any fork, since a plugin may open connections or start threads as it is imported.
    with importing_for_good():
        loaded = load_plugins(plugins)
    registry = loaded.registry()
    serving = partial(
        server.serve,
        sessions=_checked_sessions(documents, registry, settings),
        watchers=loaded.instances(Watcher),
        on_ready=child.report_ready if child else _announce,
        child=child,
    )
    trio.run(serving, settings, registry)


def _announce(url: str) -> None:
    say(f"Yukta is listening on {url}")


def _documents(paths: Iterable[Path]) -> Iterator[Input]:
    """A folder may hold other files beside its sessions, such as payloads and tests."""
    for path in paths:
        if not path.is_dir():
            yield Input.named(str(path))
            continue
        files = sorted(
            file
            for file in path.iterdir()
            if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")
        )
        documents = [found for file in files if _is_session(found := Input.named(str(file)))]
        if not documents:
            raise Invalid(f"{path} holds no session or workflow in a .json or .yaml file")
        yield from documents


def _is_session(document: Input) -> bool:
    return isinstance(document.session, dict) and "workflows" in document.session


def _checked_sessions(
    documents: Iterable[Input], registry: Registry, settings: Settings
) -> list[Json]:
    by_id: dict[str, Input] = {}
    for document in documents:
        session, warnings = document.check(registry, settings)
        for warning in warnings:
            say(str(warning), label="warning")
        first = by_id.setdefault(session.session_id, document)
        if Path(first.source).resolve() != Path(document.source).resolve():
            raise Invalid(
                f"{first.source} and {document.source} are both the session "
                f"{session.session_id}, so one would replace the other. Change a sessionId."
            )
    return [document.session for document in by_id.values()]
