"""Finds what extends Yukta: the built-in node types, installed packages and named modules."""

import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import attrs

from yukta.graph import Registry, Vertex
from yukta.model import Invalid, digest
from yukta.nodes import BUILT_IN
from yukta.plugin import Configured, NodeType

ENTRY_POINT_GROUP = "yukta.plugins"

Kind = TypeVar("Kind")


@attrs.frozen
class Plugins:
    """What was loaded. Each source is a module, whose top-level values count, or one value."""

    sources: tuple[object, ...]

    def instances(self, kind: type[Kind]) -> list[Kind]:
        """The values of one class, in the order loaded. One that two modules hold counts once."""
        values = (
            value
            for source in self.sources
            for value in (vars(source).values() if isinstance(source, ModuleType) else [source])
        )
        return list({id(value): value for value in values if isinstance(value, kind)}.values())

    def registry(self) -> Registry:
        node_types = self.instances(NodeType)

        def stand_in(workflow_id: str, vertex: Vertex) -> Configured:
            if vertex.policy.placement is None:
                return vertex.plugin
            from yukta.remote import place

            return place(vertex, node_types)

        return Registry(node_types, stand_in)


def load_plugins(modules: Iterable[str] = (), values: Iterable[object] = ()) -> Plugins:
    """A module is a `.py` file, or a name that can be imported from the working directory."""
    return Plugins((*BUILT_IN, *_installed(), *map(_load, modules), *values))


@cache
def _installed() -> list[object]:
    loaded = []
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        with _loading(f"{entry.name} (the installed {entry.value})"):
            loaded.append(entry.load())
    return loaded


def _load(name: str) -> ModuleType:
    with _loading(name):
        if name.endswith(".py"):
            return _load_file(Path(name).resolve(strict=True))
        _search_in(Path.cwd())
        return import_module(name)


def _load_file(path: Path) -> ModuleType:
    """Under its own name if that is free, so that a neighbour's `import` gets the same module."""
    _search_in(path.parent)
    found = find_spec(path.stem) if path.stem.isidentifier() else None
    if found and found.origin and Path(found.origin).resolve() == path:
        return import_module(path.stem)
    name = f"yukta_plugin_{digest(str(path))}"
    if name not in sys.modules:
        spec = spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(module)
    return sys.modules[name]


def _search_in(folder: Path) -> None:
    # Last, so that a stray `queue.py` cannot stand in for a module that Yukta imports later.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        modules = [
            frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"
        ]
        place = f" ({modules[-1].filename}, line {modules[-1].lineno})" if modules else ""
        raise Invalid(f"Cannot load the plugin {name}: {cause}{place}") from error
