"""Workflow tests, read from a file or given by a program."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from os import PathLike
from pathlib import Path

import attrs

from yukta._plugins import load_plugins
from yukta.graph import as_session_document, check_session
from yukta.model import (
    Invalid,
    Json,
    JsonObject,
    Problem,
    copy_json,
    did_you_mean,
    extend_path,
    quoted,
)
from yukta.plugin import NodeType, problems_in, structure_options
from yukta.settings import Settings, load_settings

from ._format import Suite
from ._plan import Plan, Subject
from ._source import Source, SourceFile
from ._trial import Trial, try_out
from ._verdict import failures

_SUFFIXES = (".yaml", ".yml", ".json")
_MOST_FAILURES = 20
_OWN_STORE = {"session.store-type": "in-memory", "database-url": "", "retention.max-age": 0}


@attrs.frozen(repr=False)
class WorkflowTest:
    """One case, ready to run. It makes its own event loop, so call it from plain code."""

    _plan: Plan
    _source: Source

    def __repr__(self) -> str:
        return f"{self._source.name}: {self.name}"

    @property
    def name(self) -> str:
        return self._plan.case.name

    def failures(self) -> list[Problem]:
        """Run it. The list is empty if it passed."""
        return self._run()[1]

    def check(self) -> Trial:
        """Run it. Raises `AssertionError` unless it passed."""
        __tracebackhide__ = True
        trial, found = self._run()
        if trial is None or found:
            raise AssertionError("\n  ".join([f"{self} failed", *map(str, found)]))
        return trial

    def _run(self) -> tuple[Trial | None, list[Problem]]:
        plan, trial = self._plan, None
        found: Iterator[Problem]
        try:
            trial = try_out(plan)
        except Invalid as error:
            found = problems_in(error, plan.path)
        else:
            found = failures(plan, trial)
        shown = list(islice(found, _MOST_FAILURES))
        if more := sum(1 for _ in found):
            shown.append(Problem(plan.path, f"and {more:,} more"))
        return trial, [self._source.locate(problem, within=plan.path) for problem in shown]


def find_tests(path: str | PathLike[str]) -> list[Path]:
    """The file itself, or each `*.test.yaml`, `.yml` and `.json` in a folder and those below it."""
    if not (path := Path(path)).is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*.test.*")
        if file.suffix in _SUFFIXES
        and file.stem.endswith(".test")
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    )


def load_tests(
    path: str | PathLike[str], plugins: Iterable[str | NodeType] = ()
) -> list[WorkflowTest]:
    """The cases of a test file, or of a folder of them. Raises `Invalid`, naming each mistake."""
    files, plugins = find_tests(path), list(plugins)
    if not files:
        raise Invalid(f"{path} holds no test file, such as orders.test.yaml")
    return [test for file in files for test in _load(file, plugins)]


def check_workflow(
    workflow_file: str | PathLike[str] | JsonObject,
    /,
    *,
    plugins: Iterable[str | NodeType] = (),
    settings: Mapping[str, Json] = {},
    **case: Json,
) -> Trial:
    """Run one case, given by its keys, on a file or a document. Raises `AssertionError`."""
    __tracebackhide__ = True
    document = {"settings": settings, "cases": [{"name": "the case", **case}]}
    source = Source(copy_json(document), "check_workflow")
    if isinstance(workflow_file, dict):
        tested = Source(workflow_file, "workflow")
    else:
        tested = SourceFile(Path(workflow_file))
    [test] = _planned(_suite(source), source, tested, list(plugins))
    return test.check()


def _load(file: Path, plugins: list[str | NodeType]) -> list[WorkflowTest]:
    source = SourceFile(file)
    suite = _suite(source)
    with source.blamed("file"):
        tested = SourceFile(file.parent / suite.file if suite.file else _neighbour(file))
    own = [str(file.parent / name) if name.endswith(".py") else name for name in suite.plugins]
    return _planned(suite, source, tested, [*own, *plugins])


def _suite(source: Source) -> Suite:
    if not isinstance(source.value, dict) or not source.value.keys().isdisjoint(
        {"nodes", "workflows"}
    ):
        source.refuse([Problem("", "this is not a test, which is an object with `cases`")])
    with source.blamed():
        suite = structure_options(Suite, source.value, Settings())
    source.refuse(_blank_expectations(source.value["cases"]))
    return suite


def _blank_expectations(cases: list[JsonObject]) -> Iterator[Problem]:
    """YAML reads a bare `results:` as null, which would check nothing and so always pass."""
    for index, case in enumerate(cases):
        expected, path = case.get("expect", {}), f"cases[{index}].expect"
        nodes = expected.get("nodes", {})
        parts = {extend_path(path, "nodes", name): node for name, node in nodes.items()}
        for place, part in {path: expected, **parts}.items():
            for key in (key for key, value in part.items() if value is None):
                yield Problem(f"{place}.{key}", "has no value; for an empty list, write []")


def _neighbour(file: Path) -> Path:
    stem = file.stem.removesuffix(".test")
    candidates = (file.with_name(stem + suffix) for suffix in _SUFFIXES)
    found = [candidate for candidate in candidates if candidate != file and candidate.exists()]
    if len(found) != 1:
        raise Invalid(f"is required, unless one {stem}.yaml or {stem}.json is beside the test")
    return found[0]


def _planned(
    suite: Suite, source: Source, tested: Source, plugins: list[str | NodeType]
) -> list[WorkflowTest]:
    with source.blamed("settings"):
        settings = load_settings({**suite.settings, **_OWN_STORE}, environ={})
    with source.blamed("plugins"):
        modules = [plugin for plugin in plugins if isinstance(plugin, str)]
        registry = load_plugins(modules, values=plugins).registry()
    session = as_session_document(tested.value, Path(tested.name).stem)
    with tested.blamed():
        subject = Subject(
            session, check_session(session, registry, settings)[1], registry, settings
        )

    tests, mistakes = [], []
    for index, case in enumerate(suite.cases):
        path, known = f"cases[{index}]", list(subject.graphs)
        workflow_id = case.workflow or suite.workflow or (known[0] if len(known) == 1 else "")
        if workflow_id not in known:
            place = f"{path}.workflow" if case.workflow else "workflow"
            mistakes.append(Problem(place, _no_workflow(workflow_id, known)))
            continue
        plan = Plan(subject, workflow_id, case.within(suite), path)
        mistakes += plan.mistakes_in_world(suite, "")
        mistakes += [*plan.mistakes_in_world(case, path), *plan.mistakes_in_script()]
        tests.append(WorkflowTest(plan, source))
    source.refuse(mistakes)
    return tests


def _no_workflow(name: str, known: list[str]) -> str:
    choice = f"; choose one of {', '.join(known)}"
    if not name:
        return f"is required, as the session has several workflows{choice}"
    return f"there is no workflow {quoted(name)}{did_you_mean(name, known) or choice}"
