"""The names by which `retryOn` and `noRetryOn` know a class of errors."""

import sys
from collections.abc import Iterator
from importlib.util import find_spec

from yukta.model import did_you_mean, quoted

_ALSO_CALLED = {
    "BadInput": ("IllegalArgumentException", "java.lang.IllegalArgumentException"),
    "OSError": ("IOException", "java.io.IOException"),
    "TimeoutError": ("TimeoutException", "java.util.concurrent.TimeoutException"),
    "TooSlowError": ("TimeoutException", "TimeoutError"),
}


def error_names(kind: type) -> Iterator[str]:
    """Of this class alone, and not of its bases."""
    name, module = kind.__name__, kind.__module__
    yield from (name, f"{module}.{name}", f"{module.partition('.')[0]}.{name}")
    yield from _ALSO_CALLED.get(name, ())


def unknown_errors(names: tuple[str, ...]) -> Iterator[tuple[int, str]]:
    """The place of each name that no loaded class has, and what to say of it."""
    if not names:
        return
    kinds = _subclasses(BaseException)
    known = {name for kind in kinds for name in error_names(kind)}
    usual = [kind.__name__ for kind in kinds if kind.__module__.startswith(("builtins", "yukta."))]
    for place, name in enumerate(names):
        if name not in known and not _may_load_later(name):
            hint = did_you_mean(name, usual) or "; if it is a library's, write package.Name"
            yield place, f"no error class is named {quoted(name)}, so it matches nothing{hint}"


def _subclasses(root: type) -> set[type]:
    found, unvisited = {root}, [root]
    while unvisited:
        children: set[type] = set(type.__subclasses__(unvisited.pop())) - found
        found |= children
        unvisited += children
    return found


def _may_load_later(name: str) -> bool:
    """Nodes import their libraries on first use. Finding a top-level package runs none of it."""
    package, dot, _ = name.partition(".")
    is_unloaded = bool(dot) and package.isidentifier() and package not in sys.modules
    return is_unloaded and find_spec(package) is not None
