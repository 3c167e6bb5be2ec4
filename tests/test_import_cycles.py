"""No module imports itself by any route, counting imports for types and inside functions."""

import grimp


def cycles_in(package):
    """Each largest set of modules that all import each other, directly or not."""
    graph = grimp.build_graph(package, cache_dir=None)
    cycles = {
        frozenset(graph.find_upstream_modules(module) & graph.find_downstream_modules(module))
        | {module}
        for module in graph.modules
    }
    return sorted(sorted(cycle) for cycle in cycles if len(cycle) > 1)


def test_there_is_no_import_cycle():
    assert cycles_in("yukta") == []


def test_a_cycle_is_found_behind_type_checking_and_inside_a_function(tmp_path, monkeypatch):
    sources = {
        "__init__": "",
        "a": "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from . import b",
        "b": "def later():\n    from . import c",
        "c": "from . import a, d",
        "d": "",
    }
    (tmp_path / "tangle").mkdir()
    for name, source in sources.items():
        (tmp_path / "tangle" / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert cycles_in("tangle") == [["tangle.a", "tangle.b", "tangle.c"]]
