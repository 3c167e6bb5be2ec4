"""Each package has one front door, and its `__all__` says what is behind it."""

import ast
import re
from importlib import import_module
from pathlib import Path

import pytest

import yukta

SOURCE = Path(yukta.__file__).parent
PACKAGES = [
    ".".join(path.parent.relative_to(SOURCE.parent).parts)
    for path in sorted(SOURCE.rglob("__init__.py"))
]


def imports_in(path):
    tree = ast.parse(Path(path).read_text(encoding="utf-8"))
    return [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]


def test_the_root_exports_exactly_what_it_shows_to_type_checkers():
    shown = {
        alias.name: getattr(import_module(line.module), alias.name)
        for line in imports_in(yukta.__file__)
        for alias in line.names
        if line.module.startswith("yukta")
    }

    assert {name: getattr(yukta, name) for name in yukta.__all__} == shown


def test_the_root_has_no_name_that_it_does_not_list():
    with pytest.raises(AttributeError, match="has no attribute 'digest'"):
        _ = yukta.digest


@pytest.mark.parametrize("name", PACKAGES)
def test_a_package_has_every_name_that_it_lists(name):
    package = import_module(name)

    assert [each for each in package.__all__ if not hasattr(package, each)] == []


def test_no_module_goes_around_the_front_door_of_another_package():
    trespasses = [
        f"{path.relative_to(SOURCE)}:{line.lineno}"
        for path in SOURCE.rglob("*.py")
        for line in imports_in(path)
        if re.match(r"yukta\.\w.*\._" if line.level == 0 else r".+\._", line.module or "")
    ]

    assert trespasses == []
